"""NumPy's and SciPy's part of the value codec, imported only when a value needs it."""

import sys
from math import prod
from typing import Any

import numpy

from metewand_worker.values.format import (
    ARRAY,
    ARRAY_SCALAR,
    MAX_BYTES,
    SPARSE,
    NotPlain,
    too_large,
)

_SPARSE_CLASSES = frozenset(
    f"{layout}_{kind}"
    for layout in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for kind in ("array", "matrix")
)


def take_apart(value: Any) -> tuple[int, list[Any], bytes | memoryview | None]:
    """Returns the extension type, a description made of values, and the raw data if any."""
    if type(value) is numpy.ndarray:
        dtype = _describe_whole(value.dtype)
        if value.nbytes > MAX_BYTES:
            raise too_large()
        if not value.flags.forc:
            value = value.copy("K")  # a slice of a Fortran array stays in Fortran order
        order = "F" if value.flags.fnc else "C"
        return ARRAY, [dtype, list(value.shape), order], _raw(value, order)
    if _is_scalar(value):
        data = value.tobytes()[: value.dtype.itemsize]  # an empty string gives one character
        return ARRAY_SCALAR, [_describe_whole(value.dtype)], data
    if _is_sparse(value):
        return SPARSE, [type(value).__name__, list(value.shape), _sparse_parts(value)], None
    raise NotPlain


def build_array(data: memoryview, description: Any, shape: list[int], order: Any) -> Any:
    dtype = _build_dtype(description)
    if dtype.hasobject or prod(shape) * dtype.itemsize != len(data):
        raise ValueError(f"{len(data)} bytes don't make an array of {dtype} with shape {shape}")
    array = numpy.ndarray(shape, dtype, order=order)  # NumPy's own memory: aligned and writable
    if data:
        _raw(array, order)[:] = data
    return array


def build_scalar(data: memoryview, description: Any) -> Any:
    array = build_array(data, description, [], "C")
    # Indexing would strip a string's trailing NULs.
    if array.dtype.kind == "S":
        return numpy.bytes_(bytes(data))
    if array.dtype.kind == "U":
        return numpy.str_(str(data, f"utf-32-{sys.byteorder[0]}e", "surrogatepass"))
    return array[()]


def build_sparse(name: str, shape: list[int], parts: dict[str, Any]) -> Any:
    from scipy import sparse

    if name not in _SPARSE_CLASSES:
        raise ValueError(f"{name!r} is not a sparse class")
    layout, kind = name.split("_")
    build, data = getattr(sparse, name), parts["data"]
    if layout == "dia":
        matrix = build((data, parts["offsets"]), shape=tuple(shape))
    elif "indptr" in parts:
        matrix = build((data, parts["indices"], parts["indptr"]), shape=tuple(shape))
    else:
        matrix = getattr(sparse, f"coo_{kind}")((data, parts["coords"]), shape=tuple(shape))
        if layout != "coo":
            return matrix.asformat(layout)
    # Constructors narrow the index type, which would change what is measured.
    for attribute, part in parts.items():
        setattr(matrix, attribute, part)
    return matrix


def to_builtins(value: Any) -> Any:
    """Puts lists, dicts and numbers in place of NumPy's and SciPy's types, one level deep."""
    if _is_sparse(value):
        entries = value.tocoo()
        return {"shape": value.shape, "coords": _coordinates(entries), "data": entries.data}
    array = numpy.asarray(value)
    if array.dtype.names is not None:
        return list(array) if array.ndim else {name: array[name] for name in array.dtype.names}
    if array.dtype.kind in "mM":
        return [*array] if array.ndim else str(array[()])
    # tolist() leaves long doubles as they are.
    narrower = {"g": float, "G": complex}.get(array.dtype.char)
    return (array.astype(narrower) if narrower else array).tolist()


def _is_scalar(value: Any) -> bool:
    return isinstance(value, numpy.generic) and type(value) is value.dtype.type


def _is_sparse(value: Any) -> bool:
    name = type(value).__name__
    known = getattr(sys.modules.get("scipy.sparse"), name, None)
    return name in _SPARSE_CLASSES and known is type(value)


def _sparse_parts(matrix: Any) -> dict[str, Any]:
    if matrix.format == "dia":
        return {"data": matrix.data, "offsets": matrix.offsets}
    if matrix.format in ("csr", "csc", "bsr"):
        return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    entries = matrix.tocoo()
    return {
        "data": entries.data,
        "coords": _coordinates(entries),
        "has_canonical_format": bool(entries.has_canonical_format),
    }


def _coordinates(entries: Any) -> tuple[Any, ...]:
    return tuple(entries.coords) if entries.ndim != 2 else (entries.row, entries.col)


def _raw(array: Any, order: str) -> memoryview:
    """Views the memory of a contiguous array as bytes."""
    return memoryview(array.ravel(order).view(numpy.uint8) if array.nbytes else b"")


def _describe_whole(dtype: Any) -> Any:
    if not dtype.hasobject:
        description = _describe(dtype)
        try:
            if _build_dtype(description) == dtype:
                return description
        except TypeError:
            pass  # a dtype that another library defines
    raise NotPlain


def _describe(dtype: Any) -> Any:
    if dtype.subdtype is not None:
        return [_describe(dtype.base), list(dtype.shape)]
    if dtype.names is None:
        # "<i8" would turn a long long into a long, which is another scalar type.
        return dtype.str[0] + dtype.char if dtype.char in "qQ" else dtype.str
    fields = [dtype.fields[name] for name in dtype.names]
    return {
        "names": list(dtype.names),
        "formats": [_describe(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "titles": [field[2] if len(field) > 2 else None for field in fields],
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }


def _build_dtype(description: Any) -> Any:
    if isinstance(description, list):
        return numpy.dtype((_build_dtype(description[0]), tuple(description[1])))
    if isinstance(description, dict):
        description = description | {"formats": [*map(_build_dtype, description["formats"])]}
    return numpy.dtype(description)
