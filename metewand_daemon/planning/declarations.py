"""Reads a manifest's fields, overrides, names and quantities into their normal forms."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

from metewand_daemon.planning.faults import Fault, KeyPath, require_key, require_name, spell, wrong
from metewand_daemon.planning.limits import MAX_SAFE_INTEGER
from metewand_daemon.quantities import parse_duration, parse_percent, parse_size
from metewand_worker.values.fields import TYPES, Schema, mismatch, show

_NUMERIC = ("integer", "number")
_NUMBER: Schema = {"type": "number"}
_LENGTH: Schema = {"type": "integer", "minimum": 0}

# Each keyword, the types that it constrains, and the schema of its own value.
KEYWORDS: dict[str, tuple[tuple[str, ...], Schema]] = {
    "type": (tuple(TYPES), {}),
    "title": (tuple(TYPES), {"type": "string"}),
    "description": (tuple(TYPES), {"type": "string"}),
    "enum": (tuple(TYPES), {"type": "array", "minItems": 1}),
    "const": (tuple(TYPES), {}),
    "minimum": (_NUMERIC, _NUMBER),
    "maximum": (_NUMERIC, _NUMBER),
    "exclusiveMinimum": (_NUMERIC, _NUMBER),
    "exclusiveMaximum": (_NUMERIC, _NUMBER),
    "multipleOf": (_NUMERIC, {"type": "number", "exclusiveMinimum": 0}),
    "minLength": (("string", "bytes"), _LENGTH),
    "maxLength": (("string", "bytes"), _LENGTH),
    "pattern": (("string",), {"type": "string"}),
    "items": (("array",), {}),
    "minItems": (("array",), _LENGTH),
    "maxItems": (("array",), _LENGTH),
    "uniqueItems": (("array",), {"type": "boolean"}),
    "properties": (("object",), {"type": "object"}),
    "required": (("object",), {"type": "array", "items": {"type": "string"}}),
    "additionalProperties": (("object",), {}),
}

GRID: Schema = {"type": "array", "minItems": 1}
FIELD_OPTIONS: dict[str, Schema] = {"optional": {"type": "boolean"}}
PARAMETER_OPTIONS: dict[str, Schema] = {**FIELD_OPTIONS, "default": {}, "grid": GRID}

_PYTHON_TYPES = {
    "int": "integer",
    "float": "number",
    "double": "number",
    "str": "string",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
    "dict": "object",
}

_IDENTIFIER = r"[^\W\d]\w*"
_CONTROL = r"\x00-\x1f\x7f-\x9f"
_FUNCTION = rf"([^{_CONTROL}]+\.py|{_IDENTIFIER}(\.{_IDENTIFIER})*):{_IDENTIFIER}"

# Each format of text, its pattern, and what to call it.
TEXT_FORMATS = {
    "name": (rf"[^{_CONTROL}]+", "a name, which is one line of text"),
    "field-name": (rf"[^{_CONTROL}]+", "a name, which is one line of text"),
    "path": (rf"[^{_CONTROL}]+", "a path"),
    "function": (_FUNCTION, "FILE.py:NAME or package.module:NAME"),
    "variable-name": (rf"[^={_CONTROL}]+", "the name of a variable"),
    "word": (r"[^\0]*", "a word of a command, which has no NUL character"),
    "variable-value": (r"[^\x00]*", "text without NUL"),
}

_QUANTITIES: dict[str, Callable[[str], float]] = {
    "duration": parse_duration,
    "size": parse_size,
    "percent": parse_percent,
}


def compose(name: str) -> str:
    """Gives a name in Unicode's NFC form, so that an accent is the same however it was typed."""
    return unicodedata.normalize("NFC", name)


