"""Checks jobs and lets them into the queue: by submission, by `resume`, or from the last daemon."""

import asyncio
import contextlib
import itertools
import math
import shlex
import sqlite3
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

import msgspec

from metewand_daemon.dispatch.job_model import Ending, Submitted, TrackedJob
from metewand_daemon.dispatch.queue import Turn
from metewand_daemon.errors import LimitExceeded, MetewandError, StorageError, UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import (
    RESUMABLE,
    ExecSpec,
    JobInfo,
    JobKind,
    Parcel,
    RunSpec,
    SearchSpec,
    Submission,
    TaskSpec,
    blobs_of,
)
from metewand_daemon.store import jobs, prerequisites
from metewand_daemon.store.blobs import Blobs, Pins
from metewand_daemon.store.database import Database
from metewand_daemon.store.jobs import NewJob, QueuedJob
from metewand_daemon.supervisor import path_checks
from metewand_daemon.supervisor.checkouts import remove_soon
from metewand_daemon.supervisor.config import Config
from metewand_daemon.supervisor.failures import failure_from
from metewand_daemon.supervisor.jobs.live_job import LiveJob
from metewand_daemon.supervisor.jobs.scheduler import Scheduler
from metewand_daemon.supervisor.pools.callers import Caller, Callers
from metewand_daemon.supervisor.pools.manager import PoolManager
from metewand_daemon.supervisor.pools.runtimes import Runtimes, TaskRuntime, require_blobs
from metewand_daemon.supervisor.server.queries import job_id
from metewand_daemon.supervisor.server.sessions import Session, is_run
from metewand_worker import values

_JOBS_PER_TURN = 1000  # of the loop, when many are queued
_MAX_TEXT = 4096
_MAX_DEPENDENCIES = 1_000_000  # of one submission
_MAX_COMMAND_BYTES = 100_000
_MAX_NUMBER = 1_000_000_000  # for priorities, retries and timeouts
_RESUMABLE_FAILURES = ("storage_failure", "timeout", "internal_error", "repeatedly_interrupted")

# From a stored job, its caller, its runtime if it is a task, and whether a client is attached.
MakeJob = Callable[[QueuedJob, Caller, TaskRuntime | None, bool], LiveJob]
_RuntimesByName = dict[str | None, TaskRuntime]


