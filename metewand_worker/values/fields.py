"""The one check of parameters, results and metrics against their declared fields.

A schema is a dict of JSON Schema keywords, which the manifest reader has already vetted. As in
JSON, `3.0` is an integer, `True` is not, and a number is finite.

Each private check returns the end of a sentence, such as `[3] is "x", not an integer`, and each
caller puts its own step in front, so no text is built for a value that fits.
"""

import itertools
import math
import operator
import re
from collections.abc import Hashable, Iterable, Sized
from typing import Any

Schema = dict[str, Any]

TYPES = {
    "integer": "an integer",
    "number": "a number",
    "string": "a string",
    "boolean": "a boolean",
    "array": "an array",
    "object": "an object",
    "null": "null",
    "bytes": "bytes",
}

_KINDS: dict[type, str] = {
    int: "integer",
    float: "number",
    str: "string",
    bool: "boolean",
    list: "array",
    tuple: "array",
    dict: "object",
    type(None): "null",
    bytes: "bytes",
}

_BOUNDS = {
    "minimum": (operator.ge, "below the minimum of"),
    "maximum": (operator.le, "above the maximum of"),
    "exclusiveMinimum": (operator.gt, "not above"),
    "exclusiveMaximum": (operator.lt, "not below"),
}

# With only these keywords, a run of numbers fits if its least and greatest do.
_RANGE_KEYWORDS = {"type", "title", "description", *_BOUNDS}
_SHAPE_KEYWORDS = {"type", "title", "description", "items", "minItems", "maxItems"}

_CHUNK = 4096  # items vouched for at once, so that one bad item slows only its neighbours
_SHOWN_CHARACTERS = 80
_SHOWN_CHOICES = 10


def mismatch(value: object, schema: Schema, place: str) -> str | None:
    """Describes the first way in which the value at `place` breaks the schema, if it does."""
    fault = _fault(value, schema)
    return fault and place + fault


def record_mismatch(value: object, fields: dict[str, Schema], place: str) -> str | None:
    """Describes the first way in which a value is not a dict of these fields and no others."""
    schema = {
        "type": "object",
        "properties": fields,
        "required": [name for name, field in fields.items() if not field.get("optional")],
        "additionalProperties": False,
    }
    return mismatch(value, schema, place)


def show(value: object) -> str:
    """Describes any value briefly, in text that is safe to print on a terminal."""
    value = _unboxed(value)
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if type(value) is str:
        text = value[:_SHOWN_CHARACTERS].replace("\\", "\\\\").replace('"', '\\"')
        printable = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
        return f'"{printable}…"' if len(value) > _SHOWN_CHARACTERS else f'"{printable}"'
    if type(value) is int and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    if type(value) in (int, float):
        return repr(value)
    return TYPES.get(_kind(value), f"of type {type(value).__name__}")


def _is_numpy(value: object) -> bool:
    return type(value).__module__ == "numpy"


def _is_sparse(value: object) -> bool:
    return type(value).__module__.startswith("scipy.sparse.")


def _unboxed(value: Any) -> Any:
    """Returns the Python value that a NumPy scalar, or an array of no dimensions, holds."""
    if type(value) in _KINDS or not _is_numpy(value) or getattr(value, "ndim", None) != 0:
        return value
    if value.dtype.kind == "f":
        return float(value)  # item() leaves a long double as it is
    return value.item() if value.dtype.kind in "biuSUO" else value


def _kind(value: Any) -> str:
    if kind := _KINDS.get(type(value)):
        return kind
    has_axes = (_is_numpy(value) or _is_sparse(value)) and getattr(value, "ndim", 0) > 0
    return "array" if has_axes else ""


def _fault(value: Any, schema: Schema) -> str | None:
    value = _unboxed(value)
    kind, wanted = _kind(value), schema.get("type")
    if wanted and kind != wanted and not _counts_as(value, kind, wanted):
        return f" is {show(value)}, not {TYPES[wanted]}"
    if "const" in schema and _comparable(value) != _comparable(schema["const"]):
        return f" is {show(value)}, not the declared constant ({show(schema['const'])})"
    if "enum" in schema and _comparable(value) not in map(_comparable, schema["enum"]):
        one_of = "one of " if len(schema["enum"]) > 1 else ""
        return f" is {show(value)}, not {one_of}{_choices(schema['enum'])}"
    if kind in ("integer", "number"):
        return _number_fault(value, schema)
    if kind in ("string", "bytes"):
        return _text_fault(value, schema)
    if kind == "array":
        return _array_fault(value, schema)
    return _object_fault(value, schema) if kind == "object" else None


def _counts_as(value: Any, kind: str, wanted: str) -> bool:
    if kind == "number":
        return wanted == "integer" and bool(value.is_integer())
    return kind == "integer" and wanted == "number"


def _choices(values: Iterable[object]) -> str:
    shown = [show(value) for value in values]
    return ", ".join(shown[:_SHOWN_CHOICES]) + (", …" if len(shown) > _SHOWN_CHOICES else "")


def _comparable(value: Any) -> Hashable:
    """Returns a key that is equal where JSON values are: 1 is 1.0, but not true."""
    value = _unboxed(value)
    kind = _kind(value)
    if kind == "array":
        return kind, tuple(map(_comparable, _items(value)))
    if kind == "object":
        return kind, frozenset((key, _comparable(item)) for key, item in value.items())
    if kind == "boolean":
        return kind, value
    return value if isinstance(value, Hashable) else id(value)


