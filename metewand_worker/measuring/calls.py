"""The timed calls of one use of an implementation: `prepare`, and then `execute`, `loops` times.

The first call is timed by itself, since it may compile or fill a cache. The others follow in one
loop on the same data, if that leaves the data as it was. If not, each gets a copy of its own.
Memory is read after the first call, or from one more that is not timed.
"""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

from msgspec import msgpack

from metewand_worker import lazy
from metewand_worker.clocks import Clock
from metewand_worker.link.messages import ContextFields, Measure
from metewand_worker.link.shared_status import Phase, SharedStatus
from metewand_worker.measuring import datasets
from metewand_worker.measuring.calling import Methods, attributes_of
from metewand_worker.measuring.failures import blamed_on
from metewand_worker.measuring.memory import MemoryMeter, return_freed_memory, weigh
from metewand_worker.measuring.resource_usage import ResourceUsage
from metewand_worker.measuring.stopwatch import Arguments, Span, Stopwatch
from metewand_worker.measuring.turns import Turns
from metewand_worker.tasks.frames import Frame
from metewand_worker.values import spill

# Copies are made a few at a time: enough to share a reading of the clock, and to stay in the cache.
_BATCH_BYTES = 32 << 10
_BATCH_COPIES = 128


def call_untimed(method: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a method to its end, on the implementation's event loop if it needs one."""

    def run(coroutine: Any) -> Any:
        from metewand_worker.measuring import event_loop

        return event_loop.run(coroutine)

    return lazy.finish(method(*arguments), run)


def _prepare_on_the_clock(prepare: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `prepare` under a name that tells a profile to count it."""
    return call_untimed(prepare, *arguments)


class TimedCalls:
    """Makes the calls of one use, and holds what they took and the last one's output."""

    def __init__(self, methods: Methods, order: Measure, status: SharedStatus) -> None:
        self._methods = methods
        self._order = order
        self._status = status
        self._inputs = self._decode_inputs()
        self.count = order.loops
        self.output: Any = None
        self.preparing = self.first_call = self.other_calls = Span()
        self.copying_ns: int | None = None
        self.left_thread_working = False
        self.memory_bytes: int | None = None
        self._meter: MemoryMeter | None = None
        is_timed = methods.prepare and order.timing_scope != "execute_only"
        self._profiles_prepare = bool(order.profiler and is_timed)  # so it precedes every call

    def meter_first_call(self) -> None:
        """Has the memory that the first call adds be read, which takes no call of its own."""
        self._meter = MemoryMeter(self._order.helper_pids)

    def run(self, frame: Frame, usage: ResourceUsage, turns: Turns | None) -> None:
        """Calls `prepare` and `execute`, and tells the supervisor which is running."""
        methods, order = self._methods, self._order
        is_read = bool(methods.result or order.is_evaluated or order.result_fields is not None)
        stopwatch = self._stopwatch = Stopwatch(frame, usage, keeps_items=is_read, is_execute=True)
        stopwatch.rehearse()
        self._status.begin_work(Phase.PREPARE if methods.prepare else Phase.EXECUTE)
        if methods.prepare:
            for_prepare = Stopwatch(frame, usage, keeps_items=False, is_execute=False)
            leftovers = attributes_of(methods.instance)  # or freeing them would be on this clock
            _, self.preparing = for_prepare.time_first_call(methods.prepare, self._inputs)
            del leftovers
            if self._meter and order.timing_scope == "execute_only":
                with self._status.paused(), usage.peak_ignored():
                    return_freed_memory()
                    self.meter_first_call()
            self._status.enter(Phase.EXECUTE)
        if turns or self.count > 1:
            self._loop(stopwatch, usage, turns)
        else:
            self.output, self.first_call = stopwatch.time_first_call(
                methods.execute, self._arguments()
            )
            self._read_meter()
        self.left_thread_working = stopwatch.left_thread_working

    def weigh_if_needed(self) -> None:
        """Makes one more call on fresh inputs, with `prepare` if that is timed, for its memory."""
        if not self._order.weighs:
            return
        methods = self._methods
        counts_prepare = self._order.timing_scope != "execute_only"

        def call() -> None:
            if methods.prepare and counts_prepare:
                self._status.begin_work(Phase.PREPARE)
                call_untimed(methods.prepare, *self._inputs)
            self._status.begin_work(Phase.EXECUTE)
            self.output, _ = self._stopwatch.time_more_calls(methods.execute, [self._arguments()])
            self._status.enter(Phase.CONVERT)

        self._status.enter(Phase.SET_UP)
        self.output, self._inputs = None, ()
        if methods.reset:
            call_untimed(methods.reset)
        self._inputs = self._decode_inputs()
        if methods.prepare and not counts_prepare:
            call_untimed(methods.prepare, *self._inputs)
        self.memory_bytes = weigh(call, self._order.helper_pids)

    def _read_meter(self) -> None:
        if self._meter:
            added = self._meter.read()
            self.memory_bytes = None if self._meter.is_doubtful() else added

    def _loop(self, stopwatch: Stopwatch, usage: ResourceUsage, turns: Turns | None) -> None:
        """Makes the first call, and then the others: in turns, or else all at once."""
        methods = self._methods
        self._read_meter()  # for what `prepare` took, before its peak is forgotten
        with self._status.paused(), usage.peak_ignored():
            from metewand_worker.measuring.changes import watch

            watched = (self._inputs,) if methods.make_inputs else self._inputs
            are_the_same = watch(*watched, methods.instance if methods.prepare else None)
            del watched

        def are_unchanged() -> bool:
            nonlocal are_the_same
            with self._status.paused(), usage.peak_ignored():
                if not (unchanged := are_the_same()):
                    are_the_same = bool  # which lets go of the data, to make room for its copies
            return unchanged

        def on_the_same_inputs(count: int) -> Span:
            calls = repeat(self._arguments(), count)
            self.output, span = self._time_each(stopwatch, calls)
            return span

        def on_copies(count: int) -> Span:
            at_a_time = (turns and turns.copies) or self._most_copies()
            with usage.peak_ignored():  # the first call has shown it, and copying would add to it
                return self._time_on_copies(stopwatch, count, at_a_time)

        stopwatch.rehearse()
        self.output, self.first_call = stopwatch.time_first_call(methods.execute, self._arguments())
        self._read_meter()
        is_changed = not are_unchanged()
        make_calls = on_copies if is_changed or self._profiles_prepare else on_the_same_inputs
        if turns:
            turns.needs_copies, turns.most_copies = is_changed, self._most_copies()
            turns.take(lambda count: (on_copies if turns.copies else make_calls)(count))
            self.count, self.other_calls = 1 + turns.calls, turns.span
        else:
            self.other_calls = make_calls(self.count - 1)
        if self.copying_ns is None and not are_unchanged():  # by some later call
            self.other_calls = on_copies(self.count - 1)

    def _time_on_copies(self, stopwatch: Stopwatch, left: int, at_a_time: int) -> Span:
        """Times so many calls, each on inputs of its own."""
        began, total = Clock.wall_ns(), Span()
        while left:
            with self._status.paused():
                self.output, self._inputs, batch = None, (), []  # never two large copies at once
                batch += self._fresh_calls(min(left, at_a_time))
            self.output, span = self._time_each(stopwatch, batch)
            total = total.plus(span)
            left -= len(batch)
        self.copying_ns = (self.copying_ns or 0) + Clock.wall_ns() - began - total.wall_ns
        return total

    def _time_each(self, stopwatch: Stopwatch, calls: Iterable[Arguments]) -> tuple[Any, Span]:
        if self._methods.execute_each:
            return stopwatch.time_more_calls(self._methods.execute_each, [(calls,)])
        return stopwatch.time_more_calls(self._methods.execute, calls)

    def _most_copies(self) -> int:
        """Returns how many calls can be ready at a time. An instance is prepared for only one."""
        fitting = min(_BATCH_BYTES // spill.size_of(self._order.data), _BATCH_COPIES)
        return 1 if self._methods.prepare else fitting or 1

    def _fresh_calls(self, count: int) -> list[Arguments]:
        methods = self._methods
        if not methods.prepare:
            return [self._decode_inputs() for _ in range(count)]
        if methods.reset:
            call_untimed(methods.reset)
        self._inputs = self._decode_inputs()
        call = _prepare_on_the_clock if self._profiles_prepare else call_untimed
        call(methods.prepare, *self._inputs)
        return [()]

    def _decode_inputs(self) -> Arguments:
        """Returns data and a context that share nothing with any other."""
        context = msgpack.decode(msgpack.encode(self._order.context), type=ContextFields)
        with blamed_on("setup_failure"):
            if self._methods.make_inputs:
                return self._methods.make_inputs()
            return datasets.unpack(self._order.data, context.dataset_dir), context.build()

    def _arguments(self) -> Arguments:
        return self._inputs if self._methods.instance is None else ()
