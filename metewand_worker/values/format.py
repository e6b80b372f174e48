"""The limits and extension types of the value format, and the errors for what it can't hold."""

from typing import Any

MAX_BYTES = 4 << 30
MAX_DEPTH = 200

# Extension type codes.
TUPLE, BIG_INTEGER, SURROGATE_TEXT, ARRAY, ARRAY_SCALAR, SPARSE = range(1, 7)

_WAY_OUT = (
    "Values are None, bool, int, float, bytes or str; a list, tuple or dict of values; a NumPy "
    "array or scalar; or a SciPy sparse array, but no subclass of these. Convert it, or write it "
    "to a file (for a dataset, in context.dataset_dir)."
)


class UnsupportedValue(TypeError):
    """The value can't be sent to another process. The message says which part, and why."""


class Unencodable(Exception):
    """Why a part can't be encoded. It collects the keys that lead there as it unwinds."""

    def __init__(self, problem: str, way_out: str = _WAY_OUT) -> None:
        self.problem = problem
        self.way_out = way_out
        self.steps: list[str] = []

    def at(self, place: str) -> UnsupportedValue:
        steps = self.steps[::-1]
        if len(steps) > 12:
            steps[8:-3] = ["..."]
        return UnsupportedValue(f"{place}{''.join(steps)} {self.problem}. {self.way_out}")


def unsupported_type(value: Any) -> Unencodable:
    kind = type(value)
    module = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    return Unencodable(f"is of type {module}{kind.__qualname__}, which can't be sent")


def too_large() -> Unencodable:
    return Unencodable(
        f"takes the value past the limit of {MAX_BYTES >> 30} GiB",
        "Write it to a file (for a dataset, in context.dataset_dir).",
    )
