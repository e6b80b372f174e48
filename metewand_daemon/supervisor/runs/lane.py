"""Carries out one lane's steps on real processes."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable

import msgspec

from metewand_daemon.dispatch import pool_model
from metewand_daemon.dispatch.lanes import Step, StepResult, Work
from metewand_daemon.dispatch.pool_model import PoolSettings
from metewand_daemon.dispatch.pools import Pools
from metewand_daemon.dispatch.queue import JobQueue
from metewand_daemon.protocol.captures import Capture
from metewand_daemon.protocol.overview import LaneView
from metewand_daemon.supervisor.checkouts import remove_soon
from metewand_daemon.supervisor.deadlines import Limit
from metewand_daemon.supervisor.pools.driver import PoolDriver, TaskTree
from metewand_daemon.supervisor.processes.workers import Worker, discard
from metewand_daemon.supervisor.runs import suspension
from metewand_daemon.supervisor.runs.limits import (
    bounded,
    memory_bounded,
    over_memory,
    phases_bounded,
)
from metewand_daemon.supervisor.runs.prepared_run import PreparedRun
from metewand_daemon.supervisor.runs.worker_group import StepFailed, WorkerGroup, report_of
from metewand_worker.link import messages
from metewand_worker.link.shared_status import Phase
from metewand_worker.outcomes import Failure

_HELPERS = "helpers"


class LaneProcesses:
    """An implementation's process with its helpers, and an evaluator's process."""

    def __init__(
        self, index: int, run: PreparedRun, group: WorkerGroup, count_spares: Callable[[Work], int]
    ) -> None:
        self.index = index
        self.capture = group.new_capture()
        self._run = run
        self._group = group
        self._count_spares = count_spares
        self._step: Step | None = None
        self._workers: list[Worker] = []  # the implementation's, then its helpers
        self._has_own_reset = self._owes_reset = False
        self._helpers: PoolDriver | None = None
        self._evaluator: tuple[object, Worker] | None = None  # with what it was started for
        self._result: messages.Value = b""
        self._leave_pool: Callable[[], None] | None = None
        self._is_idle = False  # its process waits for a turn, and has no threads or children
        self._suspended: set[int] = set()

    def begin_attempt(self) -> Capture:
        """Starts a new capture. A kept process writes to it only once it serves the attempt."""
        self.capture = self._group.new_capture()
        return self.capture

    async def perform(self, step: Step) -> StepResult:
        self._step, self._is_idle = step, False
        suspension.resume(self._suspended)
        self._suspended = set()
        try:
            return await self._perform(step)
        except StepFailed as failed:
            if failed.report:
                return StepResult(failure=failed.failure, timing=failed.report.timing)
            return StepResult(failure=failed.failure)
        finally:
            if step.work and step.work.is_paired and not step.work.is_command:
                self._suspended = suspension.suspend(self._workers[self._is_idle :])
            self._step = None

    def view(self) -> LaneView:
        work = self._step.work if self._step else None
        return LaneView(
            index=self.index,
            pid=self._workers[0].process.pid if self._workers else None,
            step=self._step.action.replace("retire", "drop") if self._step else "idle",
            experiment=work.experiment.name if work else None,
            implementation=work.slot.specification.candidate.implementation if work else None,
        )

    async def _perform(self, step: Step) -> StepResult:
        if step.work is None:
            await (self._drop() if step.action == "drop" else self._quit_evaluator())
            return StepResult()
        if step.action == "start":
            return await self._start(step.work)
        if step.action == "reset":
            return await self._reset(step.work)
        if step.action == "evaluate":
            return await self._evaluate(step.work)
        if step.action == "turn":
            return await self._go_on(step.work, messages.TakeTurn(step.calls, step.copies))
        if step.action == "finish":
            return await self._go_on(step.work, messages.EndTurns())
        takes_turns = step.work.is_paired and step.action == "measure"
        return await self.measure(step.work, self._run.loops_of(step.work), takes_turns)

    async def _start(self, work: Work) -> StepResult:
        run = self._run
        name = work.slot.specification.candidate.implementation
        code = run.spec.implementations[name]
        launch = run.launch_for(work, self.index)
        helpers = run.controls[work.experiment.name].helpers if code.function else 0
        try:
            # Helpers first, so that a cold start's clock doesn't include theirs.
            for number in range(helpers):
                spares = helpers - 1 - number
                self._workers.append(await self._group.start(launch, code, self.capture, spares))
            await self._load(work, self._workers)
            is_cold = work.experiment.policy.timing_scope == "cold_end_to_end"
            more = None if is_cold else self._count_spares(work)
            self._workers.insert(0, await self._group.start(launch, code, self.capture, more))
            if work.is_paired:  # while the other sides import too, and no clock runs
                await self._load(work, self._workers[:1])
        except StepFailed:
            await self._drop()
            raise
        if helpers:
            self._helpers = _pool_of(self._workers[1:], self._workers[0])
        return StepResult(process=self._workers[0].id)

    async def _load(self, work: Work, workers: list[Worker]) -> None:
        code = self._run.spec.implementations[work.slot.specification.candidate.implementation]
        if workers and code.function:
            limit = self._run.limits_of(work).phases[Phase.SET_UP]
            suite = self._run.spec.suites[code.benchmark[0]] if code.benchmark else None
            await self._tell(work, workers, messages.Load(code.function, suite), limit)

    async def _reset(self, work: Work) -> StepResult:
        if not self._has_own_reset and not self._helpers:
            self._owes_reset = True
            return StepResult()
        for worker in self._workers:
            worker.process.capture = self.capture
        await self._tell(work, self._workers, messages.Reset(), self._run.limits_of(work).reset)
        return StepResult()

    def _memory_bounded(self, work: Work) -> contextlib.AbstractContextManager[None]:
        return memory_bounded(self._workers, self._run.limits_of(work).memory, work.is_command)

    async def _tell(
        self, work: Work, workers: list[Worker], order: messages.Order, limit: Limit | None
    ) -> None:
        with self._memory_bounded(work):
            for worker in workers:
                with bounded(worker, limit):
                    await report_of(worker, order, "implementation_crash")

    async def measure(self, work: Work, loops: int, takes_turns: bool = False) -> StepResult:
        worker = self._workers[0]
        await self._remove_result()
        helper_pids = [pid for helper in self._workers[1:] if (pid := helper.process.pid)]
        code = self._run.spec.implementations[work.slot.specification.candidate.implementation]
        checkout, started_ns = self._group.checkout_of(code).path, worker.process.started_ns
        order = self._run.measure_order(work, loops, checkout, started_ns, helper_pids)
        order.resets_first, self._owes_reset = self._owes_reset, False
        order.takes_turns = takes_turns
        worker.process.capture = self.capture
        self._leave_pool = self._join_pool(worker) if self._helpers else None
        return await self._go_on(work, order)

    async def _go_on(self, work: Work, order: messages.Order) -> StepResult:
        """Gives an order that begins a measurement or continues it, until its end or its turn's."""
        worker, limits = self._workers[0], self._run.limits_of(work)
        with phases_bounded(worker, limits), self._memory_bounded(work):
            report = await report_of(worker, order, "implementation_crash")
        if isinstance(report, messages.TurnTaken) and work.is_paired:
            self._is_idle = not report.has_company
            return StepResult(
                turn_ns=report.turn_ns,
                needs_copies=report.needs_copies,
                most_copies=report.most_copies,
            )
        if self._leave_pool:
            self._leave_pool()
        if not isinstance(report, messages.Measured):
            raise _out_of_turn()
        self._has_own_reset = report.has_own_reset
        self._result = worker.claim(report.result, is_disposable=False)
        # What passes a limit between two looks is caught here.
        failure, timing = None, report.timing
        each_ns = timing.implementation_time_ns or 0
        later_ns = 0 if work.is_paired else each_ns * (timing.loops - 1)
        calls_ns = (timing.first_call_ns or each_ns) + later_ns
        if limits.memory and not self._helpers and (timing.peak_rss_bytes or 0) > limits.memory:
            failure = over_memory(limits.memory)
        elif limits.work and calls_ns > limits.work[0] * 1e9:
            failure = limits.work[1]
        metrics = msgspec.json.decode(report.metrics)
        return StepResult(failure=failure, timing=timing, noise=report.noise, metrics=metrics)

    def _join_pool(self, worker: Worker) -> Callable[[], None]:
        """Makes the process the root of a task tree on its helpers, and gives the way to leave."""
        driver = self._helpers
        assert driver
        tree = TaskTree(_HELPERS, 0, _HELPERS, "the implementation", None)
        tree.capture = self.capture
        guest = driver.pools.adopt(tree)
        driver.attach(guest, worker)

        def leave() -> None:
            driver.pools.finished(guest, None, False)
            del driver.workers[guest]
            driver.act()

        return leave

    async def _evaluate(self, work: Work) -> StepResult:
        run = self._run
        problem = work.slot.specification.candidate.problem
        entry, code = (
            run.manifest.problems[problem].evaluator,
            run.spec.evaluators[problem],
        )
        assert entry
        launch = run.launch(entry.environment, work.experiment, self.index)
        key = self._group.checkout_of(code), launch
        if self._evaluator and (
            self._evaluator[0] != key or self._evaluator[1].process.ended.done()
        ):
            await self._quit_evaluator()
        if self._evaluator is None:
            self._evaluator = key, await self._group.start(launch, code, self.capture)
        self._evaluator[1].process.capture = self.capture
        order = self._run.evaluate_order(work, self._result)
        try:
            evaluator = self._evaluator[1]
            report = await self._group.ask(evaluator, order, "evaluate", "evaluator_failure")
        except StepFailed:
            if isinstance(self._result, messages.Spilled):
                os.stat(self._result.path)  # if it was deleted, the evaluator is not to blame
            raise
        if not isinstance(report, messages.Evaluated):
            raise _out_of_turn()
        return StepResult(metrics=msgspec.json.decode(report.metrics), verdict=report.verdict)

    async def _drop(self) -> None:
        workers, self._workers, self._owes_reset = self._workers, [], False
        if helpers := self._helpers:
            self._helpers = None
            for place, worker in helpers.workers.items():
                if place.state == "busy":  # the measurement ended in the middle of its tree
                    worker.process.kill()
                    for value in getattr(place.job, "spilled", ()):
                        discard(value)
        await self._remove_result()
        await self._group.quit(workers)

    async def _quit_evaluator(self) -> None:
        if evaluator := self._evaluator:
            self._evaluator = None
            await self._group.quit([evaluator[1]])

    def close(self) -> None:
        discard(self._result)

    async def _remove_result(self) -> None:
        """Frees the last result now, since freeing a large file would disturb a measurement."""
        result, self._result = self._result, b""
        if isinstance(result, messages.Spilled):
            await asyncio.shield(remove_soon(result.path))


def _pool_of(helpers: list[Worker], implementation: Worker) -> PoolDriver:
    """Makes a lane's helpers a pool like any other, except that they live and die with the lane."""
    pools = Pools({_HELPERS: PoolSettings(len(helpers))}, JobQueue([_HELPERS]))
    unplaced = helpers.copy()

    def place(vacancy: pool_model.PoolWorker) -> None:
        driver.attach(vacancy, unplaced.pop())
        pools.worker_ready(vacancy)

    driver = PoolDriver(pools, place, replaces_untidy_workers=False)
    pools.fill(_HELPERS, _HELPERS)
    driver.act()
    for helper in helpers:
        helper.process.ended.add_done_callback(
            functools.partial(_fail_with_helper, helper, implementation)
        )
    return driver


def _fail_with_helper(helper: Worker, implementation: Worker, _: asyncio.Future[None]) -> None:
    if not helper.is_quitting:
        message = f"One of the lane's helpers {helper.process.how_it_ended}."
        implementation.kill_with(Failure("implementation_crash", message))


def _out_of_turn() -> StepFailed:
    return StepFailed(Failure("protocol_error", "The worker's report did not fit its order."))
