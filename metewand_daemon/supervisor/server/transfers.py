"""One session's large values, on their way in or out."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

from metewand_daemon.errors import LimitExceeded, UsageError
from metewand_daemon.protocol.jobs import Parcel
from metewand_daemon.protocol.requests import CHUNK_BYTES
from metewand_daemon.store.blobs import Blobs
from metewand_daemon.supervisor.checkouts import remove_soon

_MAX_PARCELS = 100_000


class Transfers:
    """Keeps a session's parcels as files, and removes those that are left when it ends."""

    def __init__(self, blobs: Blobs, new_path: Callable[[str], Path]) -> None:
        self._blobs = blobs
        self._new_path = new_path
        self._uploads: dict[str, tuple[Path, int]] = {}  # with the bytes received so far
        self._offered: dict[str, Path] = {}

    async def write(self, name: str, offset: int, data: bytes) -> None:
        path, size = self._uploads.get(name) or (self._new_path("value"), 0)
        if offset != size:
            raise UsageError(f"The next chunk of this parcel belongs at offset {size}.")
        if offset == 0 and len(self._uploads) >= _MAX_PARCELS:
            raise LimitExceeded(f"A session may hold {_MAX_PARCELS:,} parcels that no job uses.")
        if offset == 0:
            path.touch()  # only now: a file made anew for a later chunk would begin with zeros
        self._uploads[name] = path, size + len(data)
        try:
            await asyncio.to_thread(_write_at, path, offset, data)
        except OSError:  # as on a full disk, which the rest of the parcel would keep full
            self._uploads.pop(name, None)
            remove_soon(path)
            raise

    def take(self, parcel: Parcel) -> Path:
        """Hands over an uploaded parcel's file, which is the caller's from now on."""
        path, size = self._uploads.get(parcel.name, (None, None))
        if path is None or size != parcel.size or not path.exists() or path.stat().st_size != size:
            raise UsageError(f"The parcel {parcel.name[:80]!r} has not been uploaded in full.")
        del self._uploads[parcel.name]
        return path

    def offer(self, file: str) -> Parcel:
        """Takes over a file for the client to download."""
        path = Path(file)
        self._offered[path.name] = path
        return Parcel(name=path.name, size=path.stat().st_size if path.exists() else 0)

    async def read(self, name: str, offset: int) -> bytes:
        path = self._offered.get(name) or self._blobs.path(name)
        try:
            return await asyncio.to_thread(_read_at, path, offset)
        except FileNotFoundError:
            raise UsageError(f"There is no parcel or blob {name}.") from None

    def discard(self, name: str) -> None:
        if path := self._offered.pop(name, None) or self._uploads.pop(name, (None,))[0]:
            remove_soon(path)

    def close(self) -> None:
        for path in (*self._offered.values(), *(path for path, _ in self._uploads.values())):
            remove_soon(path)


def _write_at(path: Path, offset: int, data: bytes) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def _read_at(path: Path, offset: int) -> bytes:
    with path.open("rb", buffering=0) as file:
        return os.pread(file.fileno(), CHUNK_BYTES, offset)
