"""Disk space held back, because even recording a full disk, and cleaning up, take some."""

import contextlib
import os
from pathlib import Path

_FOR_FAILURES = 1 << 20
_FOR_CLEANING = 3 << 20


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path

    def keep(self) -> None:
        """Takes both shares if there is room, or else the one for cleaning, or else nothing."""
        with contextlib.suppress(OSError), self._path.open("ab") as file:
            for size in (_FOR_CLEANING + _FOR_FAILURES, _FOR_CLEANING):
                with contextlib.suppress(OSError):
                    os.posix_fallocate(file.fileno(), 0, size)
                    return
                file.truncate(0)  # a failed attempt may keep what it got

    def release_for_failures(self) -> None:
        """Later jobs may use this share up, and `clean` will still have its own."""
        with contextlib.suppress(OSError):
            os.truncate(self._path, min(self._path.stat().st_size, _FOR_CLEANING))

    def release(self) -> None:
        with contextlib.suppress(OSError):
            os.truncate(self._path, 0)
