"""How the memory that one side adds compares with the other's.

It is judged by medians, since it hardly varies from one process to the next.
"""

import math
from typing import NamedTuple

from metewand_daemon.analysis.design import MIN_BLOCKS
from metewand_daemon.analysis.evidence import pair_up
from metewand_daemon.analysis.findings import Comparison
from metewand_daemon.analysis.series import Series
from metewand_daemon.analysis.summary import median_memory
from metewand_daemon.analysis.units import format_ratio, format_size

FLOOR_BYTES = 1 << 20  # a smaller difference counts as none
_NOTABLE_RATIO = 1.1
_RESOLUTION_BYTES = 256 << 10  # less counts as this much in a ratio: it is the allocator's noise


class Memory(NamedTuple):
    """The fields of a comparison that are about memory."""

    memory_bytes: int
    baseline_memory_bytes: int
    memory_ratio: float
    memory_interval: tuple[float, float] | None

    @property
    def is_notable(self) -> bool:
        is_far = not 1 / _NOTABLE_RATIO <= self.memory_ratio <= _NOTABLE_RATIO
        return is_far and abs(self.memory_bytes - self.baseline_memory_bytes) > FLOOR_BYTES

    def exceeds(self, threshold: float) -> bool | None:
        """Say whether it grew by more than the threshold and the floor, or None if in doubt."""
        if self.memory_interval is None:
            return None
        low, high = self.memory_interval
        if self.memory_bytes - self.baseline_memory_bytes <= FLOOR_BYTES or high <= 1 + threshold:
            return False
        return low > 1 + threshold or None

    def describe(self) -> str:
        before, after = format_size(self.baseline_memory_bytes), format_size(self.memory_bytes)
        return f"{before} → {after} ({format_ratio(self.memory_ratio)})"


def compare_memory(subject: Series, baseline: Series) -> Memory | None:
    own, other = median_memory(subject.samples), median_memory(baseline.samples)
    if own is None or other is None:
        return None
    ratios = sorted(
        _ratio(a.memory_bytes, b.memory_bytes)
        for a, b in pair_up(subject, baseline)
        if a.memory_bytes is not None and b.memory_bytes is not None
    )
    # The sign test's interval. With five blocks it is their range, and misses once in 16 times.
    outside = max(0, math.floor((len(ratios) - 1) / 2 - math.sqrt(len(ratios))))
    interval = (ratios[outside], ratios[-1 - outside]) if len(ratios) >= MIN_BLOCKS else None
    return Memory(own, other, _ratio(own, other), interval)


def memory_of(one: Comparison) -> Memory | None:
    fields = (getattr(one, name) for name in Memory._fields)
    return None if one.memory_ratio is None else Memory(*fields)


def _ratio(own: int, other: int) -> float:
    return max(own, _RESOLUTION_BYTES) / max(other, _RESOLUTION_BYTES)