class Admission:
    def __init__(
        self,
        config: Config,
        database: Database,
        blobs: Blobs,
        runtimes: Runtimes,
        callers: Callers,
        pools: PoolManager,
        scheduler: Scheduler,
        make_job: MakeJob,
    ) -> None:
        self._config = config
        self._database = database
        self._blobs = blobs
        self._runtimes = runtimes
        self._callers = callers
        self._pools = pools
        self._scheduler = scheduler
        self._make_job = make_job
        self._resuming: set[int] = set()
        self._arriving = 0  # jobs that have a place in the queue, but aren't in it yet
        self._queueing = asyncio.Lock()  # held while stored jobs are on their way into the queue

    async def recover(self, queued: Iterable[QueuedJob]) -> list[Submitted]:
        """Gives the events that queue the last daemon's jobs. Those that can't run here fail."""
        made: dict[int, TrackedJob] = {}
        for stored in queued:
            try:
                runtime = await self._runtimes.find(stored.runtime) if stored.runtime else None
                if stored.pool:
                    self._pools.require_pool(stored.pool)
                caller = self._callers.recover(stored.user, stored.surroundings)
            except (MetewandError, OSError) as error:
                await self._database.write(
                    jobs.end, stored.id, Ending("failed", failure_from(error))
                )
            else:
                made[stored.id] = self._make_job(stored, caller, runtime, False)
        self._callers.delete_unrecovered()
        after = await self._database.read(prerequisites.of_queued)
        others = set().union(*after.values()) - made.keys()
        known = made | await self._database.read(prerequisites.as_ended, others, True)
        return [Submitted(job, [known[it] for it in after.get(id, ())]) for id, job in made.items()]

    async def submit(self, session: Session, request: requests.Submit) -> list[str]:
        with session.caller(self._callers, request.surroundings) as caller:
            return await self._submit(session, caller, request)

    async def _submit(
        self, session: Session, caller: Caller, request: requests.Submit
    ) -> list[str]:
        """Checks each group of jobs, stores them all in one commit, and then queues them.

        The groups that came as parcels wait on disk, so a submission may be larger than memory.
        """
        pins, runtimes = Pins(), _RuntimesByName()
        files: list[Path] = []
        turn = session.find_turn()
        after_ids = set(map(job_id, request.after))
        after = await self._find_prerequisites(after_ids, may_be_cleaned=False) if after_ids else []
        with contextlib.ExitStack() as held:

            async def check(group: list[Submission]) -> list[NewJob]:
                held.callback(self._give_back_room, await self._take_room(session.user, group))
                return [
                    await self._validate(session, caller, each, pins, runtimes) for each in group
                ]

            first = await check(request.jobs)
            for parcel in request.more_jobs:
                files.append(file := session.transfers.take(parcel))
                held.callback(remove_soon, file)
                group = await asyncio.to_thread(_read_group, file, self._config.max_message_bytes)
                checked = msgspec.msgpack.encode(await check(group))
                await asyncio.to_thread(file.write_bytes, checked)
            added = await self._database.write(
                _add, first, files, session.user, request.attached or bool(turn), after_ids
            )
        for submission in request.jobs:
            if isinstance(submission.spec, RunSpec | ExecSpec | SearchSpec):
                session.pins.digests.difference_update(blobs_of(submission.spec))
        await self._queue_all(session, caller, added, runtimes, request.attached, after, turn)
        return [str(each if isinstance(each, int) else each.id) for each in added]

    async def wait_until_queued(self) -> None:
        """Waits until the scheduler knows every stored job, since an unknown one seems ended."""
        async with self._queueing:
            pass

    async def resume(self, session: Session, request: requests.Resume) -> JobInfo:
        job, turn = job_id(request.job), session.find_turn()
        info = self._scheduler.describe(await self._database.read(jobs.info, job))
        if info.kind not in RESUMABLE:
            raise UsageError(f"Job {job} is not a benchmark run. Submit it again instead.")
        if self._scheduler.find(job) or job in self._resuming:
            raise UsageError(f"Job {job} is under way. `metewand wait {job}` waits for it.")
        could_go_on = info.failure and info.failure.code in _RESUMABLE_FAILURES
        if info.state != "interrupted" and not could_go_on:
            raise UsageError(f"Job {job} is {info.state}. Only an interrupted run can be resumed.")
        self._resuming.add(job)
        try:
            with session.caller(self._callers, request.surroundings) as caller:
                file = await caller.store_for(await self._database.read(jobs.spec_of, job))
                after_ids = await self._database.read(prerequisites.of, job)
                after = await self._find_prerequisites(after_ids, may_be_cleaned=True)
                stored = await self._database.write(
                    jobs.requeue, job, request.attached or bool(turn), file
                )
                self._enqueue(
                    session, [self._make_job(stored, caller, None, request.attached)], after, turn
                )
        finally:
            self._resuming.remove(job)
        return self._scheduler.describe(await self._database.read(jobs.info, job))

    async def _find_prerequisites(
        self, ids: Collection[int], may_be_cleaned: bool
    ) -> list[TrackedJob]:
        """Takes the live ones before it reads the store, so that no end falls between the two."""
        await self.wait_until_queued()
        live = {job: self._scheduler.find(job) for job in ids}
        ended = await self._database.read(prerequisites.as_ended, ids, may_be_cleaned)
        return [live[job] or ended[job] for job in ids]

    def _room(self) -> int:
        waiting = self._scheduler.count("blocked", "queued") + self._arriving
        return self._config.max_queued_jobs - waiting

    async def _take_room(self, user: str, group: list[Submission]) -> int:
        """Reserves places in the queue, and says how many. Jobs that are sent again need none."""
        count = len(group)
        if count > self._room():
            count -= await self._database.read(jobs.count_known, user, [it.key for it in group])
        if count and count > self._room():
            raise LimitExceeded(
                "The queue would pass the daemon's `max_queued_jobs` of "
                f"{self._config.max_queued_jobs:,}, so none of these jobs was queued. "
                "Wait for some jobs to end, or raise that setting."
            )
        self._arriving += count
        return count

    def _give_back_room(self, count: int) -> None:
        self._arriving -= count

    async def _queue_all(
        self,
        session: Session,
        caller: Caller,
        added: list[QueuedJob | int],
        runtimes: _RuntimesByName,
        attached: bool,
        after: list[TrackedJob],
        turn: Turn | None,
    ) -> None:
        """Queues the new ones among the stored jobs, and lets the loop turn between many."""
        new = [each for each in added if isinstance(each, QueuedJob)]
        self._arriving += len(new)
        async with self._queueing:
            for start in range(0, len(new), _JOBS_PER_TURN):
                if start:
                    await asyncio.sleep(0)
                some = new[start : start + _JOBS_PER_TURN]
                self._give_back_room(len(some))
                made = [
                    self._make_job(it, caller, runtimes.get(it.runtime), attached) for it in some
                ]
                self._enqueue(session, made, after, turn)

    def _enqueue(
        self, session: Session, new: list[LiveJob], after: list[TrackedJob], turn: Turn | None
    ) -> None:
        self._scheduler.apply(*(Submitted(job, after, turn) for job in new))
        for job in new:
            if job.is_attached and is_run(job):
                session.attach(job)

    async def _validate(
        self,
        session: Session,
        caller: Caller,
        submission: Submission,
        pins: Pins,
        runtimes: _RuntimesByName,
    ) -> NewJob:
        spec = submission.spec
        check_priority(submission.priority)
        for name in ("key", "label", "directory"):
            if len(getattr(submission, name) or "") > _MAX_TEXT:
                raise LimitExceeded(f"A job's {name} may have {_MAX_TEXT} characters at most.")
        file = await caller.store_for(spec)
        if isinstance(spec, RunSpec):
            from metewand_daemon.supervisor.runs.validation import validate_run

            async with session.threads:
                title, total, until_sure = await asyncio.to_thread(
                    validate_run, spec, self._config.max_snapshot_bytes, self._blobs, pins
                )
            kind: JobKind = "check" if spec.check_only else "profile" if spec.profile_of else "run"
            return NewJob(submission, kind, title, total, file, until_sure, session.search)
        if isinstance(spec, SearchSpec):
            async with session.threads:
                await asyncio.to_thread(_validate_search, spec, self._blobs, pins)
            return NewJob(submission, spec.kind, spec.title[:_MAX_TEXT], surroundings=file)
        if spec.timeout is not None:
            _check_number("timeout", spec.timeout, math.ulp(0))
        if isinstance(spec, ExecSpec):
            if spec.input and not await asyncio.to_thread(self._blobs.has, spec.input, pins):
                raise StorageError("The command's input is not in the store. Submit it again.")
            return NewJob(
                submission,
                "exec",
                await asyncio.to_thread(_validate_command, spec),
                surroundings=file,
            )
        _check_number("retries", spec.retries, 0)
        self._pools.require_pool(spec.pool)
        if spec.runtime not in runtimes:
            runtimes[spec.runtime] = await self._runtimes.find(spec.runtime)
        if isinstance(spec.arguments, Parcel):
            spec = await self._keep_arguments(session, spec, spec.arguments, pins)
            submission = msgspec.structs.replace(submission, spec=spec)
        return NewJob(submission, "task", _title_of(spec), surroundings=file)

    async def _keep_arguments(
        self, session: Session, spec: TaskSpec, parcel: Parcel, pins: Pins
    ) -> TaskSpec:
        if parcel.name in session.pins.digests:  # it is a blob already, as for `retry`
            return spec
        if parcel.size > values.MAX_BYTES:
            raise LimitExceeded("A task's arguments may take 4 GiB at most.")
        digest = await asyncio.to_thread(self._blobs.take, session.transfers.take(parcel), pins)
        return msgspec.structs.replace(spec, arguments=Parcel(name=digest, size=parcel.size))


