"""Checks jobs and lets them into the queue: by submission, by `resume`, or from the last daemon."""

import asyncio
import math
import shlex
from collections.abc import Callable, Iterable

import msgspec

from metewand_daemon.dispatch.jobs import Ending, Submitted
from metewand_daemon.errors import LimitExceeded, MetewandError, UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import (
    ExecSpec,
    JobInfo,
    Parcel,
    RunSpec,
    Submission,
    TaskSpec,
    blobs_of,
)
from metewand_daemon.store import jobs
from metewand_daemon.store.blobs import Blobs, Pins
from metewand_daemon.store.database import Database
from metewand_daemon.store.jobs import NewJob, QueuedJob
from metewand_daemon.supervisor import path_checks
from metewand_daemon.supervisor.config import Config
from metewand_daemon.supervisor.failures import failure_from
from metewand_daemon.supervisor.jobs.live_job import LiveJob
from metewand_daemon.supervisor.jobs.scheduler import Scheduler
from metewand_daemon.supervisor.pools.manager import PoolManager
from metewand_daemon.supervisor.pools.runtimes import Runtimes, TaskRuntime
from metewand_daemon.supervisor.runs.job import RunJob
from metewand_daemon.supervisor.runs.validation import validate_run
from metewand_daemon.supervisor.server.queries import job_id
from metewand_daemon.supervisor.server.sessions import Session
from metewand_worker import values

_MAX_TEXT = 4096
_MAX_COMMAND_BYTES = 100_000
_MAX_NUMBER = 1_000_000_000  # for priorities, retries and timeouts
_RESUMABLE_FAILURES = ("storage_failure", "timeout", "internal_error", "repeatedly_interrupted")

# From a stored job, its runtime if it is a task, and whether a client is attached to it.
MakeJob = Callable[[QueuedJob, TaskRuntime | None, bool], LiveJob]