def _number_fault(value: int | float, schema: Schema) -> str | None:
    if type(value) is float and not math.isfinite(value):
        return f" is {value}, not a finite number"
    for keyword, (holds, complaint) in _BOUNDS.items():
        if keyword in schema and not holds(value, schema[keyword]):
            return f" is {show(value)}, {complaint} {schema[keyword]}"
    if "multipleOf" in schema and not _is_multiple(value, schema["multipleOf"]):
        return f" is {show(value)}, not a multiple of {schema['multipleOf']}"
    return None


def _is_multiple(value: int | float, step: int | float) -> bool:
    if type(value) is int and type(step) is int:
        return value % step == 0
    from fractions import Fraction

    # By their decimal spelling, so that 0.3 is a multiple of 0.1.
    exact_value, exact_step = (Fraction(repr(n) if type(n) is float else n) for n in (value, step))
    return exact_value % exact_step == 0


def _length_fault(length: int, schema: Schema, least: str, most: str) -> str | None:
    if length < schema.get(least, 0):
        return f" has length {length}, below the minimum of {schema[least]}"
    if length > schema.get(most, length):
        return f" has length {length}, above the maximum of {schema[most]}"
    return None


def _text_fault(value: Sized, schema: Schema) -> str | None:
    if "pattern" in schema and isinstance(value, str) and not re.search(schema["pattern"], value):
        return f" is {show(value)}, which does not match {show(schema['pattern'])}"
    return _length_fault(len(value), schema, "minLength", "maxLength")


def _object_fault(value: dict[Any, Any], schema: Schema) -> str | None:
    properties = schema.get("properties", {})
    others = schema.get("additionalProperties", True)
    for key, item in value.items():
        field = properties.get(key, others)
        if field is False:
            declared = _choices(properties) or "none"
            return f" has the undeclared field {show(key)} (declared: {declared})"
        if field is not True and (fault := _fault(item, field)):
            return f"[{show(key)}]{fault}"
    for name in schema.get("required", ()):
        if name not in value:
            return f" lacks the field {show(name)}"
    return None


def _items(array: Any) -> Iterable[Any]:
    if _is_sparse(array):
        if array.ndim == 2:
            return (row.toarray().ravel() for row in array.tocsr())
        array = array.toarray()
    if _is_numpy(array) and array.ndim == 1 and array.dtype.kind in "biufSU":
        array = array.tolist()
    return iter(array)  # type: ignore[no-any-return]


def _array_fault(array: Any, schema: Schema) -> str | None:
    length = len(array) if type(array) in _KINDS else array.shape[0]
    if fault := _length_fault(length, schema, "minItems", "maxItems"):
        return fault
    if "items" in schema and (fault := _item_fault(array, length, schema["items"])):
        return fault
    if schema.get("uniqueItems"):
        first: dict[Hashable, int] = {}
        for index, item in enumerate(_items(array)):
            if (earlier := first.setdefault(_comparable(item), index)) != index:
                return f"[{index}] repeats item {earlier}, but the items must be unique"
    return None


def _item_fault(array: Any, length: int, items: Schema) -> str | None:
    if _is_sparse(array):
        array = array.tocsr() if array.ndim == 2 else array.toarray()
    for start in range(0, length, _CHUNK):
        chunk = array[start : start + _CHUNK]
        if not _all_fit(chunk, items):
            for index, item in enumerate(_items(chunk), start):
                if fault := _fault(item, items):
                    return f"[{index}]{fault}"
    return None


def _all_fit(array: Any, items: Schema) -> bool:
    """Vouches for every item without a loop in Python. False means only "look at each"."""
    if type(array) in _KINDS:
        return _sequence_fits(array, items)
    for length in array.shape[1:]:
        if items.get("type") != "array" or not items.keys() <= _SHAPE_KEYWORDS:
            return False
        if _length_fault(length, items, "minItems", "maxItems"):
            return False
        if "items" not in items:
            return True
        items = items["items"]
    kinds = {"integer": "iu", "number": "iuf", "boolean": "b"}.get(items.get("type", ""), "")
    if array.dtype.kind not in kinds or not items.keys() <= _RANGE_KEYWORDS or 0 in array.shape:
        return False
    return not (_fault(array.min(), items) or _fault(array.max(), items))  # a NaN spreads to both


def _sequence_fits(values: list[Any] | tuple[Any, ...], items: Schema) -> bool:
    types = set(map(type, values))
    if types <= {int, float} and items.keys() <= _RANGE_KEYWORDS:
        # A NaN hides from min and max, but is the one number that differs from itself.
        if float in types and (
            items.get("type") != "number" or any(map(operator.ne, values, values))
        ):
            return False
        return not (_fault(min(values), items) or _fault(max(values), items))
    if types <= {list, tuple} and items.get("type") == "array" and items.keys() <= _SHAPE_KEYWORDS:
        if any(_length_fault(n, items, "minItems", "maxItems") for n in set(map(len, values))):
            return False
        flat = list(itertools.chain.from_iterable(values)) if "items" in items else []
        return not flat or _sequence_fits(flat, items["items"])
    if len(types) == 1 and types <= {int, float, str, bytes, bool, type(None)}:
        samples = values[:1] if items.keys() == {"type"} else set(values)
        return not any(_fault(sample, items) for sample in samples)
    return False
