"""A process's first call beside its later ones, which compiling or caching can set far apart."""

from collections.abc import Sequence
from statistics import median

from metewand_daemon.analysis.design import MIN_TIMED_REGION_NS
from metewand_daemon.protocol.records import Attempt

WIDE_FACTOR = 2
CACHED_FACTOR = 1000  # compiling or importing seldom gains so much on a rival; a cached result does

Interval = tuple[float, float]


def first_call_of(attempt: Attempt) -> float | None:
    """Return the attempt's timed wall time had it been one call: its first, or its warm-ups'.

    None if the timed call was itself the first.
    """
    timing, warmups = attempt.timing, attempt.context.worker_reuse.warmups
    call_ns = warmups[0].first_call_ns if warmups else timing.first_call_ns
    if call_ns and timing.timed_wall_time_ns and timing.implementation_time_ns:
        return call_ns + timing.timed_wall_time_ns - timing.implementation_time_ns
    return warmups[0].timed_wall_time_ns if warmups else None


class CallTimes:
    """The wall times of one candidate's first call in each process, and of its later calls."""

    def __init__(self) -> None:
        self.has_warmups = False
        self._first: dict[str | None, float] = {}  # by process
        self._in_new_process: list[float] = []
        self._later: list[float] = []

    def add(self, attempt: Attempt, is_new_process: bool, execute_only: bool) -> None:
        wall, executing = attempt.timing.timed_wall_time_ns, attempt.timing.implementation_time_ns
        if not wall:
            return
        left_out = wall - executing if execute_only and executing else 0
        reuse, first = attempt.context.worker_reuse, first_call_of(attempt)
        self.has_warmups |= bool(reuse.warmups)
        if first or reuse.process in self._first:
            self._later.append(wall - left_out)
        self._first.setdefault(reuse.process, max(1, (first or wall) - left_out))
        if is_new_process:
            self._in_new_process.append(self._first[reuse.process])

    @property
    def first(self) -> list[float]:
        """List the first calls, if possible only of processes that no other candidate warmed."""
        return self._in_new_process or [*self._first.values()]

    @property
    def later(self) -> list[float]:
        """List the later calls, or the first ones if no process made a second."""
        return self._later or self.first

    def wide_apart(self) -> tuple[float, float] | None:
        """Return the median first call and the median later call, if they differ widely."""
        if not self.first:
            return None
        low, high = ratio_range(self.first, self.later)
        first, later = median(self.first), median(self.later)
        is_wide = low > WIDE_FACTOR or high < 1 / WIDE_FACTOR
        return (first, later) if is_wide and abs(first - later) > MIN_TIMED_REGION_NS else None

    def seems_cached(self, rival: "CallTimes") -> bool:
        """Say whether later calls take next to nothing, beside both the first and a rival's."""
        times = self.wide_apart()
        return bool(times and min(times[0], median(rival.later)) > CACHED_FACTOR * times[1])


def ratio_range(times: Sequence[float], others: Sequence[float]) -> Interval:
    """Return the least and the greatest ratio between the middle halves of two sets of times."""
    (low, high), (other_low, other_high) = _middle_half(times), _middle_half(others)
    return low / other_high, high / other_low


def _middle_half(times: Sequence[float]) -> Interval:
    ordered, outside = sorted(times), (len(times) - 1) // 4
    return ordered[outside], ordered[-1 - outside]