class Admission:
    def __init__(
        self,
        config: Config,
        database: Database,
        blobs: Blobs,
        runtimes: Runtimes,
        pools: PoolManager,
        scheduler: Scheduler,
        make_job: MakeJob,
    ) -> None:
        self._config = config
        self._database = database
        self._blobs = blobs
        self._runtimes = runtimes
        self._pools = pools
        self._scheduler = scheduler
        self._make_job = make_job
        self._resuming: set[int] = set()
        self._arriving = 0  # jobs that have a place in the queue, but aren't in it yet

    async def recover(self, queued: Iterable[QueuedJob]) -> list[Submitted]:
        """Gives the events that queue the last daemon's jobs. Those that can't run here fail."""
        events = []
        for stored in queued:
            try:
                runtime = await self._runtimes.find(stored.runtime) if stored.runtime else None
                if stored.pool:
                    self._pools.require_pool(stored.pool)
            except MetewandError as error:
                await self._database.write(
                    jobs.end, stored.id, Ending("failed", failure_from(error))
                )
            else:
                events.append(Submitted(self._make_job(stored, runtime, False)))
        return events

    async def set_surroundings(self, session: Session, request: requests.SetSurroundings) -> None:
        session.surroundings = request.surroundings

    async def submit(self, session: Session, request: requests.Submit) -> list[str]:
        count, limit = len(request.jobs), self._config.max_queued_jobs
        if count > self._room():  # those that are sent again need none
            keys = [submission.key for submission in request.jobs]
            count -= await self._database.read(jobs.count_known, session.user, keys)
        if count and count > self._room():
            raise LimitExceeded(
                f"The queue would pass the daemon's `max_queued_jobs` of {limit:,}. "
                "Wait for some jobs to end, or raise that setting."
            )
        self._arriving += count
        try:
            return await self._admit(session, request.jobs, request.attached)
        finally:
            self._arriving -= count

    async def resume(self, session: Session, request: requests.Resume) -> JobInfo:
        job = job_id(request.job)
        info = self._scheduler.describe(await self._database.read(jobs.info, job))
        if info.kind != "run":
            raise UsageError(f"Job {job} is not a benchmark run. Submit it again instead.")
        if self._scheduler.find(job) or job in self._resuming:
            raise UsageError(f"Job {job} is under way. `metewand wait {job}` waits for it.")
        could_go_on = info.failure and info.failure.code in _RESUMABLE_FAILURES
        if info.state != "interrupted" and not could_go_on:
            raise UsageError(f"Job {job} is {info.state}. Only an interrupted run can be resumed.")
        self._resuming.add(job)
        try:
            stored = await self._database.write(jobs.requeue, job, request.attached)
        finally:
            self._resuming.remove(job)
        self._enqueue(session, [self._make_job(stored, None, request.attached)])
        return self._scheduler.describe(await self._database.read(jobs.info, job))

    def _room(self) -> int:
        waiting = self._scheduler.count("blocked", "queued") + self._arriving
        return self._config.max_queued_jobs - waiting

    async def _admit(
        self, session: Session, submissions: list[Submission], attached: bool
    ) -> list[str]:
        pins, runtimes = Pins(), dict[str | None, TaskRuntime]()
        new_jobs = [await self._validate(session, each, pins, runtimes) for each in submissions]
        added = await self._database.write(jobs.add, new_jobs, session.user, attached)
        new = (each for each in added if isinstance(each, QueuedJob))
        self._enqueue(
            session, [self._make_job(it, runtimes.get(it.runtime), attached) for it in new]
        )
        for submission in submissions:
            if isinstance(submission.spec, RunSpec):
                session.pins.digests.difference_update(blobs_of(submission.spec))
        return [str(each if isinstance(each, int) else each.id) for each in added]

    def _enqueue(self, session: Session, new: list[LiveJob]) -> None:
        for job in new:
            job.surroundings = session.surroundings
        self._scheduler.apply(*map(Submitted, new))
        for job in new:
            if job.is_attached and isinstance(job, RunJob):
                session.attach(job)

    async def _validate(
        self,
        session: Session,
        submission: Submission,
        pins: Pins,
        runtimes: dict[str | None, TaskRuntime],
    ) -> NewJob:
        spec = submission.spec
        _check_number("priority", submission.priority, -_MAX_NUMBER)
        for name in ("key", "label", "directory"):
            if len(getattr(submission, name) or "") > _MAX_TEXT:
                raise LimitExceeded(f"A job's {name} may have {_MAX_TEXT} characters at most.")
        if isinstance(spec, RunSpec):
            async with session.threads:
                title, total = await asyncio.to_thread(
                    validate_run, spec, self._config.max_snapshot_bytes, self._blobs, pins
                )
            return NewJob(submission, "check" if spec.check_only else "run", title, total)
        if spec.timeout is not None:
            _check_number("timeout", spec.timeout, math.ulp(0))
        if isinstance(spec, ExecSpec):
            return NewJob(submission, "exec", await asyncio.to_thread(_validate_command, spec))
        _check_number("retries", spec.retries, 0)
        self._pools.require_pool(spec.pool)
        if spec.runtime not in runtimes:
            runtimes[spec.runtime] = await self._runtimes.find(spec.runtime)
        if isinstance(spec.arguments, Parcel):
            spec = await self._keep_arguments(session, spec, spec.arguments, pins)
            submission = msgspec.structs.replace(submission, spec=spec)
        return NewJob(submission, "task", _title_of(spec))

    async def _keep_arguments(
        self, session: Session, spec: TaskSpec, parcel: Parcel, pins: Pins
    ) -> TaskSpec:
        if parcel.size > values.MAX_BYTES:
            raise LimitExceeded("A task's arguments may take 4 GiB at most.")
        digest = await asyncio.to_thread(self._blobs.take, session.transfers.take(parcel), pins)
        return msgspec.structs.replace(spec, arguments=Parcel(name=digest, size=parcel.size))


def _check_number(name: str, number: float, least: float) -> None:
    if not least <= number <= _MAX_NUMBER:
        lower = "above 0" if 0 < least < 1 else f"at least {least:,}"
        raise UsageError(f"`{name}` is {number}. It must be {lower} and at most {_MAX_NUMBER:,}.")


def _title_of(spec: TaskSpec) -> str:
    function = spec.function
    where = function.path.rpartition("/")[2] if function.path else function.module
    return f"{where}:{function.name}"[:_MAX_TEXT]


def _validate_command(spec: ExecSpec) -> str:
    title = shlex.join(spec.command)
    if not spec.command or not spec.command[0] or "\0" in title:
        raise UsageError("A command needs a program, and can't hold a NUL character.")
    if len(title.encode()) > _MAX_COMMAND_BYTES:
        raise LimitExceeded(f"A command may take {_MAX_COMMAND_BYTES:,} bytes at most.")
    path_checks.check_directory(spec.directory)
    path_checks.check_variables(spec.variables)
    return title[:_MAX_TEXT]