def _read_group(file: Path, max_bytes: int) -> list[Submission]:
    if file.stat().st_size > max_bytes:
        raise LimitExceeded("A parcel of `more_jobs` may take `max_message_size` at most.")
    try:
        group: list[Submission] = msgspec.msgpack.decode(file.read_bytes(), type=requests.JobGroup)
    except (ValueError, RecursionError, MemoryError, msgspec.DecodeError) as error:
        raise UsageError(f"A parcel of `more_jobs` holds no list of jobs: {error}") from None
    return group


def _add(
    connection: sqlite3.Connection,
    first: list[NewJob],
    files: Sequence[Path],
    user: str,
    attached: bool,
    after: Collection[int],
) -> list[QueuedJob | int]:
    """Stores the first group of jobs, and then each file's, in the store's thread."""
    more = (msgspec.msgpack.decode(file.read_bytes(), type=list[NewJob]) for file in files)
    groups = itertools.chain([first], more)
    added = [job for group in groups for job in jobs.add(connection, group, user, attached)]
    if len(added) * len(after) > _MAX_DEPENDENCIES:
        raise LimitExceeded(
            f"{len(added):,} jobs that each wait for {len(after):,} are past the limit of "
            f"{_MAX_DEPENDENCIES:,} pairs. Let them wait for one job that waits for the others."
        )
    if after:
        prerequisites.add(connection, (it.id for it in added if isinstance(it, QueuedJob)), after)
    return added


def check_priority(priority: int) -> None:
    _check_number("priority", priority, -_MAX_NUMBER)


def _check_number(name: str, number: float, least: float) -> None:
    if not least <= number <= _MAX_NUMBER:
        lower = "above 0" if 0 < least < 1 else f"at least {least:,}"
        raise UsageError(f"`{name}` is {number}. It must be {lower} and at most {_MAX_NUMBER:,}.")


def _title_of(spec: TaskSpec) -> str:
    function = spec.function
    where = function.path.rpartition("/")[2] if function.path else function.module
    return f"{where}:{function.name}"[:_MAX_TEXT]


def _validate_search(spec: SearchSpec, blobs: Blobs, pins: Pins) -> None:
    path_checks.usable_interpreter(spec.python)
    path_checks.check_directory(spec.directory)
    require_blobs(list(blobs_of(spec)), blobs, pins)


def _validate_command(spec: ExecSpec) -> str:
    title = shlex.join(spec.command)
    if not spec.command or not spec.command[0] or "\0" in title:
        raise UsageError("A command needs a program, and can't hold a NUL character.")
    if len(title.encode()) > _MAX_COMMAND_BYTES:
        raise LimitExceeded(f"A command may take {_MAX_COMMAND_BYTES:,} bytes at most.")
    path_checks.check_directory(spec.directory)
    path_checks.check_variables(spec.variables)
    return title[:_MAX_TEXT]
