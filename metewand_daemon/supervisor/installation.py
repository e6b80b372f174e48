"""Notices when the files that the daemon runs from have been removed or upgraded."""

import os
import sys
from pathlib import Path

from metewand_worker import version

_VERSION_FILE = Path(version.__file__)
_VERSION_TEXT = _VERSION_FILE.read_bytes()


def problem() -> str | None:
    """Explains why the daemon can't start work any more, if it can't."""
    try:
        os.stat(sys.executable)
        if _VERSION_FILE.read_bytes() == _VERSION_TEXT:
            return None
    except (FileNotFoundError, NotADirectoryError):
        pass
    return (
        f"The daemon's installation in {sys.prefix} has been removed or replaced, so it starts no "
        "more jobs. Stop it with `metewand daemon stop`, or restart its service. The next daemon "
        "runs the queued jobs."
    )
