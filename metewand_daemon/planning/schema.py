"""Derives the manifest's JSON Schema, for editors. The reader checks more than it can say."""

from typing import Any

import msgspec
from msgspec import inspect

from metewand_daemon.planning.conversion import format_of, manifest_type, may_be_blank
from metewand_daemon.planning.declarations import (
    FIELD_OPTIONS,
    GRID,
    KEYWORDS,
    PARAMETER_OPTIONS,
)
from metewand_worker.values.fields import TYPES, Schema

_AMOUNT = r"^\s*([0-9]+(\.[0-9]+)?|\.[0-9]+)\s*"
_SCALAR = ["string", "number", "boolean"]  # YAML needs no quotes around text such as 2026


def manifest_schema() -> dict[str, Any]:
    schema = _schema_of(manifest_type())
    properties, has_experiments = schema["properties"], {"experiments": {"type": "array"}}
    properties["experiments"] = {"anyOf": [properties["experiments"], {"type": "null"}]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Metewand manifest",
        **schema,
        "required": ["version", "name", "implementations"],
        "if": {"required": ["experiments"], "properties": has_experiments},
        "then": {"required": schema["required"]},
        "$defs": _formats(),
    }


def _schema_of(kind: inspect.Type) -> Schema:
    match kind:
        case inspect.Metadata():
            return _reference(format_of(kind))
        case inspect.UnionType():
            return _schema_of(kind.types[0])
        case inspect.StructType():
            return _entry(kind)
        case inspect.DictType():
            keys, values = _schema_of(kind.key_type), _schema_of(kind.value_type)
            return {
                "type": ["object", "null"],
                "propertyNames": keys,
                "additionalProperties": values,
            }
        case inspect.ListType():
            items = _schema_of(kind.item_type)
            return {"type": "array", "items": items, "minItems": kind.min_length or 0}
        case inspect.LiteralType():
            return {"enum": list(kind.values)}
        case inspect.IntType():
            return {"type": "integer", "minimum": kind.ge, "maximum": kind.le}
        case inspect.BoolType():
            return {"type": "boolean"}
        case inspect.StrType():
            return {"type": "string"}
    assert isinstance(kind, inspect.AnyType), kind
    return {}


def _entry(kind: inspect.StructType) -> Schema:
    properties = {}
    for field in kind.fields:
        schema = _schema_of(field.type)
        if may_be_blank(field):
            schema = {"anyOf": [schema, {"type": "null"}]}
        elif field.default is not msgspec.NODEFAULT:
            schema["default"] = field.default
        properties[field.encode_name] = schema
    required = [field.encode_name for field in kind.fields if field.required]
    return {
        "description": kind.cls.__doc__,
        "type": "object" if required else ["object", "null"],
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _reference(name: str | None) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _formats() -> dict[str, Schema]:
    return {
        "name": {"type": _SCALAR, "minLength": 1},
        "field-name": _reference("name"),
        "path": {"type": _SCALAR, "minLength": 1},
        "variable-name": {"type": "string", "pattern": "^[^=]+$"},
        "word": {"type": _SCALAR},
        "count-or-auto": {"anyOf": [{"type": "integer", "minimum": 1}, {"const": "auto"}]},
        "variable-value": {"type": _SCALAR},
        "function": {"type": "string", "pattern": r"^(.+\.py|[^\s:/]+):[^\s:.]+$"},
        "duration": {"type": "string", "pattern": _AMOUNT + r"[a-zµμ]+\s*$", "examples": ["30 s"]},
        "size": {"type": "string", "pattern": _AMOUNT + r"[A-Za-z]+\s*$", "examples": ["8 GiB"]},
        "percent": {"type": "string", "pattern": _AMOUNT + r"%\s*$", "examples": ["2%"]},
        "value-schema": _field({}),
        "field": _field(FIELD_OPTIONS),
        "parameter": _field(PARAMETER_OPTIONS),
        "override": {
            "type": [*_SCALAR, "null", "object"],
            "properties": {"value": {}, "grid": GRID},
            "additionalProperties": False,
            "minProperties": 1,
            "maxProperties": 1,
        },
    }


def _field(options: dict[str, Schema]) -> Schema:
    nested = _reference("value-schema")
    properties = {keyword: schema for keyword, (_, schema) in KEYWORDS.items()} | {
        "type": {"enum": [*TYPES, None]},
        "items": nested,
        "properties": {"type": "object", "additionalProperties": nested},
        "additionalProperties": {"anyOf": [{"type": "boolean"}, nested]},
    }
    mapping = {
        "type": "object",
        "properties": properties | options,
        "required": ["type"],
        "additionalProperties": False,
        "not": {"required": ["default", "grid"]},
    }
    return {"anyOf": [{"enum": list(TYPES)}, mapping]}
