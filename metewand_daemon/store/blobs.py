"""Content by its SHA-256: sources, datasets and large values. Every method may block."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from metewand_daemon.errors import UsageError

_DIGEST = re.compile(r"[0-9a-f]{64}")


class Pins:
    """Blobs that no stored job refers to yet, but that their holder relies on."""

    def __init__(self) -> None:
        self.digests: set[str] = set()


class Blobs:
    def __init__(self, directory: Path, staging: Path) -> None:
        """`staging` is on the same file system, and is emptied when a daemon starts."""
        self.directory = directory
        self._staging = staging
        self._lock = threading.Lock()
        self._holders: weakref.WeakSet[Pins] = weakref.WeakSet()
        self._sweeps: weakref.WeakSet[Pins] = weakref.WeakSet()
        directory.mkdir(exist_ok=True)

    def path(self, digest: str) -> Path:
        if not _DIGEST.fullmatch(digest):
            raise UsageError(f"{digest[:80]!r} is not a SHA-256 digest in lowercase hex.")
        return self.directory / digest

    def has(self, digest: str, pins: Pins) -> bool:
        """If it has, it goes on having it for as long as `pins` holds the digest."""
        path = self.path(digest)
        with self._lock:
            self._holders.add(pins)
            for each in (pins, *self._sweeps):
                each.digests.add(digest)
        return path.exists()

    def missing(self, digests: Iterable[str], pins: Pins) -> list[str]:
        return [digest for digest in digests if not self.has(digest, pins)]

    def add_bytes(self, content: bytes, pins: Pins) -> str:
        return self.add_all([content], pins)[0]

    def add_all(self, contents: Sequence[bytes], pins: Pins) -> list[str]:
        """Stores many contents. All are written before any is synced, so the waits overlap."""
        digests = [hashlib.sha256(content).hexdigest() for content in contents]
        if new := set(self.missing(digests, pins)):
            with tempfile.TemporaryDirectory(dir=self._staging) as staging:
                paths = {digest: Path(staging, digest) for digest in new}
                for digest, content in zip(digests, contents, strict=True):
                    if digest in new:
                        with paths[digest].open("wb") as file:
                            file.write(content)
                            file.flush()  # the advice starts the write to disk
                            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                self._link(paths)
        return digests

    def add_copy(self, path: Path, pins: Pins) -> str:
        digest = _digest_of(path)
        if not self.has(digest, pins):
            with tempfile.NamedTemporaryFile(dir=self._staging) as file:
                shutil.copyfile(path, file.name)
                self._link({digest: Path(file.name)})
        return digest

    def take(self, path: Path, pins: Pins) -> str:
        """Moves in a file that nothing writes to any more."""
        try:
            digest = _digest_of(path)
            if not self.has(digest, pins):
                self._link({digest: path})
        finally:
            path.unlink(missing_ok=True)
        return digest

    def digests(self) -> list[str]:
        return list(filter(_DIGEST.fullmatch, os.listdir(self.directory)))

    def begin_sweep(self) -> Pins:
        """What is pinned now or later. Call it before asking the store what is unused."""
        spared = Pins()
        with self._lock:
            spared.digests.update(*(holder.digests for holder in self._holders))
            self._sweeps.add(spared)
        return spared

    def sweep(self, unused: Iterable[str], spared: Pins) -> int:
        """Returns the bytes freed."""
        freed = 0
        for digest in unused:
            with self._lock, contextlib.suppress(FileNotFoundError):
                if digest not in spared.digests:
                    freed += self.path(digest).stat().st_size
                    self.path(digest).unlink()
        return freed

    def _link(self, paths: Mapping[str, Path]) -> None:
        for path in paths.values():
            path.chmod(0o400)
        for path in paths.values():  # apart, so that one commit of the journal serves them all
            sync(path)
        for digest, path in paths.items():
            with contextlib.suppress(FileExistsError):  # another thread stored the same content
                os.link(path, self.path(digest))
        sync(self.directory)


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
