"""Applies events to the job machine, and carries out its instructions."""

import asyncio
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import cast

from msgspec.structs import replace

from metewand_daemon.dispatch import job_model
from metewand_daemon.dispatch.job_model import Ending, State
from metewand_daemon.dispatch.jobs import Jobs
from metewand_daemon.dispatch.queue import JobQueue, Place
from metewand_daemon.errors import SetupError
from metewand_daemon.protocol.jobs import JobInfo
from metewand_daemon.supervisor.failures import failure_from, log
from metewand_daemon.supervisor.jobs.finish_hook import FinishHook
from metewand_daemon.supervisor.jobs.live_job import LiveJob
from metewand_daemon.supervisor.jobs.machine_sharing import MachineSharing
from metewand_daemon.supervisor.jobs.recorder import JobRecorder
from metewand_daemon.supervisor.pools.driver import TaskTree
from metewand_daemon.supervisor.pools.manager import PoolManager


class Scheduler:
    """Holds the jobs that have not ended. Whatever happens to one goes through `apply`."""

    def __init__(
        self,
        machine: Jobs,
        queue: JobQueue,
        pools: PoolManager,
        sharing: MachineSharing,
        recorder: JobRecorder,
        hook: FinishHook,
        on_change: Callable[[], None],
    ) -> None:
        self._machine = machine
        self._queue = queue
        self._pools = pools
        self._sharing = sharing
        self._recorder = recorder
        self._hook = hook
        self._on_change = on_change
        pools.after_each_dispatch(self._start_exclusive_job)

    def apply(self, *events: job_model.JobEvent | job_model.Paused | job_model.Closed) -> None:
        """Moves the jobs, does what that calls for, and starts whatever may start now."""
        for event in events:
            for instruction in self._machine.handle(event):
                self._carry_out(cast(LiveJob, instruction.job), instruction)
        self._pools.dispatch()

    @property
    def is_empty(self) -> bool:
        return not self._machine.live

    def find(self, job_id: int | None) -> LiveJob | None:
        return cast(LiveJob | None, self._machine.live.get(job_id or 0))

    def count(self, *states: State) -> int:
        return sum(len(self._machine.by_state[state]) for state in states)

    def jobs_in(self, *states: State) -> list[LiveJob]:
        by_state = self._machine.by_state
        return [cast(LiveJob, job) for state in states for job in by_state[state].values()]

    async def wait_for_end(self, job_id: int) -> None:
        while job := self.find(job_id):
            await job.changed()

    async def wait_until_gone(self, job: LiveJob) -> None:
        """Waits for a job's end, and for that of a step which ends with it."""
        await self.wait_for_end(job.id)
        for step in self._machine.steps_of(job):
            await self.wait_for_end(step.id)

    def describe(self, info: JobInfo) -> JobInfo:
        """Adds to a job's stored information what only the running daemon knows."""
        if job := self.find(int(info.job)):
            return replace(info, waiting_for=self._awaited_by(job))
        if ending := self._machine.unrecorded.get(int(info.job)):
            return replace(info, state=ending.state, failure=ending.failure)
        return info

    def describe_listed(self, infos: Sequence[JobInfo]) -> list[JobInfo]:
        """Describes jobs, and gives the queued ones their places, in one walk along the line."""
        wanted = self._machine.by_state["queued"].keys() & {int(info.job) for info in infos}
        line = enumerate(self._queue, 1)
        found = ((str(place.job_id), number) for number, place in line if place.job_id in wanted)
        places = dict(itertools.islice(found, len(wanted)))
        return [replace(self.describe(info), place=places.get(info.job)) for info in infos]

    def hindrance(self, place: Place) -> str | None:
        """Says what a queued job or call waits for, unless that is only a worker."""
        if self._queue.is_paused(place):
            by = self._queue.paused_by
            return "the queue, which is paused" + f" (by {by})" * bool(by)
        if blocker := self._queue.blocker_of(place):
            return f"job {blocker.job_id}" if blocker.job_id else "an executor's calls"
        return self._sharing.obstacle if place.pool is None or self._queue.is_held(place) else None

    def _carry_out(self, job: LiveJob, instruction: job_model.Instruction) -> None:
        match instruction:
            case job_model.Begin():
                job.begin(self._recorder.start(job))
            case job_model.RecordEnd(ending=ending):
                write = self._recorder.end(job, ending)
                write.add_done_callback(functools.partial(self._recorded, job))
                if job.kind not in ("task", "check", "profile") and not job.step_of:
                    self._hook.wake()
            case job_model.AnnounceEnd():
                if not (job.ending and job.ending.resumes_at_start):
                    job.caller.release()
                job.notify()
            case job_model.RecordRequeued(outputs=outputs):
                self._recorder.requeue(job, outputs)
            case job_model.Kill():
                job.kill()
            case job_model.EndCalls(calls=calls, failure=failure):
                self._pools.fail(cast(list[TaskTree], calls), failure)

    def _recorded(self, job: LiveJob, write: asyncio.Future[None]) -> None:
        if error := write.exception():
            failure = failure_from(error)
            log.error("Job %d: %s", job.id, failure.message)
            self.apply(job_model.CommitFailed(job, failure))
        else:
            self.apply(job_model.Committed(job))

    def _start_exclusive_job(self) -> None:
        self._on_change()
        try:
            place = self._sharing.update()
        except SetupError as error:
            ending = Ending("failed", failure_from(error))
            self.apply(job_model.Aborted(self._job_at(self._queue.next_exclusive()), ending))
        else:
            if place:
                self.apply(job_model.Started(self._job_at(place)))

    def _job_at(self, place: Place | None) -> job_model.TrackedJob:
        assert place and place.job_id
        return self._machine.live[place.job_id]

    def _awaited_by(self, job: LiveJob) -> str | None:
        if job.state == "blocked":
            return f"job {self._machine.prerequisite_of(job).id}"
        for step in self._machine.steps_of(job):
            if step.state == "queued" and (hindrance := self.hindrance(step.place)):
                return hindrance
        if job.state != "queued":
            return None if job.state == "finishing" else job.activity
        return self.hindrance(job.place) or self._pools.obstacle(job.place.pool or "")
