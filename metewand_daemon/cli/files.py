"""Writes a result to a file."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(destination: Path) -> Iterator[BinaryIO]:
    """Opens a file that replaces `destination` only once it is complete. A link stays a link."""
    if destination.exists() and not destination.is_file():  # a pipe or a device
        with destination.open("wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(destination))
    draft = target.with_name(f".metewand-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError):
            error.filename = str(destination)
        raise
