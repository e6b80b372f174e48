"""Takes an attempt's turns under a profiler, without waiting for the other sides."""

import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Callable

from msgspec import json

from metewand_worker.clocks import Clock
from metewand_worker.link.connection import Link
from metewand_worker.link.shared_status import Phase, SharedStatus
from metewand_worker.measuring.profiling import stacks
from metewand_worker.measuring.profiling.counter import counting_calls
from metewand_worker.measuring.profiling.profile import SAMPLED_SECONDS, Function, Profile
from metewand_worker.measuring.profiling.sampler import Sampler, Stack, StackFrame, dispersion
from metewand_worker.measuring.resource_usage import ResourceUsage
from metewand_worker.measuring.stopwatch import Span
from metewand_worker.measuring.turns import Turns

_TURN_NS = 50_000_000
_MAX_GROWTH = 100
_MOST_NS = 5e9 * SAMPLED_SECONDS  # with the work off the clock

MakeCalls = Callable[[int], Span]


class ProfiledTurns(Turns):
    """Samples every turn but the second, in which it counts calls."""

    def __init__(
        self, program: str, link: Link, status: SharedStatus, usage: ResourceUsage
    ) -> None:
        super().__init__(link.exchange, status, usage)
        self._program = program
        self._sampler: Sampler | None = None
        self._counts = Counter[StackFrame]()
        self._counted_calls = self._spent_ns = 0

    def take(self, make_calls: MakeCalls, most: int = sys.maxsize) -> None:
        with self._status.paused():
            self._sampler = self._sampler or Sampler(self._program)
        while most and not self.are_over:
            fitting = round(_TURN_NS * self.calls / max(self._spent_ns, 1))
            count = max(1, min(fitting, _MAX_GROWTH * self.calls, most))
            most -= count
            self._status.begin_work(Phase.EXECUTE)
            if self.calls and not self._counted_calls:
                with self._status.paused(), counting_calls(self._counts):
                    make_calls(count)
                self._counted_calls = count
            else:
                self._sample_calls(make_calls, count)
            has_enough = self.span.wall_ns >= 1e9 * SAMPLED_SECONDS or self._spent_ns >= _MOST_NS
            self.are_over = has_enough and self._counted_calls > 0
        self._status.begin_work(Phase.EXECUTE)

    def _sample_calls(self, make_calls: MakeCalls, count: int) -> None:
        began = Clock.wall_ns()
        self.span = self.span.plus(make_calls(count))
        self.calls += count
        self._spent_ns += Clock.wall_ns() - began

    def profile(self, inner_loops: int = 1) -> bytes:
        """Ends the sampling, and returns the attempt's metrics."""
        self._status.enter(Phase.SET_UP)
        places: defaultdict[Function, int] = defaultdict(lambda: len(places))
        samples: defaultdict[tuple[int, ...], float] = defaultdict(float)
        for stack, count in self._timed_stacks().items():
            without_recursion = itertools.groupby(map(stacks.function_of, stack))
            samples[tuple(places[function] for function, _ in without_recursion)] += count
        counts = Counter[int]()
        for frame, count in self._counts.items():
            counts[places[stacks.function_of(frame)]] += count
        loops = self._counted_calls * inner_loops
        calls = [counts[it] / loops if it in counts else None for it in places.values()]
        found = Profile([*places], calls, [([*path], n) for path, n in samples.items()])
        return json.encode({"profile": found})

    def _timed_stacks(self) -> dict[Stack, float]:
        own, others = list[Stack](), Counter[Stack]()
        marker = self._sample_calls.__qualname__
        for stack in self._sampler.stop() if self._sampler else ():
            harness = [frame.name for frame in stack if stacks.is_harness(frame.file)]
            if not harness:
                others[stack] += 1
            elif marker in harness and (part := stacks.timed_part(stack)) is not None:
                own.append(part)
        worth = 1 / dispersion(own, self.calls)
        return stacks.with_threads({it: n * worth for it, n in Counter(own).items()}, others)
