"""The values that cross between processes, as MessagePack. See docs/tasks/values.md.

A value that msgspec can write is checked and handed to it whole. One with tuples or arrays is
written piece by piece and joined once, so that an array's data is copied once, however deep it
lies. One with any other part is pickled whole, which keeps its shared references and cycles.
"""

import sys
from math import isfinite
from operator import length_hint
from typing import Any

from msgspec import json, msgpack

from metewand_worker.values.format import (
    ARRAY,
    ARRAY_SCALAR,
    BIG_INTEGER,
    MAX_BYTES,
    MAX_DEPTH,
    PICKLE,
    SPARSE,
    SURROGATE_TEXT,
    TUPLE,
    NotPlain,
    Parts,
    Pickled,
    UnsupportedValue,
    too_large,
)

__all__ = [
    "MAX_BYTES",
    "MAX_DEPTH",
    "Parts",
    "Pickled",
    "UnsupportedValue",
    "decode",
    "encode",
    "encode_in_parts",
    "encode_plain",
    "is_pickled",
    "preview",
    "to_jsonable",
]

_NUMBERS = frozenset({type(None), bool, int, float})
_SCALARS = _NUMBERS | {str, bytes}
_NOT_PLAIN = MAX_BYTES + 1  # a weight that nothing plain may have
_LONG = 16  # from here on, set(map(type, ...)) beats a loop

_pack = msgpack.Encoder().encode


def encode(value: Any, place: str = "value") -> bytes:
    """Encodes `value`, which errors call `place`."""
    return b"".join(encode_in_parts(value, place))


def encode_in_parts(value: Any, place: str = "value", is_shown: bool = False) -> Parts:
    """Encodes `value` in parts, to be written out at once: one may be an array's own memory.

    A pickle that `is_shown` carries the value's repr, for readers that won't load it.
    """
    if parts := encode_plain(value):
        return parts
    from metewand_worker.values import pickles

    return pickles.dump(value, place, is_shown)


def encode_plain(value: Any) -> Parts | None:
    """Encodes `value` in parts, or returns None if that would take a pickle."""
    if type(value) in _NUMBERS or _weigh((value,), MAX_DEPTH) < MAX_BYTES // 9:
        try:
            return [_pack(value)]
        except (OverflowError, UnicodeEncodeError):
            pass  # it holds a big integer or a lone surrogate
    writer = _Writer()
    try:
        writer.write(value)
    except NotPlain:
        return None
    return writer.parts


def decode(data: bytes | memoryview | bytearray) -> Any:
    """Rebuilds a value, which shares no memory with `data`. A pickle may run any code."""
    if type(value := _unpack(data)) is not Pickled:
        return value
    from metewand_worker.values import pickles

    return pickles.load(value)


def preview(data: bytes | memoryview | bytearray) -> Any:
    """Rebuilds a plain value, and gives a pickle as `Pickled`, so that no code of it runs."""
    return _unpack(data)


def is_pickled(data: bytes) -> bool:
    return data[:1] == b"\xc9" and data[5] == PICKLE


def _weigh(items: Any, levels: int) -> int:
    """Counts the items and characters in `items`, or gives _NOT_PLAIN.

    None of those takes more than nine bytes, so a light value is known to be within the limit.
    """
    weight = len(items)
    if weight > _LONG:
        kinds = set(map(type, items))
        if kinds <= _NUMBERS:
            return weight
        if kinds <= _SCALARS:
            return weight + sum(map(length_hint, items))
    for item in items:
        kind = type(item)
        if kind in _NUMBERS:
            continue
        if kind is str or kind is bytes:
            weight += len(item)
        elif kind is list and levels:
            weight += _weigh(item, levels - 1)
        elif kind is dict and levels:
            weight += _weigh([*item, *item.values()], levels - 1)
        else:
            return _NOT_PLAIN
        if weight > MAX_BYTES:
            break
    return weight


def _header(count: int, short: int, wide: bytes) -> bytes:
    return bytes((short | count,)) if count < 16 else wide + count.to_bytes(4)


