"""Values on their way into and out of a worker: small ones in messages, large ones in files."""

import itertools
import mmap
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from metewand_worker import values
from metewand_worker.link.messages import Spilled, Value

INLINE_BYTES = 64 << 10

_outbox: str | None = None
_numbers = itertools.count()


def use_outbox(directory: str | None) -> None:
    """Sets the directory that large values are written to, for the supervisor to take."""
    global _outbox
    _outbox = directory


def encode_arguments(positional: Sequence[Any], keywords: Mapping[str, Any]) -> values.Parts:
    """Encodes a call's arguments as a pair."""
    if not keywords and (parts := values.encode_plain(list(positional))):  # the quicker way
        return [b"\x92", *parts, b"\x80"]
    return values.encode_in_parts([list(positional), keywords], "call")


def pack(parts: values.Parts) -> Value:
    """Joins an encoded value's parts, in a file if they are large."""
    if sum(map(len, parts)) <= INLINE_BYTES or _outbox is None:
        return b"".join(parts)
    path = f"{_outbox}/{next(_numbers)}"
    try:
        with open(path, "wb") as file:
            file.writelines(parts)
    except BaseException:  # the disk is full, say, and this worker may live long
        with suppress(OSError):
            os.unlink(path)
        raise
    return Spilled(path)


def size_of(value: Value) -> int:
    return len(value) if isinstance(value, bytes) else os.path.getsize(value.path)


def unpack(value: Value, decode: Callable[[bytes | memoryview], Any] = values.decode) -> Any:
    """Decodes a copy that shares nothing with any other."""
    if isinstance(value, bytes):
        return decode(value)
    with open(value.path, "rb", buffering=0) as file:
        if len(start := file.read(INLINE_BYTES)) < INLINE_BYTES:  # quicker than mapping it
            return decode(start)
        mapped = mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ)
    return decode(memoryview(mapped))


def consume(value: Value) -> Any:
    """Unpacks a value that has no other reader, and frees its file if that is ours to do."""
    try:
        return unpack(value)
    finally:
        if isinstance(value, Spilled) and value.is_disposable:
            os.unlink(value.path)
