"""An implementation process: one function or one instance of a class, measured many times."""

import gc
from typing import Any

from msgspec.structs import replace

from metewand_worker import values
from metewand_worker.clocks import Clock
from metewand_worker.link.connection import Link
from metewand_worker.link.messages import Measure, Measured, Value
from metewand_worker.link.shared_status import Phase, SharedStatus
from metewand_worker.loading import importer
from metewand_worker.loading.sources import FunctionRef
from metewand_worker.measuring.calling import Methods, for_order
from metewand_worker.measuring.calls import TimedCalls, call_untimed
from metewand_worker.measuring.failures import OrderFailed, blamed_on
from metewand_worker.measuring.memory import return_freed_memory
from metewand_worker.measuring.profiling import turns_for
from metewand_worker.measuring.resource_usage import ResourceUsage
from metewand_worker.measuring.stopwatch import Span
from metewand_worker.measuring.unfinished import find_unfinished
from metewand_worker.outcomes import Timing
from metewand_worker.tasks.frames import Exchange, Frame
from metewand_worker.values import spill


class LoadedImplementation:
    """Measures and resets one implementation, as often as it is told to."""

    def __init__(self, reference: FunctionRef, status: SharedStatus) -> None:
        self._status = status
        self._left_thread_working = False  # ever, since a warm-up's thread hides the next use's
        # Uses of the same inputs share the first one's figure, and the heap that it warmed.
        self._last_inputs: object = None
        self._memory_bytes: int | None = None
        function = load_implementation(reference)
        self._methods = _instantiate(function) if isinstance(function, type) else Methods(function)
        gc.freeze()  # what was imported stays, so no later collection needs to visit it

    def measure(self, order: Measure, link: Link, exchange: Exchange) -> Measured:
        """Times one use, and reports its cost with the result."""
        starting = Span(Clock.wall_ns() - order.process_started_ns, Clock.cpu_ns())
        calls = TimedCalls(for_order(self._methods, order), order, self._status)
        gc.collect()  # so that earlier garbage isn't collected on this attempt's clock
        if (inputs := (order.data, order.context)) != self._last_inputs:
            self._memory_bytes = None
        if self._memory_bytes is None and not (order.weighs or order.takes_turns):
            if self._last_inputs:
                return_freed_memory()
            calls.meter_first_call()
        self._last_inputs = inputs
        usage = ResourceUsage(order.helper_pids)
        turns = turns_for(order, link, self._status, usage) if order.takes_turns else None
        with blamed_on("implementation_failure"):
            with Frame(exchange if order.helper_pids else None, 0, []) as frame:
                calls.run(frame, usage, turns)
                self._status.enter(Phase.CONVERT)
                peak, noise = usage.peak_rss_bytes(), (turns and turns.noise) or usage.noise()
                calls.weigh_if_needed()
            if unfinished := find_unfinished(result := calls.output):
                raise OrderFailed(
                    "implementation_failure",
                    f"The call returned an unfinished {unfinished.__name__}, whose work was not "
                    "timed. Finish it inside the call.",
                )
            if self._methods.result:
                result = call_untimed(self._methods.result, result)
        self._left_thread_working |= calls.left_thread_working
        if calls.memory_bytes is not None:
            self._memory_bytes = calls.memory_bytes
        timing = replace(
            _timing(order, starting, calls, peak),
            left_thread_working=self._left_thread_working,
            memory_bytes=self._memory_bytes,
        )
        try:
            packed, has_own_reset = _pack_result(result, order), bool(self._methods.reset)
        except OrderFailed as refusal:
            refusal.timing = timing
            raise
        return Measured(timing, noise, packed, has_own_reset, (turns and turns.profile()) or b"{}")

    def reset(self) -> None:
        if self._methods.reset:
            with blamed_on("implementation_failure", "reset() raised "):
                call_untimed(self._methods.reset)


def load_implementation(reference: FunctionRef) -> Any:
    """Imports the function or class, and refuses a class that can't be measured."""
    with blamed_on("setup_failure"):
        function = importer.load(reference)
    if isinstance(function, type) and not callable(getattr(function, "execute", None)):
        raise OrderFailed("setup_failure", f"The class {reference.name} has no `execute` method.")
    return function


def _instantiate(kind: type) -> Methods:
    """Binds the methods once, so that the instance may keep things in `self.result` and so on."""
    with blamed_on("implementation_failure"):
        instance = kind()
        names = ("prepare", "execute", "result", "reset")
        bound = {it: getattr(instance, it) for it in names if callable(getattr(kind, it, None))}
        return Methods(instance=instance, **bound)


def _timing(order: Measure, starting: Span, calls: TimedCalls, peak: int | None) -> Timing:
    """Adds one call's time to whatever else the timing scope counts."""
    before = Span() if order.timing_scope == "execute_only" else calls.preparing
    if order.timing_scope == "cold_end_to_end":
        before = before.plus(starting)
    others = calls.count - 1
    wall, cpu = [total / others for total in calls.other_calls] if others else calls.first_call
    return Timing(
        timed_wall_time_ns=before.wall_ns + wall or None,
        implementation_time_ns=wall or None,
        cpu_time_ns=before.cpu_ns + cpu or None,
        peak_rss_bytes=peak,
        loops=calls.count,
        first_call_ns=calls.first_call.wall_ns if others else None,
        copying_ns=calls.copying_ns and calls.copying_ns // others,
    )


def _pack_result(result: Any, order: Measure) -> Value:
    """Checks and encodes the result, if anything is going to read it."""
    if not order.is_evaluated and order.result_fields is None:
        return b""
    try:
        encoded = values.encode_in_parts(result, "result")
    except values.UnsupportedValue as error:
        raise OrderFailed("invalid_result", str(error)) from None
    if order.result_fields is not None:
        from metewand_worker.values.fields import record_mismatch

        if mismatch := record_mismatch(result, order.result_fields, "result"):
            raise OrderFailed("invalid_result", mismatch)
    with blamed_on("setup_failure"):
        return spill.pack(encoded) if order.is_evaluated else b""
