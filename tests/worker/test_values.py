import collections
import enum
import json
import tracemalloc

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st
from scipy import sparse

from metewand_worker import values
from metewand_worker.values import UnsupportedValue, decode, encode, to_jsonable

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(-(2**200), 2**200)
    | st.floats()
    | st.binary()
    | st.text(st.characters() | st.characters(categories=["Cs"]))
)
keys = scalars | st.tuples(scalars, scalars)
nested = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
)


def copied(value):
    return decode(encode(value))


def nest(depth, wrap):
    value = 1
    for _ in range(depth):
        value = wrap([value])
    return value


@seeded
@given(nested)
def test_a_value_arrives_as_it_left_and_has_a_strict_json_form(value):
    assert repr(copied(value)) == repr(value)
    json.dumps(to_jsonable(value), allow_nan=False, ensure_ascii=False).encode()


def test_plain_values_are_plain_messagepack():
    assert encode({"a": [1, None, b"x"]}) == b"\x81\xa1a\x93\x01\xc0\xc4\x01x"
    assert encode((1, 2)) == b"\xc7\x03\x01\x92\x01\x02"


@pytest.mark.parametrize("odd", [(1,), 2**64, -(2**63) - 1, "\udc80", np.int8(1)])
def test_one_odd_item_in_a_long_container_survives(odd):
    for value in ([*range(70_000), odd], {**dict.fromkeys(range(20), "x"), "odd": odd}):
        assert repr(copied(value)) == repr(value)


@seeded
@given(
    numpy_st.arrays(
        numpy_st.nested_dtypes(max_leaves=4).filter(lambda dtype: dtype.subdtype is None),
        numpy_st.array_shapes(min_dims=0, min_side=0, max_side=3),
    ),
    st.sampled_from("CF"),
)
def test_an_array_keeps_its_dtype_shape_and_order_and_is_writable(array, order):
    array = array.copy(order)
    array.flags.writeable = False
    copy = copied(["misaligns", array])[1]
    assert (copy.dtype, copy.shape) == (array.dtype, array.shape)
    assert (copy.flags.c_contiguous, copy.flags.f_contiguous) == (
        array.flags.c_contiguous,
        array.flags.f_contiguous,
    )
    assert copy.tobytes("A") == array.tobytes("A")
    assert copy.flags.writeable and copy.flags.aligned and copy.flags.owndata


def test_padding_titles_and_alignment_of_a_record_are_kept():
    dtype = np.dtype([(("title", "a"), "u1"), ("b", ">f8", (2,))], align=True)
    copy = copied(np.ones(2, dtype))
    assert copy.dtype == dtype and copy.dtype.isalignedstruct
    assert copy["title"].tolist() == [1, 1]


def test_a_view_arrives_as_its_elements_in_the_nearest_order():
    grid = np.arange(24).reshape(4, 6)
    for view in (grid[::2, ::-1], grid.T[::2], np.broadcast_to(grid[0], (3, 6))):
        assert np.array_equal(copied(view), view)
    assert copied(grid.T[::2]).flags.f_contiguous


@pytest.mark.parametrize(
    "scalar",
    [
        *(kind(1) for kind in (np.bool_, np.longlong, np.float16, np.float64, np.clongdouble)),
        *(np.str_(""), np.str_("é\0"), np.bytes_(b""), np.bytes_(b"a\0"), np.void(b"ab")),
        *(np.datetime64("2024-02-29"), np.timedelta64(3, "ms"), np.ones(1, "i4,f4")[0]),
    ],
    ids=repr,
)
def test_a_numpy_scalar_keeps_its_type(scalar):
    copy = copied(scalar)
    assert (type(copy), copy.dtype, copy) == (type(scalar), scalar.dtype, scalar)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_a_sparse_value_keeps_its_class(layout, kind):
    for dense in (np.array([[0, 2, 0], [3, 0, 0]], np.float32), np.zeros((2, 2), int)):
        matrix = getattr(sparse, f"{layout}_{kind}")(dense)
        copy = copied(matrix)
        assert (type(copy), copy.dtype) == (type(matrix), dense.dtype)
        assert np.array_equal(copy.toarray(), dense)


