"""Moving content to and from the daemon, in pieces that never hold up its loop."""

import contextlib
import functools
import io
import itertools
import mmap
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from metewand_daemon.client.connection import Connection, Pending
from metewand_daemon.errors import SetupError, UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import Parcel
from metewand_daemon.protocol.requests import CHUNK_BYTES, INLINE_BYTES
from metewand_worker import values
from metewand_worker.values import Parts

_CHUNKS_IN_FLIGHT = 4
_DIGESTS_PER_REQUEST = 20_000


def send_value(connection: Connection, parts: Parts) -> bytes | Parcel:
    """Returns a small value's bytes, to go in a request. A large one is uploaded."""
    if sum(map(len, parts)) <= INLINE_BYTES:
        return b"".join(parts)
    return upload(connection, _chunks_of(parts))


def _chunks_of(parts: Parts) -> Iterator[bytes | memoryview]:
    """Cuts a value into chunks. Large parts are sliced, and only small ones are copied."""
    small = bytearray()
    for part in parts:
        if small and len(small) + len(part) > CHUNK_BYTES:
            yield bytes(small)
            small.clear()
        if len(part) <= CHUNK_BYTES:
            small += part
        else:
            view = memoryview(part)
            yield from (view[at : at + CHUNK_BYTES] for at in range(0, len(view), CHUNK_BYTES))
    if small:
        yield bytes(small)


def fetch_value(connection: Connection, value: bytes | Parcel) -> bytes | memoryview:
    """Returns a value's bytes, which it downloads if they came as a parcel."""
    if isinstance(value, bytes):
        return value
    # Fresh memory is the main cost of a large value, and costs far less in huge pages.
    whole = mmap.mmap(-1, max(value.size, 1), mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        whole.madvise(mmap.MADV_HUGEPAGE)
    in_flight: deque[tuple[int, Pending[memoryview]]] = deque()

    def take_chunk() -> None:
        offset, pending = in_flight.popleft()
        chunk = pending.result()
        whole[offset : offset + len(chunk)] = chunk

    with connection.download_slots:
        for offset in range(0, value.size, CHUNK_BYTES):
            request = requests.Download(name=value.name, offset=offset)
            in_flight.append((offset, connection.send(request, memoryview)))
            if len(in_flight) == _CHUNKS_IN_FLIGHT:
                take_chunk()
        while in_flight:
            take_chunk()
    return memoryview(whole)


def read_blob(connection: Connection, digest: str) -> bytes:
    chunks: list[bytes] = []
    while not chunks or len(chunks[-1]) == CHUNK_BYTES:
        request = requests.Download(name=digest, offset=len(chunks) * CHUNK_BYTES)
        chunks.append(connection.ask(request, bytes))
    return b"".join(chunks)


def load_value(connection: Connection, encoded: bytes | memoryview) -> Any:
    """Decodes a value from the daemon, and refuses a pickle unless the daemon is trusted."""
    if connection.is_trusted:
        return values.decode(encoded)
    if type(value := values.preview(encoded)) is values.Pickled:
        raise UsageError(
            "The result is a pickle from a remote daemon or another user's, and loading it would "
            "let that daemon run code as you. Return plain values, or use Client(trust=True) if "
            f"you trust all who can submit to it. The result: {value.text}"
        )
    return value


def store_blob(connection: Connection, content: bytes | Path) -> str:
    """Uploads the content in one reading, as at least one chunk, and returns its digest."""
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        rest = iter(functools.partial(file.read, CHUNK_BYTES), b"")
        parcel = upload(connection, itertools.chain([file.read(CHUNK_BYTES)], rest))
    return connection.ask(requests.KeepParcel(parcel=parcel), str)


def store_blobs(connection: Connection, contents: Mapping[str, bytes | Path]) -> None:
    """Uploads the contents, given by digest, that the daemon doesn't have yet."""
    small: dict[str, bytes] = {}
    small_bytes = 0
    for digest in missing(connection, list(contents)):
        content = contents[digest]
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
            start = file.read(INLINE_BYTES + 1)
            if len(start) > INLINE_BYTES:
                _check_unchanged(digest, store_blob(connection, content), contents)
                continue
        small[digest] = start
        small_bytes += len(start) + 8
        if small_bytes > CHUNK_BYTES:
            _put(connection, small, contents)
            small, small_bytes = {}, 0
    if small:
        _put(connection, small, contents)


def missing(connection: Connection, digests: list[str]) -> Iterator[str]:
    for start in range(0, len(digests), _DIGESTS_PER_REQUEST):
        some = digests[start : start + _DIGESTS_PER_REQUEST]
        yield from connection.ask(requests.FindMissing(digests=some), list[str])


def _put(
    connection: Connection, small: dict[str, bytes], contents: Mapping[str, bytes | Path]
) -> None:
    stored = connection.ask(requests.PutBlobs(contents=list(small.values())), list[str])
    for expected, actual in zip(small, stored, strict=True):
        _check_unchanged(expected, actual, contents)


def _check_unchanged(expected: str, actual: str, contents: Mapping[str, bytes | Path]) -> None:
    if actual != expected:
        raise SetupError(f"{contents[expected]!s} changed while it was being submitted. Try again.")


def upload(connection: Connection, chunks: Iterable[bytes | memoryview]) -> Parcel:
    """Sends the chunks as one parcel, which the session holds until a request uses it."""
    name = os.urandom(16).hex()
    size = 0
    in_flight: deque[Pending[Any]] = deque()
    with connection.upload_slots:
        for chunk in chunks:
            request = requests.Upload(name=name, offset=size, data=cast(bytes, chunk))
            in_flight.append(connection.send(request, object))
            size += len(chunk)
            if len(in_flight) == _CHUNKS_IN_FLIGHT:
                in_flight.popleft().result()
        for pending in in_flight:
            pending.result()
    return Parcel(name=name, size=size)
