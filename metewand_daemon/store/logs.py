"""Commands' logs, a file for each. Every function may block.

A log is a sequence of frames: a header, which gives the stream and a length, and so many bytes.
A frame that is still being written, or that a crash tore, is not read.
"""

import itertools
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from metewand_daemon.errors import StorageError
from metewand_daemon.protocol.jobs import Stream
from metewand_daemon.store.blobs import sync

MAX_FRAME_BYTES = 1 << 20

_HEADER = struct.Struct("<BI")  # an index into `_STREAMS`, and the length
_STREAMS: tuple[Stream, ...] = ("stdout", "stderr", "both")


class Logs:
    """Names each log for its store too, since one that is made anew uses the same job ids."""

    def __init__(self, directory: Path, store_id: str, limit: int) -> None:
        self._directory = directory
        self._store_id = store_id
        self._limit = limit

    def path(self, job: int) -> Path:
        return self._directory / f"{job}-{self._store_id}"

    def files(self) -> set[Path]:
        return set(self._directory.glob("*"))

    def create(self, job: int) -> "LogWriter":
        self._directory.mkdir(exist_ok=True)
        return LogWriter(self.path(job), self._limit)


class LogWriter:
    """Appends to a new log, up to `limit` bytes of output."""

    def __init__(self, path: Path, limit: int) -> None:
        self._path, self._file = path, path.open("wb")
        self._room = limit

    def write(self, stream: Stream, data: bytes) -> bytes:
        """Writes as much as there is room for, and returns the rest."""
        if kept := data[: self._room]:
            self._file.write(_HEADER.pack(_STREAMS.index(stream), len(kept)) + kept)
            self._file.flush()
            self._room -= len(kept)
        return data[len(kept) :]

    def close(self) -> None:
        """Returns once the log is on disk."""
        with self._file:
            if self._file.tell():
                if not self._path.exists():
                    raise StorageError(f"The command's log, {self._path}, was deleted.")
                os.fsync(self._file.fileno())
                sync(self._path.parent)


def read(path: Path, offset: int) -> tuple[list[tuple[Stream, bytes]], int, int]:
    """Returns some output from `offset` on, the offset after it, and the log's size."""
    if offset <= 1 and not path.exists():  # it hasn't started, or is a job of version 0.1.0
        return [], offset, 0
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        page = os.pread(file.fileno(), MAX_FRAME_BYTES + _HEADER.size, min(offset, size))
    frames = list(_frames(page))
    pieces = [
        (stream, b"".join(data for _, data in run))
        for stream, run in itertools.groupby(frames, lambda frame: frame[0])
    ]
    return pieces, offset + sum(_HEADER.size + len(data) for _, data in frames), size


def _frames(page: bytes) -> Iterator[tuple[Stream, bytes]]:
    end = 0
    while (start := end + _HEADER.size) < len(page):
        index, length = _HEADER.unpack_from(page, end)
        if not length or index >= len(_STREAMS) or (end := start + length) > len(page):
            return
        yield _STREAMS[index], page[start:end]
