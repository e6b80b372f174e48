"""Noticing that a call changed its inputs, imported only where calls are repeated."""

import pickle
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

# The modules whose objects change with every use, and are no worse for it.
_POOLS = ("threading", "concurrent.", "multiprocessing.", "asyncio.unix_events")


class WatchedInputs:
    """The data, and the attributes that `owners` have now: the context's and the instance's.

    Attributes that hold None or a number are left out, since they are counters and places for
    outputs.
    """

    def __init__(self, data: Any, *owners: object) -> None:
        self._data = data
        self._attributes = [
            (owner, name)
            for owner in owners
            for name, value in _attributes_of(owner).items()
            if not isinstance(value, int | float | None)
        ]
        self._checksum = self._take_checksum()

    def have_changed(self) -> bool:
        """Tells whether they differ from how they were, or can't be shown to be the same."""
        return self._checksum is None or self._take_checksum() != self._checksum

    def _take_checksum(self) -> int | None:
        checksum = _Checksum()
        inputs = [self._data, *(getattr(*place, None) for place in self._attributes)]
        try:
            _Pickler(checksum, pickle.HIGHEST_PROTOCOL).dump(inputs)
        except Exception:  # they hold a generator or a file, or are nested too deeply
            return None
        return checksum.value


class _Checksum:
    """A file that keeps only the CRC of what is written, so that no array is copied."""

    value = 0

    def write(self, data: Any) -> None:
        self.value = zlib.crc32(pickle.PickleBuffer(data).raw(), self.value)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Stands in for code and resources, such as a lock, so that what holds them is seen."""
        if value is int or isinstance(value, Iterator):
            return NotImplemented
        if not isinstance(value, type) and not type(value).__module__.startswith(_POOLS):
            with suppress(TypeError, ValueError, NotImplementedError, pickle.PicklingError):
                return value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return int, (id(value),)


def _attributes_of(owner: object) -> dict[str, Any]:
    state: Any = object.__getstate__(owner)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, {})
    return {**(in_dict or {}), **in_slots}