class _Writer:
    """Encodes a value that msgspec can't write whole, piece by piece."""

    def __init__(self) -> None:
        self.parts: list[bytes | memoryview] = []
        self.size = 0
        self.enclosing: set[int] = set()

    def write(self, value: Any) -> None:
        kind = type(value)
        if kind is tuple or kind is list or kind is dict:
            self._write_container(value)
        elif kind in _SCALARS:
            self._write_scalar(value)
        else:
            self._write_numeric(value)

    def _add(self, part: bytes | memoryview) -> None:
        self.size += len(part)
        if self.size > MAX_BYTES:
            raise too_large()
        self.parts.append(part)

    def _open_extension(self) -> tuple[int, int]:
        self._add(bytes(6))  # room for the header, once the length is known
        return len(self.parts) - 1, self.size

    def _close_extension(self, code: int, opened: tuple[int, int]) -> None:
        index, start = opened
        self.parts[index] = b"\xc9" + (self.size - start).to_bytes(4) + bytes((code,))

    def _write_scalar(self, value: Any) -> None:
        if self.size + length_hint(value) + 5 > MAX_BYTES:
            raise too_large()
        if type(value) is bytes and len(value) > 0xFFFF:
            self._add(b"\xc6" + len(value).to_bytes(4))
            self._add(value)
            return
        try:
            self._add(_pack(value))
        except OverflowError:
            digits = value.to_bytes(value.bit_length() // 8 + 1, signed=True)
            self._add(_pack(msgpack.Ext(BIG_INTEGER, digits)))
        except UnicodeEncodeError:
            self._add(_pack(msgpack.Ext(SURROGATE_TEXT, value.encode("utf-8", "surrogatepass"))))

    def _write_container(self, value: Any) -> None:
        kind = type(value)
        levels = MAX_DEPTH - len(self.enclosing) - 1
        if levels < 0 or id(value) in self.enclosing:
            raise NotPlain
        items = [*value, *value.values()] if kind is dict else value
        if _weigh(items, levels) < MAX_BYTES // 9:
            try:
                packed = _pack(value)
                return self._add(_pack(msgpack.Ext(TUPLE, packed)) if kind is tuple else packed)
            except (OverflowError, UnicodeEncodeError):
                pass
        self.enclosing.add(id(value))
        if kind is dict:
            self._write_entries(value)
        elif kind is list:
            self._write_items(value)
        else:
            opened = self._open_extension()
            self._write_items(value)
            self._close_extension(TUPLE, opened)
        return self.enclosing.remove(id(value))

    def _write_items(self, items: list[Any] | tuple[Any, ...]) -> None:
        self._add(_header(len(items), 0x90, b"\xdd"))
        for item in items:
            self.write(item)

    def _write_entries(self, entries: dict[Any, Any]) -> None:
        self._add(_header(len(entries), 0x80, b"\xdf"))
        for key, item in entries.items():
            self.write(key)
            self.write(item)

    def _write_numeric(self, value: Any) -> None:
        if "numpy" not in sys.modules:  # then it can't be NumPy's
            raise NotPlain
        from metewand_worker.values import arrays

        code, description, data = arrays.take_apart(value)
        opened = self._open_extension()
        if data is None:
            self._write_items(description)
        else:
            packed = encode(description)
            self._add(len(packed).to_bytes(4) + packed)
            self._add(data)
        self._close_extension(code, opened)


def _read_extension(code: int, data: memoryview) -> Any:
    if code == TUPLE:
        return tuple(_unpack(data))
    if code == BIG_INTEGER:
        return int.from_bytes(data, signed=True)
    if code == SURROGATE_TEXT:
        return str(data, "utf-8", "surrogatepass")
    if code == PICKLE:
        end = 4 + int.from_bytes(data[:4])
        return Pickled(data[end:], *_unpack(data[4:end]))
    if code not in (ARRAY, ARRAY_SCALAR, SPARSE):
        raise ValueError(f"unknown MessagePack extension type {code}")
    from metewand_worker.values import arrays

    if code == SPARSE:
        return arrays.build_sparse(*_unpack(data))
    end = 4 + int.from_bytes(data[:4])
    build = arrays.build_array if code == ARRAY else arrays.build_scalar
    return build(data[end:], *_unpack(data[4:end]))


_unpack = msgpack.Decoder(ext_hook=_read_extension).decode


def to_jsonable(value: Any, any_integer: bool = False) -> Any:
    """Converts a value to the nearest form that strict JSON can hold. There is no way back."""
    kind = type(value)
    if value is None or kind is bool:
        return value
    if kind is int:
        # Python refuses to print, or to parse, an integer of more than 4,300 decimal digits,
        # so `any_integer` is for a caller that has lifted that limit.
        return value if any_integer or value.bit_length() < 14_000 else hex(value)
    if kind is float:
        if isfinite(value):
            return value
        return "Infinity" if value > 0 else "-Infinity" if value < 0 else "NaN"
    if kind is str:
        return value if value.isascii() else value.encode("utf-8", "backslashreplace").decode()
    if kind is bytes:
        from binascii import b2a_base64

        return b2a_base64(value, newline=False).decode()
    if kind is list or kind is tuple:
        return [to_jsonable(item, any_integer) for item in value]
    if kind is dict:
        return _jsonable_entries(value, any_integer)
    if kind is complex:  # from a complex array
        return {"real": to_jsonable(value.real), "imag": to_jsonable(value.imag)}
    from metewand_worker.values import arrays

    return to_jsonable(arrays.to_builtins(value))


def _jsonable_entries(entries: dict[Any, Any], any_integer: bool) -> Any:
    pairs = to_jsonable(list(entries.items()), any_integer)
    named = {key if type(key) is str else json.encode(key).decode(): item for key, item in pairs}
    return named if len(named) == len(pairs) else pairs  # 1 and "1" must both survive
