"""Times, sizes, numbers, ratios and names as people read them."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

UNKNOWN = "–"

_TIME_UNITS = (("h", 3600e9), ("min", 60e9), ("s", 1e9), ("ms", 1e6), ("µs", 1e3), ("ns", 1.0))
_SIZE_UNITS = (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))

# Control codes but tab and newline, the marks that reorder or break lines, and lone surrogates.
_UNPRINTABLE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Returns the text with its control codes spelled out, as in a Python string."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _three_digits(value: float) -> str:
    size = abs(_rounded(value))
    decimals = max(0, 2 - math.floor(math.log10(size))) if size else 0
    return f"{value:.{decimals}f}"


def time_unit(nanoseconds: float) -> tuple[str, float]:
    """The unit that suits a time, and its length in nanoseconds."""
    size = abs(_rounded(nanoseconds))
    return next((unit for unit in _TIME_UNITS if size >= unit[1]), _TIME_UNITS[-1])


def format_time(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return UNKNOWN
    name, length = time_unit(nanoseconds)
    return f"{_three_digits(nanoseconds / length)} {name}"


def format_size(size: float | None) -> str:
    if size is None:
        return UNKNOWN
    for name, length in _SIZE_UNITS:
        if size >= length:
            return f"{_three_digits(size / length)} {name}"
    return f"{size:.0f} B"


def format_amount(amount: float | None, unit: str | None) -> str:
    """What a benchmark measured: a time, unless it has a `unit`."""
    if unit is None or amount is None:
        return format_time(amount)
    return format_size(amount) if unit == "bytes" else f"{format_value(amount)} {unit}"


def format_range(bounds: tuple[float, float] | None, unit: str | None) -> str:
    if bounds is None:
        return UNKNOWN
    low, high = (format_amount(bound, unit) for bound in bounds)
    return f"{low.removesuffix(high[high.index(' ') :])} to {high}"


def format_value(value: Any) -> str:
    """A metric: integers in full, other numbers to four digits, the rest as written."""
    if value is None:
        return UNKNOWN
    if isinstance(value, float):
        return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    return _as_written(value)


def format_ratio(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{_ratio_digits(ratio)}×"


def format_interval(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return UNKNOWN
    return f"{_ratio_digits(interval[0])} to {_ratio_digits(interval[1])}"


def _ratio_digits(ratio: float) -> str:
    if 0.9 <= ratio < 1.1:  # near 1, the third decimal decides a verdict
        return f"{ratio:.3f}"
    return _three_digits(ratio) if 1e-4 <= ratio < 1e6 else f"{ratio:.2e}"


def format_percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    percent = 100 * share
    return f"{percent:.0f}%" if abs(percent) >= 10 else f"{percent:.2g}%"


def format_threshold(share: float) -> str:
    return f"{100 * share:g}%"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def format_failures(failures: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {code}" for code, count in failures.items())


def label(name: str, parameters: Mapping[str, Any]) -> str:
    """A configuration's name, such as `merge(cutoff=8)`. Parameters are never rounded."""
    settings = ", ".join(f"{key}={_as_written(parameters[key])}" for key in sorted(parameters))
    return f"{name}({settings})" if settings else name


def _as_written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
