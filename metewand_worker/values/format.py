"""The limits and extension types of the value format, and the errors for what it can't hold."""

from typing import NamedTuple

MAX_BYTES = 4 << 30
MAX_DEPTH = 200

# Extension type codes.
TUPLE, BIG_INTEGER, SURROGATE_TEXT, ARRAY, ARRAY_SCALAR, SPARSE, PICKLE = range(1, 8)

DIRECTORY_MARK = "\0dataset_dir\0"  # stands for that path in a dataset. No path has a NUL.

Parts = list[bytes | memoryview]


class Pickled(NamedTuple):
    """A pickle that has not been loaded."""

    stream: memoryview
    text: str  # the value's repr, or only its type
    python: str | None  # the version that its code is for, if it holds any


class UnsupportedValue(TypeError):
    """The value can't be sent to another process. The message says why."""


class NotPlain(Exception):
    """Some part of the value has no form in MessagePack, so the whole needs a pickle."""


def too_large() -> UnsupportedValue:
    return UnsupportedValue(
        f"The value is past the limit of {MAX_BYTES >> 30} GiB. Write it to a file (for a dataset, "
        "in context.dataset_dir)."
    )
