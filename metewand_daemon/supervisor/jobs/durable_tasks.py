"""Durable tasks."""

import asyncio
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from metewand_daemon.protocol.jobs import JobSpec, Parcel, TaskSpec
from metewand_daemon.store import jobs
from metewand_daemon.store.blobs import Pins
from metewand_daemon.store.jobs import Ending, QueuedJob
from metewand_daemon.store.outputs import KeptOutput
from metewand_daemon.supervisor.jobs.scheduler import Board, LiveJob
from metewand_daemon.supervisor.jobs.start_batching import MOST_CLEARED, QUICK_SECONDS
from metewand_daemon.supervisor.pools.driver import Payload, TaskTree
from metewand_daemon.supervisor.pools.runtimes import TaskRuntime
from metewand_daemon.supervisor.processes.workers import discard
from metewand_worker.link.messages import Spilled, Threw
from metewand_worker.outcomes import Failure

_WORTH_RETRYING = {"task_failure", "task_crash", "timeout"}


class DurableTask(LiveJob):
    __slots__ = ("_abortion", "_pins", "_runtime", "was_tried")
    place: "_Try"

    def __init__(self, board: Board, stored: QueuedJob, runtime: TaskRuntime) -> None:
        super().__init__(board, stored)
        self.was_tried = False
        self._runtime = runtime
        self._abortion: Ending | None = None
        self.place = _Try(self, runtime)

    def abort(self, ending: Ending) -> None:
        assert ending.failure
        self._abortion = self._abortion or ending
        self.board.farm.fail(self.place, ending.failure)

    def conclude(self, tree: TaskTree) -> None:
        del self.board.by_place[tree]
        kept = self.take_output()
        outcome = tree.outcome
        if isinstance(outcome, bytes):
            is_in_a_stream = self._clear_the_way()
            self.board.finish(
                self, Ending("succeeded", value=outcome, outputs=kept), is_in_a_stream
            )
        elif isinstance(outcome, Spilled):
            self.board.site.spawn(self._keep_large(outcome, kept))
        elif isinstance(outcome, Threw):
            raised = outcome.raised
            message = f"{raised.class_name}: {raised.message}".removesuffix(": ")
            failure = Failure("task_failure", message, raised.traceback)
            self._fail(Ending("failed", failure, raised=raised, outputs=kept))
        else:
            self._fail(Ending("failed", tree.failure, outputs=kept))

    def _clear_the_way(self) -> bool:
        """After a quick task, those behind it are likely to be quick too."""
        board, pool = self.board, self.place.pool
        if time.monotonic() - self.place.sent_at > QUICK_SECONDS or not board.queue.next_in(pool):
            return False

        def upcoming() -> Iterator[int]:
            for place in itertools.islice(board.queue.admitted(pool), MOST_CLEARED):
                job = board.by_place.get(place)
                if isinstance(job, DurableTask) and not job.was_tried:
                    yield job.stored.id

        board.express.top_up(upcoming)
        return True

    def requeue_in_store(self, kept: list[KeptOutput]) -> None:
        stored = self.stored
        self.board.express.strike(stored.id)
        write = self.board.site.database.write(jobs.put_back, stored.id, stored.retries_left, kept)
        # If this fails, so will the write that starts the job again, which is the one that counts.
        write.add_done_callback(lambda done: done.exception())

    def _fail(self, ending: Ending) -> None:
        assert ending.failure
        is_retried = self.stored.retries_left and ending.failure.code in _WORTH_RETRYING
        if self._abortion and (is_retried or ending.failure is self._abortion.failure):
            self.board.finish(self, msgspec.structs.replace(self._abortion, outputs=ending.outputs))
        elif is_retried:
            retries_left = self.stored.retries_left - 1
            self.stored = msgspec.structs.replace(self.stored, retries_left=retries_left)
            self.requeue_in_store(ending.outputs)
            self.board.try_again(self, _Try(self, self._runtime))
        else:
            self.board.finish(self, ending)

    async def _keep_large(self, value: Spilled, kept: list[KeptOutput]) -> None:
        site, path = self.board.site, Path(value.path)
        self._pins = Pins()
        try:
            size = path.stat().st_size
            digest = await asyncio.to_thread(site.blobs.take, path, self._pins)
            ending = Ending("succeeded", value=Parcel(name=digest, size=size), outputs=kept)
        except OSError as error:
            discard(value)
            ending = Ending("failed", site.failure_from(error), outputs=kept)
        self.board.finish(self, ending)


class _Try(TaskTree):
    """One run of the task's tree."""

    __slots__ = ("_job", "_turn", "sent_at")

    def __init__(self, job: DurableTask, runtime: TaskRuntime) -> None:
        stored = job.stored
        assert stored.pool
        super().__init__(
            stored.pool, stored.priority, runtime.worker_key(), stored.title, runtime.directory
        )
        self.sent_at = 0.0
        self._job = job
        self._turn = 0  # grows when a worker that was promised the task is lost

    def begin(self, send: Callable[[Payload], None]) -> None:
        """The store hears first, so that a task that was cut off never looks unstarted."""
        job = self._job
        job.was_tried = True
        if spec := job.board.express.start(job.stored.id):
            self._send(send, spec)
        else:
            write = job.board.site.database.write(jobs.start, job.stored.id)
            write.add_done_callback(functools.partial(self._started, send, self._turn))

    def was_put_back(self) -> None:
        self._turn += 1
        self._job.requeue_in_store([])

    def wrote_output(self) -> None:
        self._job.notify()

    def ended(self) -> None:
        job = self._job
        del self._job  # the two point at each other
        job.conclude(self)

    def _started(
        self, send: Callable[[Payload], None], turn: int, write: asyncio.Future[JobSpec]
    ) -> None:
        error = write.exception()
        if self.is_over or turn != self._turn:
            return
        if error:
            self._job.board.farm.fail(self, self._job.board.site.failure_from(error))
        else:
            self._send(send, write.result())

    def _send(self, send: Callable[[Payload], None], spec: JobSpec) -> None:
        site, self.sent_at = self._job.board.site, time.monotonic()
        assert isinstance(spec, TaskSpec)
        self._job.board.farm.start_clock(self, spec.timeout)
        self.capture = self._job.capture = site.new_capture()
        site.version += 1
        if isinstance(spec.arguments, Parcel):
            send((spec.function, Spilled(str(site.blobs.path(spec.arguments.name))), False))
        else:
            send((spec.function, spec.arguments, False))
