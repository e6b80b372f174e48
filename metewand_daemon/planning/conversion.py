"""Converts plain data to the manifest's types, with errors in the manifest's own words.

`msgspec.convert` would do the conversion, but its errors have no key path to find a line by, and
suggest no name.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec import inspect

from metewand_daemon.planning.declarations import compose, read_format, require_fit
from metewand_daemon.planning.faults import KeyPath, require_key, require_name, wrong
from metewand_daemon.planning.limits import MAX_SAFE_INTEGER
from metewand_daemon.planning.manifest import Manifest
from metewand_worker.values.fields import show

# Gives the text that the number or boolean at a path was written as.
Spelling = Callable[[KeyPath], str]


@cache
def manifest_type() -> inspect.Type:
    return inspect.type_info(Manifest)


def format_of(kind: inspect.Type) -> str | None:
    return (kind.extra or {}).get("format") if isinstance(kind, inspect.Metadata) else None


def check_canonical(value: Any, levels: int, path: KeyPath = ()) -> None:
    """Refuses whatever canonical JSON can't hold exactly, since identities are made of it."""
    if isinstance(value, dict | list):
        if not levels:
            raise wrong(path, "is past the limit on nesting.")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            check_canonical(item, levels - 1, (*path, key))
    elif isinstance(value, float) and not math.isfinite(value):
        raise wrong(path, f"is {value}, but a manifest's numbers must be finite.")
    elif isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER:
        raise wrong(path, f"is {show(value)}, beyond the safe integers, ±{MAX_SAFE_INTEGER}.")


def convert(value: Any, kind: inspect.Type, path: KeyPath, spelling: Spelling | None) -> Any:
    """Checks a value against its type, and gives its normal form.

    Only a file has a `spelling`. A stored manifest keeps its names, on which its results hang.
    """
    match kind:
        case inspect.Metadata():
            if spelling and kind.type == inspect.StrType() and isinstance(value, int | float):
                value = spelling(path) or value  # `name: 2026`, or `OMP_NUM_THREADS: 1`
            if spelling and format_of(kind) == "name" and isinstance(value, str):
                value = compose(value)
            return read_format(format_of(kind) or "", value, path)
        case inspect.UnionType():  # always `X | None`, and a null has already become the default
            return convert(value, kind.types[0], path, spelling)
        case inspect.StructType():
            return _convert_entry(_mapping(value, path), kind, path, spelling)
        case inspect.DictType():
            entries = {}
            for key, item in _mapping(value, path).items():
                here = (*path, key)
                if (name := convert(key, kind.key_type, here, spelling)) in entries:
                    raise wrong(here, "is there twice, in two Unicode spellings. Rename one.")
                entries[name] = convert(item, kind.value_type, here, spelling)
            return entries
        case inspect.ListType():
            require_fit(value, {"type": "array"}, path)
            if kind.min_length and not value:
                raise wrong(path, "is empty, but needs at least one item.")
            return [
                convert(item, kind.item_type, (*path, index), spelling)
                for index, item in enumerate(value)
            ]
        case inspect.LiteralType():
            if isinstance(value, str) and isinstance(kind.values[0], str):
                require_name(value, [str(choice) for choice in kind.values], path, "value")
            wanted = "string" if isinstance(kind.values[0], str) else "integer"
            require_fit(value, {"type": wanted, "enum": kind.values}, path)
            return kind.values[kind.values.index(value)]
        case inspect.IntType():
            require_fit(value, {"type": "integer", "minimum": kind.ge, "maximum": kind.le}, path)
            return int(value)
        case inspect.BoolType():
            require_fit(value, {"type": "boolean"}, path)
        case inspect.StrType():
            require_fit(value, {"type": "string"}, path)
        case _:
            assert isinstance(kind, inspect.AnyType), kind
    return value


def _mapping(value: Any, path: KeyPath) -> dict[str, Any]:
    if value is None:  # a key with nothing under it
        return {}
    if not isinstance(value, dict):
        found = "a list" if isinstance(value, list) else show(value)
        raise wrong(path, f"is {found}, not a mapping of `key: value` pairs.")
    return value


def _convert_entry(
    mapping: dict[str, Any], kind: inspect.StructType, path: KeyPath, spelling: Spelling | None
) -> Any:
    fields = {field.encode_name: field for field in kind.fields}
    for key in mapping:
        require_key(key, fields, path)
    arguments = {}
    for key, field in fields.items():
        if field.required and key not in mapping:
            raise wrong(path, f"needs the key {show(key)}.")
        if key in mapping and (mapping[key] is not None or not may_be_blank(field)):
            arguments[field.name] = convert(mapping[key], field.type, (*path, key), spelling)
    return kind.cls(**arguments)


def may_be_blank(field: inspect.Field) -> bool:
    """Whether a key with nothing under it counts as left out. A section does, `seed:` not."""
    blankable = inspect.UnionType | inspect.DictType | inspect.ListType | inspect.StructType
    return not field.required and isinstance(field.type, blankable | inspect.AnyType)
