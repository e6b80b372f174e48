"""The requests that change jobs which are under way: cancelling, pausing and delivering."""

import asyncio
import os
from pathlib import Path

from metewand_daemon.dispatch.jobs import Aborted, Ending, Paused, interruption
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import JobInfo, Parcel
from metewand_daemon.store import jobs
from metewand_daemon.store.database import Database
from metewand_daemon.supervisor.jobs.scheduler import Scheduler
from metewand_daemon.supervisor.path_checks import user_name
from metewand_daemon.supervisor.runs.job import RunJob
from metewand_daemon.supervisor.server.queries import job_id
from metewand_daemon.supervisor.server.sessions import Session
from metewand_worker.outcomes import Failure


class JobControl:
    def __init__(self, scheduler: Scheduler, database: Database) -> None:
        self._scheduler = scheduler
        self._database = database

    async def cancel(self, session: Session, request: requests.Cancel) -> JobInfo:
        job, user = job_id(request.job), session.user
        owner = (await self._database.read(jobs.info, job)).user
        if owner != user and not request.any_user:
            raise UsageError(f"Job {job} belongs to {owner}. Add --any-user to cancel it anyway.")
        if live := self._scheduler.find(job):
            if request.resumable and live.kind == "run":  # it goes on only when somebody asks
                ending = interruption(job, "run", True, 0, f"It was interrupted by {user}.")
            else:
                ending = Ending("cancelled", Failure("cancelled", f"It was cancelled by {user}."))
            self._scheduler.apply(Aborted(live, ending))
            await self._scheduler.wait_for_end(job)
        return self._scheduler.describe(await self._database.read(jobs.info, job))

    async def set_paused(self, _: Session, request: requests.SetPaused) -> None:
        await self._database.write(jobs.set_paused, request.paused)
        self._scheduler.apply(Paused(request.paused))

    async def deliver(self, session: Session, request: requests.Deliver) -> None:
        job, encoded = job_id(request.job), request.delivery
        if isinstance(encoded, Parcel):
            encoded = await asyncio.to_thread(_read_and_remove, session.transfers.take(encoded))
        owner = (await self._database.read(jobs.info, job)).user
        if session.user not in (owner, user_name(os.geteuid())):  # the coordinator is the second
            raise UsageError(f"Job {job} belongs to {owner}, and takes no attempts from others.")
        live = self._scheduler.find(job)
        if not isinstance(live, RunJob) or live.state != "remote":
            raise UsageError(f"Job {job} is not running on a cluster.")
        await live.deliver(encoded)


def _read_and_remove(path: Path) -> bytes:
    try:
        return path.read_bytes()
    finally:
        path.unlink()
