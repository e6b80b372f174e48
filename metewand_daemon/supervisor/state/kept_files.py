"""The files that a daemon needs for its whole life: it makes them again, or can't go on."""

import contextlib
import os
import weakref
from collections.abc import Callable
from pathlib import Path

from metewand_daemon.errors import SetupError, StorageError
from metewand_daemon.supervisor.state.file_watcher import FileWatcher
from metewand_worker import directories


class _KeptFile:
    def __init__(self, path: Path, make: Callable[[], object] | None, watcher: FileWatcher) -> None:
        self.path = path
        self._name = os.fsencode(path)  # which is looked up before each commit
        self.make = make
        self._watch = watcher.watch([path])  # which lasts only while it is held
        pin = os.open(path, os.O_PATH)  # so that no other file gets its inode's number
        weakref.finalize(self, os.close, pin)
        self._identity = os.fstat(pin)

    @property
    def is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(self._name), self._identity)
        except (FileNotFoundError, NotADirectoryError):
            return False


class KeptFiles:
    """Knows each file by its inode, so it never takes another daemon's for its own."""

    def __init__(self, watcher: FileWatcher) -> None:
        self._watcher = watcher
        self._files: dict[Path, _KeptFile] = {}

    def keep(self, path: Path, make: Callable[[], object] | None = None) -> None:
        """Makes the file, now and whenever it is lost. One without `make` is irreplaceable."""
        if make:
            make()
        self._files[path] = _KeptFile(path, make, self._watcher)

    def mend(self) -> None:
        """Makes again what is lost, in the order of keeping. Raises if the daemon can't go on."""
        try:
            self._mend()
        except (OSError, SetupError):  # an `rm -r` may have taken a file's directory meanwhile
            self._mend()

    def remove(self, *paths: Path) -> None:
        """Stops keeping the files, and deletes each unless another has taken its place."""
        for path in paths:
            with contextlib.suppress(OSError):
                if (file := self._files.pop(path, None)) and file.is_in_place:
                    directories.remove(str(path))

    def _mend(self) -> None:
        lost = [file for file in self._files.values() if not file.is_in_place]
        if names := [str(file.path) for file in lost if not file.make]:
            raise StorageError(f"{names[0]} was deleted, moved or replaced.")
        for file in lost:
            self.keep(file.path, file.make)
