"""Durable jobs that haven't ended: their place in the queue, and who waits for them."""

import asyncio
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable

import msgspec

from metewand_daemon.dispatch.queue import Place
from metewand_daemon.errors import SetupError
from metewand_daemon.protocol.jobs import JobInfo
from metewand_daemon.store import jobs, recovery
from metewand_daemon.store.jobs import Ending, QueuedJob
from metewand_daemon.store.outputs import Capture, KeptOutput
from metewand_daemon.supervisor.jobs.machine_lock import MachineLock
from metewand_daemon.supervisor.jobs.start_batching import Express
from metewand_daemon.supervisor.pools.manager import Farm
from metewand_daemon.supervisor.site import Site, log
from metewand_worker.outcomes import Failure

# The lock's release is no event that the loop could wait for.
_MACHINE_LOCK_RETRY_SECONDS = 0.1


class LiveJob(ABC):
    __slots__ = ("_watchers", "board", "capture", "place", "stored")
    place: Place

    def __init__(self, board: "Board", stored: QueuedJob) -> None:
        self.board = board
        self.stored = stored
        self.capture: Capture | None = None  # output that isn't in the store yet
        self._watchers: list[asyncio.Future[None]] = []

    @abstractmethod
    def abort(self, ending: Ending) -> None:
        """Ends the job's processes, and then the job, unless it is ending already."""

    def forget(self, ending: Ending) -> None:  # noqa: B027
        """The job has ended, and its end is committed."""

    @property
    def is_attached(self) -> bool:
        return False

    @property
    def activity(self) -> str | None:
        """What a running job is waiting for, if that is worth saying."""
        return None

    def interrupt(self, cause: str) -> None:
        stored = self.stored
        self.abort(
            recovery.interruption(
                stored.id, stored.kind, self.is_attached, stored.retries_left, cause
            )
        )

    def take_output(self) -> list[KeptOutput]:
        capture, self.capture = self.capture, None
        return [capture.kept(self.stored.title)] if capture and capture.size else []

    def changed(self) -> asyncio.Future[None]:
        """Resolves at the next event or output, or at the job's end."""
        self._watchers = [watcher for watcher in self._watchers if not watcher.done()]
        self._watchers.append(asyncio.get_running_loop().create_future())
        return self._watchers[-1]

    def notify(self) -> None:
        watchers, self._watchers = self._watchers, []
        for watcher in watchers:
            if not watcher.done():
                watcher.set_result(None)


class Gate(Place):
    """The place of a job that has the machine to itself."""

    __slots__ = ("start",)

    def __init__(self, priority: int, start: Callable[[SetupError | None], None]) -> None:
        super().__init__(None, priority)
        self.start = start


class Board:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.farm = Farm(site)
        self.queue = self.farm.queue
        self.live: dict[int, LiveJob] = {}
        self.by_place: dict[Place, LiveJob] = {}
        self.elsewhere: set[LiveJob] = set()  # running on a cluster, and so in no queue
        self.express = Express(site)
        self.machine_lock = MachineLock()
        self.on_change: Callable[[], None] = lambda: None
        self._unrecorded: dict[int, Ending] = {}  # the disk was too full even for that
        self._retry: asyncio.TimerHandle | None = None
        self.farm.driver.after_each_event = self._after_event

    def add(self, job: LiveJob) -> None:
        self.live[job.stored.id] = job
        self._unrecorded.pop(job.stored.id, None)
        self.by_place[job.place] = job
        self.queue.add(job.place)

    def try_again(self, job: LiveJob, place: Place) -> None:
        """The job keeps its turn, so a run that was behind it stays behind it."""
        self.queue.add_in_place_of(place, job.place)
        job.place = place
        self.by_place[place] = job
        self.farm.dispatch()

    def finish(self, job: LiveJob, ending: Ending, at_leisure: bool = False) -> None:
        """Whoever waits hears of the end only after it is committed."""
        write = self.site.database.write_at_leisure if at_leisure else self.site.database.write
        write(jobs.end, job.stored.id, ending).add_done_callback(
            functools.partial(self._recorded, job, ending)
        )

    def let_go(self, job: LiveJob) -> None:
        """The job has had the machine to itself, and needs it no longer."""
        del self.by_place[job.place]
        self.machine_lock.release()
        self.queue.remove(job.place)
        self.farm.dispatch()

    async def wait_for_end(self, job_id: int) -> None:
        while job := self.live.get(job_id):
            await job.changed()

    def describe(self, info: JobInfo) -> JobInfo:
        """Adds what only the running daemon knows."""
        if job := self.live.get(int(info.job)):
            is_queued = info.state == "queued"
            waiting_for = self._obstacle(job) if is_queued else job.activity
            return msgspec.structs.replace(info, waiting_for=waiting_for)
        if ending := self._unrecorded.get(int(info.job)):
            return msgspec.structs.replace(info, state=ending.state, failure=ending.failure)
        return info

    def _recorded(self, job: LiveJob, ending: Ending, write: asyncio.Future[None]) -> None:
        if error := write.exception():
            failure = self.site.failure_from(error)
            log.error("Job %d: %s", job.stored.id, failure.message)
            bare = Ending("failed", failure, cut_off_a_batch=ending.cut_off_a_batch)
            if ending != bare:  # with less to write, and the reserve given up, it may fit
                self.finish(job, bare)
                return
            self._unrecorded[job.stored.id] = ending
        del self.live[job.stored.id]
        self.elsewhere.discard(job)
        job.forget(ending)
        job.notify()
        if job.place is self.queue.has_the_machine:
            self.let_go(job)
        else:
            self.site.version += 1
            self.on_change()

    def _after_event(self) -> None:
        self.site.version += 1
        self.on_change()
        self._open_the_gate()

    def _open_the_gate(self) -> None:
        gate = self.queue.next_exclusive()
        if not isinstance(gate, Gate):
            self.machine_lock.stop_waiting()
            return
        self.express.take_back()  # now, so that its commit falls in no measurement
        obstacle = None
        try:
            if not self.machine_lock.try_to_take():
                if self._retry:
                    self._retry.cancel()
                loop = asyncio.get_running_loop()
                self._retry = loop.call_later(_MACHINE_LOCK_RETRY_SECONDS, self._open_the_gate)
                return
        except SetupError as error:
            obstacle = error
        self.queue.start(gate)
        self.site.version += 1
        self.on_change()
        gate.start(obstacle)

    def _obstacle(self, job: LiveJob) -> str | None:
        place = job.place
        if place in self.queue.running or place not in self.by_place:
            return None
        if self.queue.paused:
            return "the queue, which is paused"
        if blocker := self.queue.blocker_of(place):
            other = self.by_place.get(blocker)
            return f"job {other.stored.id}" if other else "an executor's calls"
        if place.pool is None:
            return f"another daemon's job, which holds {self.machine_lock.path}"
        return f'a worker in the pool "{place.pool}"'


def cancellation(user: str) -> Ending:
    return Ending("cancelled", Failure("cancelled", f"It was cancelled by {user}."))


def interruption_by(user: str, job: int) -> Ending:
    """As a foreground run's, whatever the run: it goes on only when somebody asks."""
    return recovery.interruption(job, "run", True, 0, f"It was interrupted by {user}.")
