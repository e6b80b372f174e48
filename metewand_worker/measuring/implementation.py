"""An implementation process: one function or one instance of a class, measured many times."""

import gc
from time import monotonic_ns, process_time_ns
from typing import Any

from metewand_worker import values
from metewand_worker.link.messages import Measure, Measured, Value
from metewand_worker.link.shared_status import Phase, SharedStatus
from metewand_worker.loading import importer
from metewand_worker.loading.sources import FunctionRef
from metewand_worker.measuring import datasets
from metewand_worker.measuring.clock import Span, rehearse, time_calls
from metewand_worker.measuring.failures import OrderFailed, blamed_on
from metewand_worker.measuring.resource_usage import ResourceUsage
from metewand_worker.outcomes import Timing
from metewand_worker.tasks.frames import Frame, Runner
from metewand_worker.values import spill

_NO_TIME = Span(0, 0, 0)


class LoadedImplementation:
    def __init__(self, reference: FunctionRef, shared: SharedStatus) -> None:
        self._status = shared
        self._function = function = load_implementation(reference)
        # Bound once, so that the instance may keep things in `self.result` and the like.
        self._methods: dict[str, Any] = {}
        if isinstance(function, type):
            with blamed_on("implementation_failure"):
                instance = function()
                self._methods = {
                    name: getattr(instance, name)
                    for name in ("prepare", "execute", "result", "reset")
                    if callable(getattr(function, name, None))
                }
        gc.freeze()  # what was imported stays, so no later collection needs to visit it

    def measure(self, order: Measure, runner: Runner) -> Measured:
        loading_started, loading_cpu_started = monotonic_ns(), process_time_ns()
        with blamed_on("setup_failure"):
            data = datasets.unpack(order.data, order.context.dataset_dir)
            arguments = data, order.context.build()
        gc.collect()  # so that earlier garbage isn't collected on this attempt's clock
        resources = ResourceUsage(order.helper_pids)
        with blamed_on("implementation_failure"):
            with Frame(runner if order.helper_pids else None, 0, []) as frame:
                rehearse(frame, resources)
                output, preparing, executing = self._work(arguments, order.loops, frame, resources)
                self._status.enter(Phase.CONVERT)
            peak, noise = resources.peak_rss_bytes(), resources.noise()
            if convert := self._methods.get("result"):
                output = convert(output)

        before = _NO_TIME if order.timing_scope == "execute_only" else preparing
        wall, cpu = before.wall_ns, before.cpu_ns
        if order.timing_scope == "cold_end_to_end":
            wall += loading_started - order.process_started_ns
            cpu += loading_cpu_started
        timing = Timing(
            timed_wall_time_ns=wall + _per_call(executing.wall_ns, order.loops) or None,
            implementation_time_ns=_per_call(executing.wall_ns, order.loops) or None,
            cpu_time_ns=cpu + _per_call(executing.cpu_ns, order.loops) or None,
            peak_rss_bytes=peak,
            loops=order.loops,
        )
        try:
            return Measured(timing, noise, _pack_result(output, order), "reset" in self._methods)
        except OrderFailed as refusal:
            refusal.timing = timing
            raise

    def reset(self) -> None:
        if reset := self._methods.get("reset"):
            with blamed_on("implementation_failure", "reset() raised "):
                reset()

    def _work(
        self, arguments: tuple[Any, Any], loops: int, frame: Frame, resources: ResourceUsage
    ) -> tuple[Any, Span, Span]:
        preparing = _NO_TIME
        if not self._methods:
            self._status.begin_work(Phase.EXECUTE)
            output, executing = time_calls(self._function, arguments, loops, frame, resources)
            return output, preparing, executing
        self._status.begin_work(Phase.PREPARE)
        if prepare := self._methods.get("prepare"):
            _, preparing = time_calls(prepare, arguments, 1, frame, resources)
        self._status.enter(Phase.EXECUTE)
        output, executing = time_calls(self._methods["execute"], (), loops, frame, resources)
        return output, preparing, executing


def load_implementation(reference: FunctionRef) -> Any:
    with blamed_on("setup_failure"):
        function = importer.load(reference)
    if isinstance(function, type) and not callable(getattr(function, "execute", None)):
        raise OrderFailed("setup_failure", f"The class {reference.name} has no `execute` method.")
    return function


def _per_call(total_ns: int, loops: int) -> int | float:
    return total_ns if loops == 1 else total_ns / loops


def _pack_result(output: Any, order: Measure) -> Value:
    try:
        encoded = values.encode_in_parts(output, "result")
    except values.UnsupportedValue as error:
        raise OrderFailed("invalid_result", str(error)) from None
    if order.result_fields is not None:
        from metewand_worker.values.fields import record_mismatch

        if mismatch := record_mismatch(output, order.result_fields, "result"):
            raise OrderFailed("invalid_result", mismatch)
    with blamed_on("setup_failure"):
        return spill.pack(encoded) if order.is_evaluated else b""
