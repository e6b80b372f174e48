"""The timed region. Nothing of ours stands between a reading of the clock and a plain call."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from metewand_worker import lazy
from metewand_worker.clocks import Clock
from metewand_worker.measuring.resource_usage import ResourceUsage
from metewand_worker.measuring.threads import are_working, other_threads
from metewand_worker.tasks.frames import Frame

Arguments = tuple[Any, ...]


class Span(NamedTuple):
    wall_ns: int = 0
    cpu_ns: int = 0

    def plus(self, other: "Span") -> "Span":
        return Span(self.wall_ns + other.wall_ns, self.cpu_ns + other.cpu_ns)


class Stopwatch:
    """Times the calls of one function, with the work that they return or submit unfinished."""

    def __init__(self, frame: Frame, usage: ResourceUsage, keeps_items: bool, is_execute: bool):
        self._frame = frame
        self._usage = usage
        self._keeps_items = keeps_items  # whether anything reads what an iterator gives
        self._is_execute = is_execute  # only `prepare` may leave asyncio tasks and threads working
        self.left_thread_working = False
        # What the first call showed, so that the loops needn't look:
        self._finisher: Callable[[Any], Any] | None = None
        self._is_async = self._leaves_tasks = False

    def rehearse(self) -> None:
        """Brings the timing code back into the CPU's caches, which reading /proc has just used."""
        self.time_first_call(_nothing, (None, None))

    def time_first_call(
        self, function: Callable[..., Any], arguments: Arguments
    ) -> tuple[Any, Span]:
        """Returns the call's finished output, and what it took."""
        now = Clock.wall_ns
        self._open()
        _nothing(now(), now())  # since the system calls in there have cooled the CPU's caches
        started = now()
        output = function(*arguments)
        ended = now()
        if lazy.laziness_of(output) and not lazy.needs_event_loop(output):
            self._finisher = lazy.finisher_of(output, self._keeps_items)
            output = self._finisher(output)
            ended = now()
        span = self._close(started, ended)
        if self._finisher or not lazy.needs_event_loop(output):
            return output, span
        self._is_async = True
        output, awaiting = self.time_more_calls(lambda pending: pending, [(output,)])
        return output, span.plus(awaiting)

    def time_more_calls(
        self, function: Callable[..., Any], calls: Iterable[Arguments]
    ) -> tuple[Any, Span]:
        """Returns the last call's finished output, and what all the calls took."""
        if self._is_async:
            from metewand_worker.measuring import event_loop

            return event_loop.run(self._time_awaiting(function, calls))
        now, finish = Clock.wall_ns, self._finisher
        self._open()
        started = now()
        if finish:
            for arguments in calls:
                output = finish(function(*arguments))
        else:
            for arguments in calls:
                output = function(*arguments)
        ended = now()
        return output, self._close(started, ended)

    async def _time_awaiting(
        self, function: Callable[..., Any], calls: Iterable[Arguments]
    ) -> tuple[Any, Span]:
        """Reads the clock inside the event loop, so that entering the loop costs nothing."""
        from metewand_worker.measuring.event_loop import all_tasks, wait_for_tasks

        now, earlier = Clock.wall_ns, all_tasks()
        self._open()
        started = now()
        for arguments in calls:
            output = await lazy.finish_on_loop(function(*arguments), self._keeps_items)
            if self._leaves_tasks:  # or one call's would overlap with the next one's
                await wait_for_tasks(apart_from=earlier)
        ended = now()
        if self._is_execute and await wait_for_tasks(apart_from=earlier):
            self._leaves_tasks, ended = True, now()
        return output, self._close(started, ended)

    def _open(self) -> None:
        """Notes what was there before a timed region."""
        self._background = earlier if self._are_working(earlier := other_threads()) else set()
        self._cpu_before = self._usage.others_cpu_ns(), Clock.cpu_ns()

    def _close(self, started: int, ended: int) -> Span:
        """Ends a timed region, once the children that it submitted have ended."""
        if self._frame.unfinished:
            self._frame.wait_for_the_rest()
            ended = Clock.wall_ns()
        own = Clock.cpu_ns() - self._cpu_before[1]
        if self._is_execute:
            threads = other_threads() - self._background
            self.left_thread_working |= self._are_working(threads, ended - started)
        # A process that nobody waits for takes its time with it.
        others = max(0, self._usage.others_cpu_ns() - self._cpu_before[0])
        return Span(ended - started, own + others)

    def _are_working(self, threads: set[int], after_ns: int = 0) -> bool:
        if not threads:
            return False
        with self._usage.sleeps_ignored():
            return are_working(threads, after_ns)


def _nothing(data: object, context: object) -> None:
    pass
