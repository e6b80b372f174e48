"""Directories made from blobs: checkouts of source snapshots, and datasets' files."""

import asyncio
import contextlib
import hashlib
import os
import shutil
import weakref
from collections.abc import Mapping
from pathlib import Path

import msgspec

from metewand_daemon.errors import UsageError
from metewand_daemon.store.blobs import Blobs
from metewand_daemon.supervisor.state.directory import StateDir
from metewand_daemon.supervisor.state.file_watcher import FileWatcher, Watch
from metewand_worker import directories
from metewand_worker.loading.sources import File, Sources


def check_paths(files: Mapping[str, File], are_absolute: bool) -> None:
    """Refuses any path that would lead out of the directory that it is put in."""
    for path in files:
        parts = (path.removeprefix("/") if are_absolute else path).split("/")
        if path.startswith("/") != are_absolute or "\0" in path or {"", ".", ".."} & set(parts):
            kind = "an absolute" if are_absolute else "a relative"
            raise UsageError(f'{path[:200]!r} is not {kind} path free of "." and "..".')


def lay_out(files: Mapping[str, File], directory: Path, blobs: Blobs, mode: int = 0o400) -> None:
    """Copies, never links: user code that overrides the permissions must not reach the store."""
    directory.mkdir(parents=True, exist_ok=True)
    for path, file in files.items():
        target = directory / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(blobs.path(file.digest), target)
        target.chmod(mode | 0o100 if file.executable else mode)


def seal(directory: Path) -> None:
    for parent, _, _ in os.walk(directory):
        os.chmod(parent, 0o500)


def remove_soon(path: Path | str) -> asyncio.Future[None]:
    return asyncio.get_running_loop().run_in_executor(None, _remove, str(path))


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):  # what is left goes when the next daemon starts
        directories.remove(path)


class Checkout:
    """A snapshot's files on disk, from first use until nothing holds this object any more."""

    def __init__(
        self, sources: Sources, path: Path, blobs: Blobs, watcher: FileWatcher, is_writable: bool
    ) -> None:
        self._is_writable = is_writable
        self.sources = sources
        self.path = path
        self._blobs = blobs
        self._watcher = watcher
        self._watch: Watch | None = None
        self._making: asyncio.Future[None] | None = None
        weakref.finalize(self, _remove_from_any_thread, asyncio.get_running_loop(), path)

    async def make(self) -> Watch:
        """Lays the files out unless they are all there, and gives the watch on them."""
        while not self._watch or self._watch.is_lost:
            if not self._making or self._making.done():
                self._making = asyncio.get_running_loop().run_in_executor(None, self._make)
                # Or its failure would be logged as a bug, if all who waited were cancelled.
                self._making.add_done_callback(asyncio.Future.exception)
            await asyncio.shield(self._making)
        return self._watch

    def _make(self) -> None:
        directories.remove(str(self.path))
        if self._is_writable:  # so any of its files may be deleted on purpose
            lay_out(self.sources.files, self.path, self._blobs, 0o600)
            self._watch = self._watcher.watch([self.path])
            return
        lay_out(self.sources.files, self.path, self._blobs)
        seal(self.path)
        self._watch = self._watcher.watch(self.path / it.lstrip("/") for it in self.sources.files)


def _remove_from_any_thread(loop: asyncio.AbstractEventLoop, path: Path) -> None:
    with contextlib.suppress(RuntimeError):  # the daemon is on its way out
        loop.call_soon_threadsafe(_remove_unless_closing, path)


def _remove_unless_closing(path: Path) -> None:
    with contextlib.suppress(RuntimeError):
        remove_soon(path)


class Checkouts:
    def __init__(self, state_dir: StateDir, blobs: Blobs) -> None:
        self._state_dir = state_dir
        self._blobs = blobs
        self._in_use: weakref.WeakValueDictionary[bytes, Checkout] = weakref.WeakValueDictionary()

    def of(self, sources: Sources) -> Checkout:
        """Gives a snapshot's read-only checkout: one object for equal ones, so it can be a key."""
        key = hashlib.sha256(msgspec.msgpack.encode(sources, order="deterministic")).digest()
        checkout = self._in_use.get(key)
        if checkout is None:
            checkout = self._in_use[key] = self.new(sources, is_writable=False)
        return checkout

    def new(self, sources: Sources, is_writable: bool) -> Checkout:
        path = self._state_dir.new_path("sources")
        return Checkout(sources, path, self._blobs, self._state_dir.watcher, is_writable)