def read_format(name: str, value: Any, path: KeyPath) -> Any:
    """Gives the normal form of a value in the named format. Reading it again changes nothing."""
    if name == "field":
        return _read_schema(value, path, FIELD_OPTIONS)
    if name == "parameter":
        return _read_parameter(value, path)
    if name == "override":
        return _read_override(value, path)
    if name == "count-or-auto":
        return _read_count_or_auto(value, path)
    if value is None:
        raise wrong(path, "has no value.")
    require_fit(value, {"type": "string"}, path)
    if name in _QUANTITIES:
        _check_quantity(_QUANTITIES[name], value, path)
    elif not re.fullmatch(TEXT_FORMATS[name][0], value):
        raise wrong(path, f"is {show(value)}, not {TEXT_FORMATS[name][1]}.")
    return value


def _read_count_or_auto(value: Any, path: KeyPath) -> int | str:
    if value == "auto":
        return "auto"
    if mismatch(value, {"type": "integer", "minimum": 1}, ""):
        raise wrong(path, f"is {show(value)}, not a whole number from 1 or `auto`.")
    return int(value)


def require_fit(value: Any, schema: Schema, path: KeyPath) -> None:
    if mismatch(value, schema, ""):
        hint = _hint(value, schema.get("type"))
        raise Fault(path, f"{mismatch(value, schema, spell(path))}.{hint}")


def typed_value(value: Any, schema: Schema, path: KeyPath) -> Any:
    """Checks a value and gives it its declared type, since `1` and `1.0` are one identity."""
    require_fit(value, schema, path)
    return _as_declared(value, schema, path)


def typed_grid(values: list[Any], schema: Schema, path: KeyPath) -> list[Any]:
    grid = [typed_value(value, schema, (*path, index)) for index, value in enumerate(values)]
    if repeat := mismatch(grid, {"uniqueItems": True}, spell(path)):
        raise Fault(path, f"{repeat}: equal values would give identical candidates.")
    return grid


def _hint(value: Any, wanted: str | None) -> str:
    if wanted == "boolean" and isinstance(value, str):
        return " Write true or false, without quotes."
    if wanted == "string" and isinstance(value, int | float):
        return " Put it in quotes."
    if wanted in _NUMERIC and isinstance(value, str) and re.fullmatch(r"[-+.,\d\se]+", value):
        return " Write it without quotes, commas or spaces."
    if wanted == "array" and isinstance(value, str | int | float):
        return " Put the items in square brackets."
    return ""


def _as_declared(value: Any, schema: Schema, path: KeyPath) -> Any:
    kind = schema.get("type")
    if kind == "number":
        return float(value)
    if kind == "integer":
        if abs(value) > MAX_SAFE_INTEGER:
            raise wrong(path, f"is {show(value)}, beyond the safe integers, ±{MAX_SAFE_INTEGER}.")
        return int(value)
    if kind == "array":
        items = schema.get("items", {})
        return [_as_declared(item, items, (*path, index)) for index, item in enumerate(value)]
    if kind == "object":
        others = schema.get("additionalProperties")
        others = others if isinstance(others, dict) else {}
        return {
            key: _as_declared(item, schema.get("properties", {}).get(key, others), (*path, key))
            for key, item in value.items()
        }
    return value


def _check_quantity(parse: Callable[[str], float], text: str, path: KeyPath) -> None:
    try:
        amount = parse(text)
    except ValueError as error:
        raise Fault(path, f"in {spell(path)}, {error}.") from None
    if amount <= 0:
        raise wrong(path, f"is {show(text)}, which nothing can meet. Raise it, or leave it out.")


def _read_type(name: Any, path: KeyPath) -> str:
    if name is None:
        return "null"  # `type: null`, without quotes
    if not isinstance(name, str):
        raise wrong(path, f"is {show(name)}, not the name of one type, such as integer.")
    if name in _PYTHON_TYPES:
        meant = show(_PYTHON_TYPES[name])
        raise Fault(path, f"unknown type {show(name)} in {spell(path)}. Did you mean {meant}?")
    require_name(name, TYPES, path, "type")
    return name


