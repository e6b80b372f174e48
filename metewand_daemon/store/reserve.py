"""Disk space held back, because even recording a full disk, and cleaning up, take some."""

import contextlib
import os
import shutil
from pathlib import Path

_BYTES = 4 << 20


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = 0

    def keep(self) -> None:
        """After `release`. On a disk that is still full, it takes back most of what it gave."""
        with contextlib.suppress(OSError), self._path.open("ab") as file:
            size = min(_BYTES, shutil.disk_usage(self._path).free * 7 // 8)
            os.posix_fallocate(file.fileno(), 0, size)
            self._size = size

    def release_for_failures(self) -> None:
        """Gives up a quarter. Later jobs may use that up, and `clean` will still have the rest."""
        with contextlib.suppress(OSError):
            os.truncate(self._path, self._size * 3 // 4)

    def release(self) -> None:
        self._size = 0
        with contextlib.suppress(OSError):
            os.truncate(self._path, 0)
