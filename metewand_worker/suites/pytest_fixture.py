"""The `benchmark` fixture, as tests for pytest-benchmark and pytest-codspeed use it."""

import inspect
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import pytest

from metewand_worker.suites.timer import Timer, gc_paused

Function = Callable[..., Any]


class BenchmarkFixture:
    """Times one function of a test. Without a timer, it only calls it."""

    enabled, disabled, skipped = True, False, False

    def __init__(self, item: Any, options: Mapping[str, Any], timer: Timer | None) -> None:
        callspec = getattr(item, "callspec", None)
        self.name, self.fullname = item.name, item.nodeid
        self.param, self.params = callspec and callspec.id, callspec and callspec.params
        self.group = options.get("group")
        self.extra_info: dict[str, Any] = {}
        self.left_rounds_out = False
        self._clock = options.get("timer", time.perf_counter)
        self._disables_gc = options.get("disable_gc", item.config.option.benchmark_disable_gc)
        self._timer = timer
        self._is_used = False
        self._result: Any = None

    @property
    def stats(self) -> "Stats | None":
        return Stats(self._timer.seconds if self._timer else [1.0]) if self._is_used else None

    def __call__(self, target: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Calls `target` as often as the measurement needs, and returns the last result."""
        self._use(target)
        time_calls = partial(self._time_calls, target, args, kwargs)
        if self._timer:
            self._timer.time(time_calls)
            if self._timer.wants_weighing:
                self._result = None
                self._timer.weigh(partial(time_calls, 1))
        else:
            time_calls(1)
        return self._result

    def pedantic(
        self,
        target: Function,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Function | None = None,
        teardown: Function | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """Makes no more calls than the test asks for, since it may have prepared for no more."""
        self._use(target)
        if rounds < 1 or iterations < 1 or warmup_rounds < 0:
            raise ValueError("pedantic() needs at least one of `rounds` and of `iterations`.")
        if setup and iterations > 1:
            raise ValueError("pedantic() takes `setup` only with one iteration.")
        left = warmup_rounds + rounds
        if timer := self._timer:
            setup, teardown = setup and timer.chore()(setup), teardown and timer.chore()(teardown)

        def time_rounds(count: int, weigh: Function | None = None) -> float:
            nonlocal left
            left, seconds = left - count, 0.0
            for _ in range(count):
                if (made := setup and setup()) and (args or kwargs):
                    raise TypeError("`setup` returns the arguments, so pedantic() can't take any.")
                positional, named = made or (args, kwargs or {})
                if weigh:
                    weigh(partial(self._time_calls, target, positional, named, iterations))
                else:
                    seconds += self._time_calls(target, positional, named, iterations)
                if teardown:
                    teardown(*positional, **named)
            return seconds

        time_rounds(warmup_rounds)
        timer.time(time_rounds, iterations, rounds) if timer else time_rounds(rounds)
        if timer and timer.wants_weighing:
            time_rounds(1, timer.weigh)
        self.left_rounds_out = left > 0
        return self._result

    def _use(self, target: Function) -> None:
        if self._is_used:
            raise RuntimeError("A test can use the benchmark fixture only once.")
        self._is_used = True
        if inspect.iscoroutinefunction(target):
            pytest.skip("benchmark() doesn't await, so it would time none of a coroutine's work")

    def _time_calls(
        self, target: Function, args: Sequence[Any], kwargs: Mapping[str, Any], count: int
    ) -> float:
        clock, calls, self._result = self._clock, repeat(None, count - 1), None
        with gc_paused(self._disables_gc):
            started = clock()
            for _ in calls:
                target(*args, **kwargs)
            result = target(*args, **kwargs)
            seconds: float = clock() - started
        self._result = result
        return seconds


class Stats:
    """The figures that a test may read afterwards, as `stats["mean"]` or `stats.stats.mean`."""

    def __init__(self, seconds: list[float]) -> None:
        self.stats, self.data, self.rounds = self, seconds, len(seconds)
        self.min, self.max, self.total = min(seconds), max(seconds), sum(seconds)
        self.mean, self.median = statistics.fmean(seconds), statistics.median(seconds)
        self.stddev = statistics.pstdev(seconds)
        self.ops = 1 / self.mean if self.mean else 0.0

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name, default)
