"""Carries a `Pools` machine's instructions to real workers, and their reports back."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

from metewand_daemon.dispatch import pool_model
from metewand_daemon.dispatch.pool_model import ChildSpec, TaskJob
from metewand_daemon.dispatch.pools import WARNING_INTERVAL, Pools
from metewand_daemon.protocol.captures import Capture
from metewand_daemon.supervisor.deadlines import Deadline
from metewand_daemon.supervisor.failures import log
from metewand_daemon.supervisor.pools.output_relay import OutputRelay
from metewand_daemon.supervisor.processes.workers import Worker, discard
from metewand_worker.link import messages
from metewand_worker.link.messages import Spilled, Value
from metewand_worker.loading.sources import FunctionRef
from metewand_worker.outcomes import Failure

Payload = tuple[FunctionRef, Value, bool]  # the function, its arguments, and `RunTask.each`
Send = Callable[[Payload, list[bytes]], None]  # with `RunTask.followers`


class WorkerSetup(NamedTuple):
    """What an executor asks of each of its workers."""

    initializer: tuple[FunctionRef, Value] | None
    max_tasks: int | None


class TaskTree(TaskJob):
    """A root task and its descendants. Subclasses say what happens at its start and end."""

    __slots__ = ("capture", "deadline", "directory", "relay", "setup", "spilled")
    is_stored = False  # so that its result may be shown

    def __init__(
        self, pool: str, priority: int, runtime: Hashable, name: str, directory: str | None
    ) -> None:
        super().__init__(pool, priority, runtime, name, None)
        self.directory = directory
        self.capture: Capture | None = None
        self.relay: OutputRelay | None = None  # takes the output, in place of `capture`
        self.setup: WorkerSetup | None = None
        self.deadline: Deadline | None = None
        self.spilled: list[Spilled] = []

    def stop_clock(self) -> None:
        if self.deadline:
            self.deadline.cancel()
            self.deadline = None

    def begin(self, worker: Worker, send: Send) -> None:
        """A worker is ready for the root task, and waits until `send` is called."""

    def recall(self) -> "TaskTree | None":
        """Cuts a running batch down to the call that its worker is at. Gives those behind that."""
        return None

    def note_pace(self, calls: int, seconds: float) -> None:
        """Its worker has made so many calls in that time."""

    def was_put_back(self) -> None:
        pass

    def wrote_output(self) -> None:
        pass

    def ended(self) -> None:
        pass


class PoolDriver:
    def __init__(
        self,
        pools: Pools,
        start_worker: Callable[[pool_model.PoolWorker], None],
        replaces_untidy_workers: bool = True,
    ) -> None:
        """`start_worker` must call `attach` with the process for that place in a pool."""
        self.pools = pools
        self.workers: dict[pool_model.PoolWorker, Worker] = {}
        self.after_each_event: Callable[[], None] = lambda: None
        self.dismiss: Callable[[Worker], None] = lambda worker: worker.process.kill()  # an idle one
        self.wake_at: Callable[[float], None] = lambda _: None
        self._start_worker = start_worker
        self._replaces_untidy_workers = replaces_untidy_workers
        self._is_acting = False

    def attach(self, place: pool_model.PoolWorker, worker: Worker) -> None:
        self.workers[place] = worker
        worker.on_task_report = functools.partial(self._receive, place, worker)

    def act(self) -> None:
        """Carries out what the last events called for, and then calls `after_each_event`."""
        if not self._is_acting:  # or else the call that is under way will
            self.carry_out()
            self.after_each_event()

    def carry_out(self) -> None:
        self._is_acting = True
        try:
            while instructions := self.pools.take_instructions():
                for instruction in instructions:
                    self._carry_out(instruction)
        finally:
            self._is_acting = False

    def _carry_out(self, instruction: pool_model.Instruction) -> None:
        match instruction:
            case pool_model.StartTask():
                self._run(self.workers[instruction.worker], instruction.task)
            case pool_model.EndJob():
                tree = cast(TaskTree, instruction.job)
                for value in tree.spilled:
                    discard(value)
                tree.stop_clock()
                tree.ended()
            case pool_model.ResumeTask():
                self.workers[instruction.worker].tell(messages.Continue(instruction.outcomes))
            case pool_model.StartWorker():
                self._start_worker(instruction.worker)
            case pool_model.StopWorker():
                if (worker := self.workers.get(instruction.worker)) and instruction.is_idle:
                    self.dismiss(worker)
                elif worker:
                    worker.process.kill()
            case pool_model.Wake():
                self.wake_at(instruction.at)
            case pool_model.PutBack():
                tree = cast(TaskTree, instruction.job)
                tree.stop_clock()
                tree.was_put_back()
            case pool_model.WarnOfSaturation(pool=pool):
                log.warning(
                    'The queue of pool "%s" is full, so tasks run in their callers, which go on '
                    "only afterwards. Raise pools.%s.queue (now %s) or pools.%s.size. This is said "
                    "at most once in %d s.",
                    *(pool.name, pool.name, pool.settings.queue, pool.name, WARNING_INTERVAL),
                )

    def _run(self, worker: Worker, task: pool_model.Task) -> None:
        tree = cast(TaskTree, task.job)

        def send(payload: Payload, followers: list[bytes]) -> None:
            process, relay = worker.process, tree.relay
            if relay and relay.is_behind:
                relay.postponed.append(functools.partial(send, payload, followers))
                return
            function, arguments, each = payload
            process.capture, process.on_output = tree.capture, tree.wrote_output
            process.forward = relay.forward if relay else None
            process.resume_output()
            is_shown = tree.is_stored and not task.parent
            order = messages.RunTask(
                function, arguments, tree.directory, task.depth, each, is_shown, bool(relay)
            )
            order.followers = followers
            if tree.setup and tree.setup.initializer:
                if worker.tasks_sent == 1:
                    order.initializer = tree.setup.initializer
                else:
                    order.directory = None  # it stays where the initializer left it
            worker.tell(order)

        worker.tasks_sent += 1
        worker.began_last_task = False  # in case it has died, and the pool is yet to hear of it
        if task.parent:
            send(task.payload, [])
        else:
            tree.begin(worker, send)

    def _receive(
        self,
        place: pool_model.PoolWorker,
        worker: Worker,
        report: messages.Enqueue | messages.Finished,
    ) -> None:
        if place.state != "busy":
            return
        tree = cast(TaskTree, place.job)
        tree.recall()
        if isinstance(report, messages.Enqueue):
            children = [
                ChildSpec(
                    child.number,
                    child.pool,
                    child.function.name,
                    (child.function, _claim(worker, child.arguments, tree), False),
                )
                for child in report.children
            ]
            self.pools.submitted(place, children, report.wait_for)
        elif isinstance(threw := report.outcome, messages.Threw) and threw.in_initializer:
            raised = threw.raised
            message = f"The initializer raised {raised.class_name}: {raised.message}"
            self.pools.fail(tree, Failure("initializer_failure", message, raised.traceback))
        else:
            is_root = place.stack[-1].parent is None
            outcome = _claim(worker, report.outcome, None if is_root else tree)
            is_untidy = report.left_processes and self._replaces_untidy_workers
            if is_root:
                tree.note_pace(report.calls, report.seconds)
            if len(place.stack) == 1:
                worker.tasks_from_pool += 1
                worker.has_stray_threads = report.left_threads
                worker.process.drain()
                if not report.left_processes:
                    worker.process.capture = worker.process.on_output = None
            is_last = bool(tree.setup and tree.setup.max_tasks == worker.tasks_from_pool)
            self.pools.finished(place, outcome, is_untidy, is_last)
        self.act()


def _claim(worker: Worker, value: messages.Outcome, tree: TaskTree | None) -> Any:
    """Takes over a large value. One that stays inside `tree` goes when read, or with the tree."""
    if not isinstance(value, Spilled):
        return value
    claimed = cast(Spilled, worker.claim(value, is_disposable=tree is not None))
    if tree:
        tree.spilled.append(claimed)
    return claimed