def test_sparse_storage_is_not_tidied():
    matrix = sparse.csr_matrix(([1.0, 0.0, 2.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    copy = copied(matrix)
    assert (copy.indices.tolist(), copy.indices.dtype) == ([1, 0, 1], np.int64)
    assert copied(sparse.coo_array(np.array([0, 5]))).toarray().tolist() == [0, 5]


@pytest.mark.parametrize(
    "odd",
    [
        {1},
        bytearray(b"a"),
        1j,
        collections.OrderedDict(a=1),
        collections.namedtuple("Point", "x")(1),
        enum.IntEnum("Colour", "RED").RED,
        msgspec.msgpack.Ext(1, b""),
        np.ma.array([1]),
        np.array([None]),
        np.zeros(1, [("a", "O")]),
        np.array(["a"], "T"),
    ],
    ids=lambda odd: type(odd).__name__,
)
def test_anything_else_is_pickled_whole_and_previewed_by_its_repr(odd):
    value = {"a": [0, 1, odd]}
    data = b"".join(values.encode_in_parts(value, is_shown=True))
    copy = decode(data)
    assert copy == value and type(copy["a"][2]) is type(odd)
    assert msgspec.msgpack.decode(data).code == 7
    assert values.preview(data).text == repr(value)


def test_a_pickle_keeps_cycles_and_shared_parts_and_a_plain_value_copies_them():
    shared = [()]
    first, second = copied([shared, shared])
    assert first == second == shared and first is not second
    first, second, _ = copied([shared, shared, {frozenset(): 1}])
    assert first is second
    shared += [shared, shared]
    assert (cycle := copied(shared))[1] is cycle[2] is cycle


@pytest.mark.parametrize("wrap", [list, tuple])
def test_a_deep_value_is_pickled(wrap):
    for depth in (values.MAX_DEPTH, values.MAX_DEPTH + 1):
        assert copied(nest(depth, wrap)) == nest(depth, wrap)
        assert values.is_pickled(encode(nest(depth, wrap))) == (depth > values.MAX_DEPTH)


def test_a_value_past_the_limit_is_refused_before_it_is_copied():
    megabyte = np.zeros(1 << 20, "u1")
    for value in (np.broadcast_to(0.0, (1 << 30,)), [megabyte] * 5000, [bytes(1 << 20)] * 5000):
        tracemalloc.start()
        with pytest.raises(UnsupportedValue, match="4 GiB"):
            encode(value)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20 << 20


def test_an_array_is_copied_once_each_way_however_deep_it_lies():
    array = np.zeros(8 << 20, "u1")
    tracemalloc.start()
    data = encode({"a": ([(array,)],)})
    after_encoding = tracemalloc.get_traced_memory()[1]
    decode(data)
    after_decoding = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert after_encoding < 1.1 * array.nbytes and after_decoding < 2.1 * array.nbytes


@pytest.mark.parametrize("description", [["|O", [1], "C"], ["<f8", [1 << 40], "C"]])
def test_an_array_that_its_data_does_not_make_is_refused(description):
    head = encode(description)
    extension = msgspec.msgpack.Ext(values.ARRAY, len(head).to_bytes(4) + head + bytes(8))
    with pytest.raises(ValueError, match="don't make an array"):
        decode(msgspec.msgpack.encode(extension))


@pytest.mark.parametrize(
    ("value", "nearest"),
    [
        ((np.float32(0.5), np.eye(2, dtype=int)), [0.5, [[1, 0], [0, 1]]]),
        ([float("nan"), np.float64("-inf"), b"hi"], ["NaN", "-Infinity", "aGk="]),
        ({1: 2, (1, 2): 3, None: 4}, {"1": 2, "[1,2]": 3, "null": 4}),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        (np.array(["2024-02-29"], "M8[D]"), ["2024-02-29"]),
        (np.ones(1, [("a", "g"), ("b", "D")]), [{"a": 1.0, "b": {"real": 1.0, "imag": 0.0}}]),
        (sparse.csr_array([[0, 7]]), {"shape": [1, 2], "coords": [[0], [1]], "data": [7]}),
    ],
)
def test_the_nearest_json_form(value, nearest):
    assert json.dumps(to_jsonable(value)) == json.dumps(nearest)
