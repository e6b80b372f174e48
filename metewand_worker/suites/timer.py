"""Times one attempt at a suite's benchmark, whichever tool it was written for."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from msgspec import json
from msgspec.structs import replace

from metewand_worker.clocks import Clock
from metewand_worker.link.connection import Link
from metewand_worker.link.messages import Measure, Measured
from metewand_worker.link.shared_status import Phase, SharedStatus
from metewand_worker.measuring.failures import OrderFailed
from metewand_worker.measuring.memory import weigh
from metewand_worker.measuring.profiling import turns_for
from metewand_worker.measuring.resource_usage import ResourceUsage
from metewand_worker.measuring.stopwatch import Span, Stopwatch
from metewand_worker.outcomes import Timing
from metewand_worker.tasks.frames import Frame

# Makes so many calls in the loop of the benchmark's own tool, and returns their seconds.
TimeCalls = Callable[[int], float]

_REPEATED_SET_UP_NS = 200_000_000  # for each attempt, as a suite's own tool repeats little of it
_ON_THE_CLOCK = 0.9  # the share of a turn, below which its CPU time is not only that of the calls


class Timer:
    """Makes a benchmark's first call and then takes its turns, or else holds its value."""

    def __init__(self, link: Link, status: SharedStatus, order: Measure) -> None:
        gc.collect()  # so that the last benchmark's garbage isn't collected on this one's clock
        self.status = status
        self.usage = ResourceUsage([])
        self.pauses_gc = False  # for whole turns, or a collection would count in their CPU time
        self.extra_info: dict[str, Any] = {}
        self.seconds: list[float] = []  # of a call, in each turn
        self._turns = turns_for(order, link, status, self.usage)
        self._turns.most_chores_ns = _REPEATED_SET_UP_NS
        self._stopwatch = Stopwatch(Frame(None, 0, []), self.usage, False, is_execute=True)
        self._weighs = order.weighs
        self._result: Timing | None = None  # once it is final
        self._first_ns: int | None = None
        self._inner_loops = 1
        self._chores: Span | None = None  # of the turn under way, if the benchmark has any
        self._unexplained_calls = 0  # those of turns that spent time off the clock, but no chores
        self._set_up_ns = 0
        self._left_at = Clock.wall_ns()

    def time(self, time_calls: TimeCalls, inner_loops: int = 1, most: int = sys.maxsize) -> None:
        """Has calls made until the turns are over, or `most` of them. Each does `inner_loops`."""
        self._set_up_ns += Clock.wall_ns() - self._left_at
        self._inner_loops = inner_loops
        if self._first_ns is None:
            self.status.begin_work(Phase.EXECUTE)
            self._first_ns = self._make_calls(time_calls, 1).wall_ns
            self._unexplained_calls = 0
            most -= 1
        self._turns.take(lambda count: self._make_calls(time_calls, count), most)
        self._left_at = Clock.wall_ns()

    @contextmanager
    def chore(self) -> Iterator[None]:
        """Keeps a set-up between calls out of their CPU time, their noise and their profile."""
        wall, cpu = Clock.wall_ns(), Clock.cpu_ns()
        paused = nullcontext() if self._first_ns is None else self.status.paused()  # it may hang
        with paused, self.usage.sleeps_ignored():
            yield
        took = Span(Clock.wall_ns() - wall, Clock.cpu_ns() - cpu)
        self._chores = took.plus(self._chores or Span())

    @property
    def wants_more(self) -> bool:
        """Whether the calls ran out, and it is worth setting the benchmark up again for more."""
        is_cheap = self._set_up_ns < _REPEATED_SET_UP_NS
        has_run_out = self._first_ns is not None and not self._turns.are_over
        return has_run_out and (is_cheap or not self._turns.calls)

    @property
    def wants_weighing(self) -> bool:
        return self._weighs and self._turns.are_over

    def weigh(self, call: Callable[[], object]) -> None:
        """Makes one more call for the memory that it adds, if that is wanted. Set it up before."""
        if self.wants_weighing:
            self._result = replace(self._timing(), memory_bytes=weigh(call, []))

    def record(self, value: float, unit: str) -> None:
        """Takes the result of a benchmark that measures something other than its own time."""
        self._result = Timing(value=value, unit=unit)

    def report(self) -> Measured:
        timing, noise = self._result or self._timing(), self._turns.noise or self.usage.noise()
        metrics = self._turns.profile(self._inner_loops) or json.encode(_plain(self.extra_info))
        return Measured(timing, noise, b"", metrics=metrics)

    def _make_calls(self, time_calls: TimeCalls, count: int) -> Span:
        self._chores = None
        with gc_paused(self.pauses_gc):
            seconds, whole = self._stopwatch.time_more_calls(time_calls, [(count,)])
        if not isinstance(seconds, int | float) or not 0 <= seconds < float("inf"):
            raise OrderFailed("invalid_result", f"The benchmark gave {seconds!r} as its time.")
        self.seconds.append(seconds / count / self._inner_loops)
        chores = self._chores or Span()
        span = Span(round(seconds * 1e9), whole.cpu_ns - chores.cpu_ns)
        if span.wall_ns >= _ON_THE_CLOCK * (whole.wall_ns - chores.wall_ns):
            return span
        self._unexplained_calls += 0 if self._chores else count
        return Span(span.wall_ns, min(span))  # less our own steps

    def _timing(self) -> Timing:
        if self._first_ns is None or not self._turns.calls:
            raise OrderFailed("skipped", "it timed nothing")
        span, loops = self._turns.span, self._turns.calls * self._inner_loops
        # Work off the clock shows in most turns, and a wait for a CPU there only in a few.
        has_cpu_time = 2 * self._unexplained_calls <= self._turns.calls
        return Timing(
            timed_wall_time_ns=span.wall_ns / loops or None,
            implementation_time_ns=span.wall_ns / loops or None,
            cpu_time_ns=span.cpu_ns / loops if has_cpu_time else None,
            peak_rss_bytes=self.usage.peak_rss_bytes(),
            loops=loops + 1,
            first_call_ns=self._first_ns // self._inner_loops,
            left_thread_working=self._stopwatch.left_thread_working,
        )


@contextmanager
def gc_paused(is_wanted: bool) -> Iterator[None]:
    if pauses := is_wanted and gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if pauses:
            gc.enable()


def _plain(value: Any) -> Any:
    """Returns a value as JSON holds it, with the text of whatever JSON has no form for."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, float):  # numpy's too
        return float(value)
    return value if type(value) in (str, int, bool, type(None)) else str(value)
