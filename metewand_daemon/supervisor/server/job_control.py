"""The requests that act on jobs which exist: cancel, move, retry, pause and deliver."""

import asyncio
import os
from pathlib import Path

from metewand_daemon.dispatch.job_model import Aborted, Ending, Paused, Reprioritized, interruption
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import RESUMABLE, JobInfo, Parcel
from metewand_daemon.store import inputs, jobs
from metewand_daemon.store.blobs import Blobs
from metewand_daemon.store.database import Database
from metewand_daemon.supervisor.jobs.commands import ExecJob
from metewand_daemon.supervisor.jobs.scheduler import Scheduler
from metewand_daemon.supervisor.jobs.searches import SearchJob
from metewand_daemon.supervisor.path_checks import user_name
from metewand_daemon.supervisor.server.admission import Admission, check_priority
from metewand_daemon.supervisor.server.queries import job_id
from metewand_daemon.supervisor.server.retries import resubmission
from metewand_daemon.supervisor.server.sessions import Session, is_run
from metewand_worker.outcomes import Failure


class JobControl:
    def __init__(
        self, scheduler: Scheduler, admission: Admission, database: Database, blobs: Blobs
    ) -> None:
        self._admission = admission
        self._scheduler = scheduler
        self._database = database
        self._blobs = blobs

    async def cancel(self, session: Session, request: requests.Cancel) -> JobInfo:
        job, user = job_id(request.job), session.user
        await self._require_own([job], user, request.any_user, "cancel")
        if live := self._scheduler.find(job):
            if request.resumable and live.kind in RESUMABLE:  # it goes on only when somebody asks
                ending = interruption(job, live.kind, True, 0, f"It was interrupted by {user}.")
            else:
                ending = _cancelled_by(user)
            self._scheduler.apply(Aborted(live, ending))
            await self._scheduler.wait_until_gone(live)
        return self._scheduler.describe(await self._database.read(jobs.info, job))

    async def cancel_jobs(self, session: Session, request: requests.CancelJobs) -> list[str]:
        scheduler, user = self._scheduler, session.user
        if request.jobs is None:
            everyones = scheduler.jobs_in("blocked", "queued", "running", "remote")
            live = [job for job in everyones if request.any_user or job.user == user]
            live = [job for job in live if not job.step_of]  # which ends with its search
        else:
            ids = list(dict.fromkeys(map(job_id, request.jobs)))
            await self._require_own(ids, user, request.any_user, "cancel")
            live = list(filter(None, map(scheduler.find, ids)))
        live.sort(key=lambda job: job.state == "running")  # last, or its worker would take the next
        ending = _cancelled_by(user)
        scheduler.apply(*(Aborted(job, ending) for job in live))
        for job in reversed(live):
            await scheduler.wait_until_gone(job)
        ended = (job.id for job in live if job.ending and job.ending.failure is ending.failure)
        return list(map(str, sorted(ended)))

    async def set_priority(self, session: Session, request: requests.SetPriority) -> JobInfo:
        job = job_id(request.job)
        check_priority(request.priority)
        await self._require_own([job], session.user, request.any_user, "move")
        live = self._scheduler.find(job)
        if not live or live.state not in ("blocked", "queued"):
            raise UsageError(
                f"Job {job} has {'started' if live else 'ended'}, and only a queued job can be "
                "moved. `metewand jobs --state queued` lists those."
            )
        await self._database.write(jobs.set_priority, job, request.priority)
        self._scheduler.apply(Reprioritized(live, request.priority))
        return self._scheduler.describe_listed([await self._database.read(jobs.info, job)])[0]

    async def retry(self, session: Session, request: requests.Retry) -> str:
        job = job_id(request.job)
        await self._require_own([job], session.user, request.any_user, "retry")
        if self._scheduler.find(job):
            raise UsageError(f"Job {job} has not ended. Wait for it, or `metewand cancel {job}`.")
        info = await self._database.read(jobs.info, job)
        spec = await self._database.read(jobs.spec_of, job)
        again = await resubmission(info, spec, request, self._blobs, session.pins)
        return (await self._admission.submit(session, again))[0]

    async def give_input(self, session: Session, request: requests.GiveInput) -> bool:
        job = job_id(request.job)
        live = self._scheduler.find(job)
        if not isinstance(live, ExecJob) or live.user != session.user or live.late_input.done():
            return False
        is_beginning = request.has_begun and not live.input_has_begun
        live.promise_input(request.has_begun or bool(request.input))
        if request.input:
            if not await asyncio.to_thread(self._blobs.has, request.input, session.pins):
                raise UsageError("The input has not been stored. Send it as a blob first.")
            await self._database.write(inputs.add, job, request.input)
            if not live.late_input.done():
                live.late_input.set_result(request.input)
        elif is_beginning:
            await self._database.write(inputs.add, job, None)
        return True

    async def set_paused(self, session: Session, request: requests.SetPaused) -> None:
        await self._database.write(jobs.set_paused, request.paused and session.user)
        self._scheduler.apply(Paused(request.paused, session.user))

    def others_work(self, user: str) -> list[str]:
        """Names the other users' jobs that a stop would interrupt."""
        live = self._scheduler.jobs_in("running", "remote", "queued", "blocked")
        return [
            f"job {it.id} of {it.user}"
            for it in live
            if it.user != user and it.is_cut_off_by_a_stop
        ]

    async def deliver(self, session: Session, request: requests.Deliver) -> None:
        job, encoded = job_id(request.job), request.delivery
        if isinstance(encoded, Parcel):
            encoded = await asyncio.to_thread(_read_and_remove, session.transfers.take(encoded))
        owner = (await self._database.read(jobs.info, job)).user
        if session.user not in (owner, user_name(os.geteuid())):  # the coordinator is the second
            raise UsageError(f"Job {job} belongs to {owner}, and takes no attempts from others.")
        live = self._scheduler.find(job)
        if not (is_run(live) or isinstance(live, SearchJob)) or live.state != "remote":
            raise UsageError(f"Job {job} is not running on a cluster.")
        await live.deliver(encoded)

    async def _require_own(self, ids: list[int], user: str, any_user: bool, verb: str) -> None:
        for info in await self._database.read(jobs.infos, ids):
            if info.user != user and not any_user:
                raise UsageError(
                    f"Job {info.job} belongs to {info.user}. Add --any-user to {verb} it anyway."
                )


def _cancelled_by(user: str) -> Ending:
    return Ending("cancelled", Failure("cancelled", f"It was cancelled by {user}."))


def _read_and_remove(path: Path) -> bytes:
    try:
        return path.read_bytes()
    finally:
        path.unlink()
