"""Tells whether two functions gave the same answer."""

import cmath
import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

_ROUNDING = 1e-9  # of a float, as a share


def are_equal(one: Any, other: Any) -> bool:
    """Compares as `==` does, but allows for rounding, NaN, arrays and classes without `__eq__`."""
    with suppress(Exception):  # such as an array's, whose truth is ambiguous
        if (one == other) is True:
            return True
    with suppress(Exception):  # such as the RecursionError of a cycle
        if _have_equal_parts(*map(_plain, (one, other))):
            return True
    with suppress(Exception):
        return pickle.dumps(one) == pickle.dumps(other)
    return False


def _have_equal_parts(one: Any, other: Any) -> bool:
    if isinstance(one, float | complex) or isinstance(other, float | complex):
        is_nan = cmath.isnan(one) and cmath.isnan(other)
        return is_nan or cmath.isclose(one, other, rel_tol=_ROUNDING)
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(are_equal(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(are_equal, one, other))
    if type(one) is type(other) and type(one).__eq__ is object.__eq__:  # type: ignore[comparison-overlap]
        return are_equal(one.__reduce_ex__(2)[1:], other.__reduce_ex__(2)[1:])
    return bool(one == other)


def _plain(value: Any) -> Any:
    """Gives the items of an iterator, an array or a table."""
    if isinstance(value, Iterator):
        return list(value)
    if hasattr(value, "to_dict") and hasattr(value, "shape"):
        return value.to_dict()
    value = value.toarray() if hasattr(value, "toarray") else value
    return value.tolist() if hasattr(value, "tolist") else value
