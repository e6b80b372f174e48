"""Tasks that are stored: each try is a tree of tasks in a pool, and its outcome ends the job."""

import asyncio
import functools
from pathlib import Path

from msgspec.structs import replace

from metewand_daemon.dispatch.job_model import Ending, Started, Stopped, WorkerDiedFirst
from metewand_daemon.protocol.jobs import JobSpec, Parcel, TaskSpec
from metewand_daemon.store.blobs import Blobs, Pins
from metewand_daemon.store.jobs import QueuedJob
from metewand_daemon.supervisor.background import Spawn
from metewand_daemon.supervisor.failures import failure_from
from metewand_daemon.supervisor.jobs.live_job import LiveJob, Report
from metewand_daemon.supervisor.pools.callers import Caller
from metewand_daemon.supervisor.pools.driver import Send, TaskTree
from metewand_daemon.supervisor.pools.manager import PoolManager
from metewand_daemon.supervisor.pools.runtimes import TaskRuntime
from metewand_daemon.supervisor.processes.workers import Worker, discard
from metewand_worker.link.messages import Spilled, Threw
from metewand_worker.outcomes import Failure


class DurableTask(LiveJob):
    __slots__ = ("_blobs", "_pins", "_pool", "_pools", "_runtime", "_spawn")
    place: "_Try"

    def __init__(
        self,
        stored: QueuedJob,
        caller: Caller,
        report: Report,
        spawn: Spawn,
        pools: PoolManager,
        blobs: Blobs,
        runtime: TaskRuntime,
    ) -> None:
        super().__init__(stored, caller, report)
        assert stored.pool
        self._pool = stored.pool
        self._spawn = spawn
        self._pools = pools
        self._blobs = blobs
        self._runtime = runtime

    def new_place(self) -> "_Try":
        key = self._pools.worker_key(self._pool, self._runtime, self.caller)
        tree = _Try(self._pool, self.priority, key, self.title, self._runtime.directory)
        tree.job = self
        return tree

    def begin(self, recorded: asyncio.Future[JobSpec]) -> None:
        send_when_recorded = functools.partial(self._send, self.place, self.place.send)
        if recorded.done():
            send_when_recorded(recorded)
        else:
            recorded.add_done_callback(send_when_recorded)

    def kill(self) -> None:
        assert self.abortion and self.abortion.failure
        self._pools.fail([self.place], self.abortion.failure)

    def conclude(self, tree: TaskTree) -> None:
        """Reports the end of a try."""
        outputs, outcome = self.take_output(), tree.outcome
        if isinstance(outcome, Spilled):
            self._spawn(self._store_large_value(outcome, Ending("succeeded", outputs=outputs)))
            return
        if isinstance(outcome, bytes):
            ending = Ending("succeeded", value=outcome, outputs=outputs)
        elif isinstance(outcome, Threw):
            raised = outcome.raised
            message = f"{raised.class_name}: {raised.message}".removesuffix(": ")
            failure = Failure("task_failure", message, raised.traceback)
            ending = Ending("failed", failure, raised=raised, outputs=outputs)
        else:
            ending = Ending("failed", tree.failure, outputs=outputs)
        self.report(Stopped(self, ending))

    def _send(self, tree: "_Try", send: Send | None, recorded: asyncio.Future[JobSpec]) -> None:
        error = recorded.exception()
        if tree.is_over or send is None or send is not tree.send:  # its worker has been lost
            return
        if error:
            self._pools.fail([tree], failure_from(error))
            return
        spec = recorded.result()
        assert isinstance(spec, TaskSpec)
        self.capture = self._pools.begin(tree, spec.timeout)
        if isinstance(spec.arguments, Parcel):
            send((spec.function, Spilled(str(self._blobs.path(spec.arguments.name))), False), [])
        else:
            send((spec.function, spec.arguments, False), [])

    async def _store_large_value(self, value: Spilled, success: Ending) -> None:
        path, self._pins = Path(value.path), Pins()
        try:
            size = path.stat().st_size
            digest = await asyncio.to_thread(self._blobs.take, path, self._pins)
            ending = replace(success, value=Parcel(name=digest, size=size))
        except OSError as error:
            discard(value)
            ending = replace(success, state="failed", failure=failure_from(error))
        self.report(Stopped(self, ending))


class _Try(TaskTree):
    """One run of a durable task's tree, which passes what the pool does with it on to the job."""

    __slots__ = ("job", "send")
    is_stored = True
    job: DurableTask
    send: Send | None  # to the worker that waits for it

    def begin(self, worker: Worker, send: Send) -> None:
        self.send = send
        self.job.report(Started(self.job))

    def was_put_back(self) -> None:
        self.send = None
        self.job.report(WorkerDiedFirst(self.job))

    def wrote_output(self) -> None:
        self.job.notify()

    def ended(self) -> None:
        job, self.send = self.job, None
        del self.job  # the two point at each other
        job.conclude(self)