def _read_schema(value: Any, path: KeyPath, options: dict[str, Schema]) -> Schema:
    if isinstance(value, str):
        return {"type": _read_type(value, path)}
    if not isinstance(value, dict):
        raise wrong(path, f'is {show(value)}, not the name of a type or a mapping with "type".')
    for key in value:
        if key in PARAMETER_OPTIONS and key not in options:
            owners = "top-level fields" if key in FIELD_OPTIONS else "parameters"
            raise wrong((*path, key), f"is out of place: only {owners} have {show(key)}.")
        require_key(key, [*KEYWORDS, *options], path)
    if "type" not in value:
        raise wrong(path, f'needs the key "type": one of {", ".join(TYPES)}.')

    schema = dict(value, type=_read_type(value["type"], (*path, "type")))
    for key, setting in value.items():
        types, own_schema = KEYWORDS.get(key) or (tuple(TYPES), options[key])
        if schema["type"] not in types:
            complaint = f"applies to {' and '.join(types)} fields, not to {schema['type']}."
            raise wrong((*path, key), complaint)
        require_fit(setting, own_schema, (*path, key))
    _read_nested_schemas(schema, path)
    _check_satisfiable(schema, path)
    if schema.get("optional") is False:
        del schema["optional"]
    return schema


def _read_nested_schemas(schema: Schema, path: KeyPath) -> None:
    if "items" in schema:
        schema["items"] = _read_schema(schema["items"], (*path, "items"), {})
    if not isinstance(others := schema.get("additionalProperties", True), bool):
        schema["additionalProperties"] = _read_schema(others, (*path, "additionalProperties"), {})
    if "properties" in schema:
        schema["properties"] = {
            name: _read_schema(field, (*path, "properties", name), {})
            for name, field in schema["properties"].items()
        }


def _check_satisfiable(schema: Schema, path: KeyPath) -> None:
    """Refuses constraints that would otherwise fail every attempt of a run."""
    try:
        re.compile(schema.get("pattern", ""))
    except (re.error, OverflowError, RecursionError) as error:
        raise wrong((*path, "pattern"), f"is not a regular expression: {error}.") from None
    for least, most in ("minimum", "maximum"), ("minLength", "maxLength"), ("minItems", "maxItems"):
        if least in schema and most in schema and schema[least] > schema[most]:
            raise wrong((*path, least), f"is above {show(most)}, so no value can fit.")
    for index, choice in enumerate(schema.get("enum", ())):
        require_fit(choice, {"type": schema["type"]}, (*path, "enum", index))
    if "const" in schema:
        require_fit(schema["const"], schema, (*path, "const"))


def _read_parameter(value: Any, path: KeyPath) -> Schema:
    if not isinstance(value, str | dict):
        raise wrong(
            path,
            f"is {show(value)}, but a parameter is declared with its type, as in "
            "{type: integer, default: 16} or {type: integer, grid: [8, 64]}.",
        )
    parameter = _read_schema(value, path, PARAMETER_OPTIONS)
    if "default" in parameter and "grid" in parameter:
        raise wrong((*path, "grid"), 'stands beside "default". Keep one of the two.')
    if "default" in parameter:
        parameter["default"] = typed_value(parameter["default"], parameter, (*path, "default"))
    if "grid" in parameter:
        parameter["grid"] = typed_grid(parameter["grid"], parameter, (*path, "grid"))
    return parameter


def _read_override(value: Any, path: KeyPath) -> dict[str, Any]:
    if isinstance(value, list):
        raise wrong(
            path,
            "is a bare list, which is ambiguous. Write {grid: [...]} to try each item, "
            "or {value: [...]} to pass the list.",
        )
    if not isinstance(value, dict):
        return {"value": value}
    for key in value:
        require_key(key, ("value", "grid"), path)
    if len(value) != 1:
        raise wrong(path, 'needs exactly one of "value" and "grid".')
    if "grid" in value:
        require_fit(value["grid"], GRID, (*path, "grid"))
    return dict(value)
