"""How a job gets onto the board: by submission, by `resume`, or from the last daemon."""

import asyncio
import math
import shlex

import msgspec

from metewand_daemon.errors import LimitExceeded, MetewandError, UsageError
from metewand_daemon.protocol.jobs import (
    ExecSpec,
    JobInfo,
    Parcel,
    RunSpec,
    Submission,
    TaskSpec,
    blobs_of,
)
from metewand_daemon.store import jobs, recovery
from metewand_daemon.store.blobs import Pins
from metewand_daemon.store.jobs import Ending, NewJob, QueuedJob
from metewand_daemon.supervisor import path_checks
from metewand_daemon.supervisor.jobs.durable_tasks import DurableTask
from metewand_daemon.supervisor.jobs.exclusive import ExecJob
from metewand_daemon.supervisor.jobs.scheduler import Board, LiveJob
from metewand_daemon.supervisor.pools.runtimes import Runtimes, TaskRuntime
from metewand_daemon.supervisor.runs.job import RunJob
from metewand_daemon.supervisor.runs.validation import vet_run
from metewand_daemon.supervisor.server.sessions import Session
from metewand_worker import values

_MAX_TEXT = 4096
_MAX_COMMAND_BYTES = 100_000
_MAX_NUMBER = 1_000_000_000  # for priorities, retries and timeouts
_RESUMABLE_FAILURES = ("storage_failure", "timeout", "internal_error", "repeatedly_interrupted")


class Admission:
    def __init__(self, board: Board) -> None:
        self.runtimes = Runtimes(board.site)
        self._board = board
        self._site = board.site
        self._resuming: set[int] = set()
        self._arriving = 0  # jobs that have a place in the queue, but aren't in it yet

    async def recover(self) -> None:
        await self._board.express.recover()
        for stored in await self._site.database.write(recovery.recover):
            try:
                runtime = await self.runtimes.find(stored.runtime) if stored.runtime else None
                if stored.pool:
                    self._board.farm.require_pool(stored.pool)
            except MetewandError as error:
                ending = Ending("failed", self._site.failure_from(error))
                await self._site.database.write(jobs.end, stored.id, ending)
            else:
                self._board.add(self._bring_to_life(stored, runtime, None))

    async def submit(
        self, session: Session, submissions: list[Submission], attached: bool
    ) -> list[str]:
        count, limit = len(submissions), self._site.config.max_queued_jobs
        if count > self._room():  # those that are sent again need none
            keys = [submission.key for submission in submissions]
            count -= await self._site.database.read(jobs.count_known, session.user, keys)
        if count and count > self._room():
            raise LimitExceeded(
                f"The queue would pass the daemon's `max_queued_jobs` of {limit:,}. "
                "Wait for some jobs to end, or raise that setting."
            )
        self._arriving += count
        try:
            return await self._admit(session, submissions, attached)
        finally:
            self._arriving -= count

    def _room(self) -> int:
        board = self._board
        running = sum(place in board.by_place for place in board.queue.running)
        return self._site.config.max_queued_jobs - (len(board.live) - running + self._arriving)

    async def _admit(
        self, session: Session, submissions: list[Submission], attached: bool
    ) -> list[str]:
        pins, runtimes = Pins(), dict[str | None, TaskRuntime]()
        new_jobs = [await self._vet(session, each, pins, runtimes) for each in submissions]
        added = await self._site.database.write(jobs.add, new_jobs, session.user, attached)
        sink = session if attached else None
        for stored, submission in zip(added, submissions, strict=True):
            if isinstance(stored, QueuedJob):
                self._board.add(self._bring_to_life(stored, runtimes.get(stored.runtime), sink))
            if isinstance(submission.spec, RunSpec):
                session.pins.digests.difference_update(blobs_of(submission.spec))
        self._board.farm.dispatch()
        return [str(each if isinstance(each, int) else each.id) for each in added]

    async def resume(self, session: Session, info: JobInfo, attached: bool) -> None:
        job = int(info.job)
        if info.kind != "run":
            raise UsageError(f"Job {job} is not a benchmark run. Submit it again instead.")
        if job in self._board.live or job in self._resuming:
            raise UsageError(f"Job {job} is under way. `metewand wait {job}` waits for it.")
        could_go_on = info.failure and info.failure.code in _RESUMABLE_FAILURES
        if info.state != "interrupted" and not could_go_on:
            raise UsageError(f"Job {job} is {info.state}. Only an interrupted run can be resumed.")
        self._resuming.add(job)
        try:
            stored = await self._site.database.write(jobs.requeue, job, attached)
        finally:
            self._resuming.remove(job)
        self._board.add(self._bring_to_life(stored, None, session if attached else None))
        self._board.farm.dispatch()

    def _bring_to_life(
        self, stored: QueuedJob, runtime: TaskRuntime | None, sink: Session | None
    ) -> LiveJob:
        if runtime:
            return DurableTask(self._board, stored, runtime)
        if stored.kind == "exec":
            return ExecJob(self._board, stored)
        return RunJob(self._board, stored, sink)

    async def _vet(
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
                title, total = await asyncio.to_thread(vet_run, self._site, spec, pins)
            return NewJob(submission, "check" if spec.check_only else "run", title, total)
        if spec.timeout is not None:
            _check_number("timeout", spec.timeout, math.ulp(0))
        if isinstance(spec, ExecSpec):
            return NewJob(submission, "exec", await asyncio.to_thread(_vet_command, spec))
        _check_number("retries", spec.retries, 0)
        self._board.farm.require_pool(spec.pool)
        if spec.runtime not in runtimes:
            runtimes[spec.runtime] = await self.runtimes.find(spec.runtime)
        if isinstance(spec.arguments, Parcel):
            spec = await self._keep_arguments(session, spec, spec.arguments, pins)
            submission = msgspec.structs.replace(submission, spec=spec)
        return NewJob(submission, "task", _title_of(spec))

    async def _keep_arguments(
        self, session: Session, spec: TaskSpec, parcel: Parcel, pins: Pins
    ) -> TaskSpec:
        if parcel.size > values.MAX_BYTES:
            raise LimitExceeded("A task's arguments may take 4 GiB at most.")
        digest = await asyncio.to_thread(
            self._site.blobs.take, session.transfers.take(parcel), pins
        )
        return msgspec.structs.replace(spec, arguments=Parcel(name=digest, size=parcel.size))


def _check_number(name: str, number: float, least: float) -> None:
    if not least <= number <= _MAX_NUMBER:
        lower = "above 0" if 0 < least < 1 else f"at least {least:,}"
        raise UsageError(f"`{name}` is {number}. It must be {lower} and at most {_MAX_NUMBER:,}.")


def _title_of(spec: TaskSpec) -> str:
    function = spec.function
    where = function.path.rpartition("/")[2] if function.path else function.module
    return f"{where}:{function.name}"[:_MAX_TEXT]


def _vet_command(spec: ExecSpec) -> str:
    title = shlex.join(spec.command)
    if not spec.command or not spec.command[0] or "\0" in title:
        raise UsageError("A command needs a program, and can't hold a NUL character.")
    if len(title.encode()) > _MAX_COMMAND_BYTES:
        raise LimitExceeded(f"A command may take {_MAX_COMMAND_BYTES:,} bytes at most.")
    path_checks.check_directory(spec.directory)
    path_checks.check_variables(spec.variables)
    return title[:_MAX_TEXT]
