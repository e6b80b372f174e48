"""Noticing that a call changed its inputs, imported only where calls are repeated."""

import pickle
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any

from metewand_worker.measuring.calling import attributes_of

# The modules whose objects change with every use, and are no worse for it.
_POOLS = ("threading", "concurrent.", "multiprocessing.", "asyncio.unix_events")


def watch(data: Any, *owners: object) -> Callable[[], bool]:
    """Returns a test of whether the data, and the attributes that `owners` have now, are the same.

    Attributes that hold None or a number are left out, since they are counters and places for
    outputs.
    """
    attributes = [
        (owner, name)
        for owner in owners
        for name, value in attributes_of(owner).items()
        if not isinstance(value, int | float | None)
    ]

    def take_checksum() -> int | None:
        checksum, inputs = _Checksum(), [data, *(getattr(*place, None) for place in attributes)]
        try:
            _ChecksumPickler(checksum, pickle.HIGHEST_PROTOCOL).dump(inputs)
        except Exception:  # they hold a generator or a file, or are nested too deeply
            return None
        return checksum.value

    first = take_checksum()
    return lambda: first is not None and take_checksum() == first


class _Checksum:
    """A file that keeps only the CRC of what is written, so that no array is copied."""

    value = 0

    def write(self, data: Any) -> None:
        self.value = zlib.crc32(pickle.PickleBuffer(data).raw(), self.value)


class _ChecksumPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Stands in for code and resources, such as a lock, so that what holds them is seen."""
        if value is int or isinstance(value, Iterator):
            return NotImplemented
        if type(value) is FunctionType and not _is_from_a_module(value):
            return list, (), None, iter([id(value), *_captured_by(value)])
        if not isinstance(value, type) and not type(value).__module__.startswith(_POOLS):
            with suppress(TypeError, ValueError, NotImplementedError, pickle.PicklingError):
                return value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return int, (id(value),)


def _is_from_a_module(function: FunctionType) -> bool:
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    return getattr(module, "__dict__", None) is function.__globals__


def _captured_by(function: FunctionType) -> Iterator[Any]:
    """Lists the data that came with a function: its closure, its defaults and its own globals."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            yield cell.cell_contents
    yield function.__defaults__, function.__kwdefaults__
    yield from (it for name, it in function.__globals__.items() if not name.startswith("__"))
