"""Durations, sizes and percentages as people write them: `500 ms`, `1.5h`, `8 GiB`, `5%`."""

import re
from fractions import Fraction

_QUANTITY = re.compile(r"\s*([0-9]{1,18}(?:\.[0-9]{1,18})?|\.[0-9]{1,18})\s*(%|[^\W\d]*)\s*")

_SECONDS = {
    unit: Fraction(seconds)
    for units, seconds in [
        ("ns", "1e-9"),
        ("us µs μs", "1e-6"),
        ("ms", "1e-3"),
        ("s sec secs second seconds", "1"),
        ("m min mins minute minutes", "60"),
        ("h hr hrs hour hours", "3600"),
        ("d day days", "86400"),
        ("w week weeks", "604800"),
    ]
    for unit in units.split()
}

_BYTES = {"b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in [("b", 1000), ("ib", 1024)]
}


def parse_duration(text: str) -> float:
    """The duration in seconds."""
    match = _QUANTITY.fullmatch(text)
    if match and match[2] in _SECONDS:
        return float(Fraction(match[1]) * _SECONDS[match[2]])
    if match and not match[2]:
        raise ValueError(f'"{match[1]}" has no unit. Write "{match[1]} s" or "{match[1]} min"')
    raise ValueError(
        f"{text!r} is not a duration. Write a number and one of ms, s, min, h and d, as in 30 s"
    )


def parse_size(text: str) -> int:
    """The size in bytes. A GB is 1000³ of them and a GiB 1024³, so a bare G is refused."""
    match = _QUANTITY.fullmatch(text)
    if match and match[2].lower() in _BYTES:
        return round(Fraction(match[1]) * _BYTES[match[2].lower()])
    if match and not match[2]:
        raise ValueError(f'"{match[1]}" has no unit. Write "{match[1]} MiB" or "{match[1]} B"')
    raise ValueError(
        f"{text!r} is not a size. Write a number and one of B, kB, MB, GB, TB, KiB, MiB, GiB "
        "and TiB, as in 8 GiB"
    )


def parse_percent(text: str) -> float:
    """Reads `5%` as 0.05. A bare number is refused, since 0.5 and 1.05 can each mean two things."""
    match = _QUANTITY.fullmatch(text)
    if match and match[2] == "%":
        return float(Fraction(match[1]) / 100)
    raise ValueError(f"{text!r} is not a percentage. Write a number and a percent sign, as in 5%")
