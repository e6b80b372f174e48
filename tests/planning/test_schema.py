import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from metewand_daemon.errors import ManifestError
from metewand_daemon.planning.declarations import KEYWORDS
from metewand_daemon.planning.encoding import encode_manifest
from metewand_daemon.planning.schema import manifest_schema
from tests.planning.manifests import REMOVE, document, manifest

VALIDATOR = Draft202012Validator(json.loads(json.dumps(manifest_schema())))
RESULT = "problems.find.result.places"
WIDTH = "main.implementation-parameters.index.width"


def test_the_schema_is_a_json_schema():
    Draft202012Validator.check_schema(manifest_schema())


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"problems.plain": None, "environments": None},
        {"datasets.words": {"files": ["*.txt"]}},
        {"implementations.scan.function": "package.module:scan"},
        {"execution-policies.quiet": {"timeout": "1.5h", "memory": "8 GiB", "cpus": None}},
        {"worker-timeouts.hello": "500 ms", "observation-policies.last.kind": "one_shot"},
        {RESULT: {"type": "object", "properties": {"a": "bytes"}, "additionalProperties": "null"}},
        {"problems.find.reference-cases": [{"result": 1, "expected-verdict": "invalid"}]},
        {WIDTH: 3, "main.cases": [{"name": "a", "problem-parameters": {"share": {"value": 1}}}]},
    ],
)
def test_the_schema_accepts_what_the_reader_does(changes):
    VALIDATOR.validate(document(changes))
    VALIDATOR.validate(json.loads(encode_manifest(manifest(changes))))


@pytest.mark.parametrize(
    "changes",
    [
        {"version": 2},
        {"name": REMOVE},
        {"experiments": []},
        {"main.sead": 1},
        {"main.seed": None},
        {"implementations.scan.function": "bench.py"},
        {"execution-policies.quiet.max-concurrency": 0},
        {"execution-policies.quiet.run-order": "random"},
        {"execution-policies.quiet.timeout": "30"},
        {"environments.default.environment-variables.A=B": "c"},
        {RESULT: "list"},
        {RESULT: {"type": "integer", "default": 1}},
        {RESULT: {"type": "array", "items": {"type": "integer", "format": "x"}}},
        {"datasets.words.parameters.count.default": 1},
        {WIDTH: [1, 2]},
        {WIDTH: {"grid": []}},
    ],
)
def test_the_schema_refuses_what_the_reader_does(changes):
    assert not VALIDATOR.is_valid(document(changes))
    with pytest.raises(ManifestError):
        manifest(changes)


def keys(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", {}) if "type" in schema else ()
        for key, inner in schema.items():
            yield from keys(list(inner.values()) if key == "properties" else inner)
    elif isinstance(schema, list):
        for inner in schema:
            yield from keys(inner)


def test_the_manual_names_every_key():
    page = (Path(__file__).parents[2] / "docs/benchmarks/manifest.md").read_text()
    found = set(keys(manifest_schema()))
    assert {"warmup-runs", "expected-verdict", *KEYWORDS} <= found
    assert [key for key in found if f"`{key}`" not in page] == []
