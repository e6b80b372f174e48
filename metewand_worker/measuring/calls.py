"""The timed calls of one use of an implementation: `prepare`, and then `execute`, `loops` times.

The first call is timed by itself, since it may compile or fill a cache. The others follow in one
loop on the same data, if that leaves the data as it was. If not, each gets a copy of its own.
"""

from collections.abc import Callable
from itertools import repeat
from typing import Any, NamedTuple

from msgspec import msgpack

from metewand_worker import lazy
from metewand_worker.clocks import Clock
from metewand_worker.link.messages import ContextFields, Measure
from metewand_worker.link.shared_status import Phase, SharedStatus
from metewand_worker.measuring import datasets
from metewand_worker.measuring.failures import blamed_on
from metewand_worker.measuring.resource_usage import ResourceUsage
from metewand_worker.measuring.stopwatch import Arguments, Span, Stopwatch
from metewand_worker.tasks.frames import Frame
from metewand_worker.values import spill

# Copies are made a few at a time: enough to share a reading of the clock, and to stay in the cache.
_BATCH_BYTES = 32 << 10
_BATCH_COPIES = 128


class Methods(NamedTuple):
    """An implementation's callables. A plain function is an `execute` without an instance."""

    execute: Callable[..., Any]
    instance: object = None
    prepare: Callable[..., Any] | None = None
    result: Callable[..., Any] | None = None
    reset: Callable[..., Any] | None = None


def call_untimed(method: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a method to its end, on the implementation's event loop if it needs one."""

    def run(coroutine: Any) -> Any:
        from metewand_worker.measuring import event_loop

        return event_loop.run(coroutine)

    return lazy.finish(method(*arguments), run)


class TimedCalls:
    """Makes the calls of one use, and holds what they took and the last one's output."""

    def __init__(self, methods: Methods, order: Measure, status: SharedStatus) -> None:
        self._methods = methods
        self._order = order
        self._status = status
        self._inputs = self._decode_inputs()
        self.output: Any = None
        self.preparing = self.first_call = self.other_calls = Span()
        self.copying_ns: int | None = None
        self.left_thread_working = False

    def run(self, frame: Frame, usage: ResourceUsage) -> None:
        """Calls `prepare` and `execute`, and tells the supervisor which is running."""
        methods, order = self._methods, self._order
        is_read = bool(methods.result or order.is_evaluated or order.result_fields is not None)
        stopwatch = Stopwatch(frame, usage, keeps_items=is_read, is_execute=True)
        stopwatch.rehearse()
        self._status.begin_work(Phase.PREPARE if methods.prepare else Phase.EXECUTE)
        if methods.prepare:
            for_prepare = Stopwatch(frame, usage, keeps_items=False, is_execute=False)
            _, self.preparing = for_prepare.time_first_call(methods.prepare, self._inputs)
            self._status.enter(Phase.EXECUTE)
        if order.loops == 1:
            self.output, self.first_call = stopwatch.time_first_call(
                methods.execute, self._arguments()
            )
        elif not self._loop_on_the_same_inputs(stopwatch, usage):
            with usage.peak_ignored():  # the first call has shown it, and copying would add to it
                self._loop_on_copies(stopwatch)
        self.left_thread_working = stopwatch.left_thread_working

    def _loop_on_the_same_inputs(self, stopwatch: Stopwatch, usage: ResourceUsage) -> bool:
        """Tells whether the loop counts, which it does if no call changed the inputs."""
        methods, arguments = self._methods, self._arguments()
        with self._status.paused(), usage.peak_ignored():
            from metewand_worker.measuring.changes import watch

            are_the_same = watch(*self._inputs, methods.instance if methods.prepare else None)

        def are_unchanged() -> bool:
            with self._status.paused(), usage.peak_ignored():
                return are_the_same()

        stopwatch.rehearse()
        self.output, self.first_call = stopwatch.time_first_call(methods.execute, arguments)
        if not are_unchanged():
            return False
        calls = repeat(arguments, self._order.loops - 1)
        self.output, self.other_calls = stopwatch.time_more_calls(methods.execute, calls)
        return are_unchanged()

    def _loop_on_copies(self, stopwatch: Stopwatch) -> None:
        """Times all the calls after the first anew, each on inputs of its own."""
        began, left = Clock.wall_ns(), self._order.loops - 1
        self.other_calls = Span()
        while left:
            with self._status.paused():
                self.output, self._inputs, batch = None, (), []  # never two large copies at once
                batch += self._fresh_calls(left)
            self.output, span = stopwatch.time_more_calls(self._methods.execute, batch)
            self.other_calls = self.other_calls.plus(span)
            left -= len(batch)
        self.copying_ns = Clock.wall_ns() - began - self.other_calls.wall_ns

    def _fresh_calls(self, wanted: int) -> list[Arguments]:
        """Makes one or more calls ready. An instance can be prepared for only one at a time."""
        methods = self._methods
        if not methods.prepare:
            fitting = min(_BATCH_BYTES // spill.size_of(self._order.data), _BATCH_COPIES)
            return [self._decode_inputs() for _ in range(min(fitting or 1, wanted))]
        if methods.reset:
            call_untimed(methods.reset)
        self._inputs = self._decode_inputs()
        call_untimed(methods.prepare, *self._inputs)
        return [()]

    def _decode_inputs(self) -> Arguments:
        """Returns data and a context that share nothing with any other."""
        context = msgpack.decode(msgpack.encode(self._order.context), type=ContextFields)
        with blamed_on("setup_failure"):
            return datasets.unpack(self._order.data, context.dataset_dir), context.build()

    def _arguments(self) -> Arguments:
        return self._inputs if self._methods.instance is None else ()
