import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from jsonschema import Draft202012Validator
from scipy import sparse

from metewand_worker.values.fields import mismatch, record_mismatch

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)

INTEGER, NUMBER = {"type": "integer"}, {"type": "number"}


def array(items, **constraints):
    return {"type": "array", "items": items, **constraints}


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        (3.0, INTEGER),
        (10**400, NUMBER),
        (0.3, {**NUMBER, "multipleOf": 0.1}),
        (b"ab", {"type": "bytes", "maxLength": 2}),
        ((1, np.uint8(2)), array(INTEGER)),
        (np.bool_(True), {"type": "boolean"}),
        (np.longdouble(1.5), NUMBER),
        (np.array(2), INTEGER),
        (np.array(["a"]), array({"type": "string", "enum": ["a"]})),
        (np.zeros((2, 0)), array(array(NUMBER))),
        (sparse.dia_matrix(np.eye(2)), array(array(INTEGER))),
        ([1, True], {"type": "array", "uniqueItems": True}),
    ],
    ids=range(12),
)
def test_a_fitting_value_passes(value, schema):
    assert mismatch(value, schema, "x") is None


@pytest.mark.parametrize(
    ("value", "schema", "sentence"),
    [
        (True, INTEGER, "x is true, not an integer"),
        (np.float32(1.5), INTEGER, "x is 1.5, not an integer"),
        (math.inf, INTEGER, "x is inf, not an integer"),
        ([0.0, math.nan, 1.0], array(NUMBER), "x[1] is nan, not a finite number"),
        ([0] * 9000 + [True], array(INTEGER), "x[9000] is true, not an integer"),
        (
            np.array([[0, 1], [2, -1]]),
            array(array({**INTEGER, "minimum": 0})),
            "x[1][1] is -1, below the minimum of 0",
        ),
        (np.zeros((2, 2)), array(NUMBER), "x[0] is an array, not a number"),
        (np.array([1j]), array(NUMBER), "x[0] is of type complex128, not a number"),
        (
            sparse.coo_array(np.diag([1, math.nan])),
            array(array(NUMBER)),
            "x[1][1] is nan, not a finite number",
        ),
        ({1}, array(INTEGER), "x is of type set, not an array"),
        ("\x1b[2J" + "a" * 99, NUMBER, f'x is "\\x1b[2J{"a" * 76}…", not a number'),
        (
            10**5000,
            {**INTEGER, "maximum": 1},
            "x is an integer of 16610 bits, above the maximum of 1",
        ),
        (
            [1, 2, 1.0],
            array(NUMBER, uniqueItems=True),
            "x[2] repeats item 0, but the items must be unique",
        ),
    ],
    ids=range(13),
)
def test_a_mismatch_is_a_sentence_with_its_place(value, schema, sentence):
    assert mismatch(value, schema, "x") == sentence


def test_a_record_has_exactly_its_fields():
    def check(value):
        fields = {"values": array(INTEGER), "note": {"type": "string", "optional": True}}
        return record_mismatch(value, fields, "result")

    assert check({"values": []}) is None
    assert check({"values": [0, 1, 2, "x"]}) == 'result["values"][3] is "x", not an integer'
    assert check({"note": ""}) == 'result lacks the field "values"'
    assert check({"value": []}) == (
        'result has the undeclared field "value" (declared: "values", "note")'
    )
    assert check([]) == "result is an array, not an object"


def keywords(kind, **optional):
    return st.fixed_dictionaries({"type": st.just(kind)}, optional=optional)


SMALL = st.integers(0, 3)
NUMBERS = SMALL | SMALL.map(lambda n: n / 2)
BOUNDS = dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], NUMBERS)
SCALAR_SCHEMAS = st.one_of(
    keywords("integer", **BOUNDS),
    keywords("number", **BOUNDS),
    keywords("number", multipleOf=st.sampled_from([0.5, 2]), enum=st.just([0, 1.5]), const=SMALL),
    keywords("string", minLength=SMALL, maxLength=SMALL, pattern=st.just("b")),
    keywords("boolean"),
    keywords("null"),
)
SCHEMAS = st.recursive(
    SCALAR_SCHEMAS,
    lambda inner: (
        inner.map(array)
        | keywords("array", items=inner, minItems=SMALL, maxItems=SMALL, uniqueItems=st.booleans())
        | keywords(
            "object",
            properties=st.fixed_dictionaries({"a": inner}),
            required=st.just(["a"]),
            additionalProperties=st.booleans() | inner,
        )
    ),
    max_leaves=3,
)


def values_near(schema):
    """Mostly of the right type, so that the constraints get their turn."""
    stray = NUMBERS | st.booleans() | st.none() | st.text("ab", max_size=3)
    if schema.get("type") == "array":
        return st.lists(values_near(schema.get("items", {})), max_size=3)
    if schema.get("type") == "object":
        inner = values_near(schema.get("properties", {}).get("a", {}))
        return st.dictionaries(st.sampled_from("ab"), inner)
    own = {"string": st.text("ab", max_size=3), "boolean": st.booleans(), "null": st.none()}
    return st.sampled_from([own.get(schema.get("type"), NUMBERS)] * 3 + [stray]).flatmap(
        lambda s: s
    )


@seeded
@given(SCHEMAS, st.data())
def test_verdicts_agree_with_a_json_schema_validator(schema, data):
    value = data.draw(values_near(schema))
    assert (mismatch(value, schema, "x") is None) == Draft202012Validator(schema).is_valid(value)


@seeded
@given(
    arrays.arrays(
        st.sampled_from([np.int8, np.uint64, np.float32, np.bool_]),
        arrays.array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=3),
    ),
    SCALAR_SCHEMAS,
    st.lists(keywords("array", minItems=SMALL), min_size=1, max_size=3),
)
def test_an_array_is_judged_as_its_nested_lists_are(value, schema, levels):
    for level in levels:
        schema = {**level, "items": schema}
    assert mismatch(value, schema, "x") == mismatch(value.tolist(), schema, "x")


def test_plain_values_are_checked_without_numpy():
    script = (
        "import sys; from metewand_worker.values.fields import mismatch;"
        "print(mismatch([{1}], {'items': {'type': 'array'}}, 'x'), 'numpy' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "x[0] is of type set, not an array False\n"
