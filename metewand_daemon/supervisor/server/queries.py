"""The requests that only read: a job's state, events and output, and the overview."""

import asyncio
import itertools
import time

from msgspec.structs import replace

from metewand_daemon.dispatch.jobs import why_endless
from metewand_daemon.dispatch.queue import JobQueue
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import (
    FINDABLE,
    Event,
    JobInfo,
    JobResult,
    Output,
    RunDetails,
    SearchDetails,
)
from metewand_daemon.protocol.overview import Overview
from metewand_daemon.protocol.requests import EventPage, OutputPage, Welcome
from metewand_daemon.store import jobs, logs, outputs, runs, searches
from metewand_daemon.store.database import Database
from metewand_daemon.supervisor.jobs.scheduler import Scheduler
from metewand_daemon.supervisor.pools.manager import PoolManager
from metewand_daemon.supervisor.runs.events import EventLog
from metewand_daemon.supervisor.server.sessions import Session, is_run

_MAX_LISTED = 1000
_QUEUED_IN_OVERVIEW = 20


def job_id(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise jobs.no_such_job(repr(text[:40]))
    return int(text)


class Queries:
    def __init__(
        self,
        scheduler: Scheduler,
        queue: JobQueue,
        pools: PoolManager,
        database: Database,
        command_logs: logs.Logs,
        welcome: Welcome,
    ) -> None:
        self._scheduler = scheduler
        self._queue = queue
        self._pools = pools
        self._database = database
        self._read = database.read
        self._logs = command_logs
        self._welcome = welcome
        self._started_at = time.time()
        self._version = int(self._started_at * 1e6)  # so that no earlier daemon's is taken for ours
        self._overview: Overview | None = None

    async def hello(self, session: Session, request: requests.Hello) -> Welcome:
        return replace(self._welcome, refusal=session.refusal)

    async def info(self, job: int) -> JobInfo:
        return self._scheduler.describe(await self._read(jobs.info, job))

    async def get_job(self, session: Session, request: requests.GetJob) -> JobInfo:
        if request.job is not None:
            return await self.info(job_id(request.job))
        kinds = request.kinds or FINDABLE
        latest = await self._read(jobs.latest, session.user, request.directory, kinds)
        return self._scheduler.describe(latest)

    async def list_jobs(self, session: Session, request: requests.ListJobs) -> list[JobInfo]:
        before = None if request.before is None else job_id(request.before)
        limit = min(request.limit, _MAX_LISTED)
        since = 0 if request.since is None else time.time() - request.since
        async with session.room_for_reply():
            found = await self._read(
                jobs.listing, limit, request.states, before, request.label, request.user, since
            )
        return self._scheduler.describe_listed(found)

    async def wait_job(self, session: Session, request: requests.WaitJob) -> JobResult | None:
        job = job_id(request.job)
        self._refuse_endless_wait(session, job)
        if request.timeout is not None and self._scheduler.find(job):
            try:
                async with asyncio.timeout(request.timeout):
                    await self._scheduler.wait_for_end(job)
            except TimeoutError:
                return None
        return (await self.wait_jobs(session, requests.WaitJobs(jobs=[request.job])))[0]

    async def wait_jobs(self, session: Session, request: requests.WaitJobs) -> list[JobResult]:
        ids = list(map(job_id, request.jobs[:_MAX_LISTED]))
        while True:
            self._refuse_endless_wait(session, *ids)
            for job in reversed(ids):  # the last will mostly end last, so this wakes least
                await self._scheduler.wait_for_end(job)
            async with session.room_for_reply():
                results = await self._read(jobs.results, ids)
            if not any(map(self._scheduler.find, ids)):  # as after a `resume`
                return [replace(it, info=self._scheduler.describe(it.info)) for it in results]

    async def get_run(self, session: Session, request: requests.GetRun) -> RunDetails:
        async with session.room_for_reply():
            return await self._read(runs.details, job_id(request.job))

    async def get_search(self, session: Session, request: requests.GetSearch) -> SearchDetails:
        async with session.room_for_reply():
            return await self._read(searches.details, job_id(request.job), request.conditions)

    async def read_attempts(
        self, session: Session, request: requests.ReadAttempts
    ) -> requests.AttemptPage:
        job = job_id(request.job)
        async with session.room_for_reply():
            return await self._read(runs.attempts, job, request.position, request.failed_only)

    async def read_events(self, session: Session, request: requests.ReadEvents) -> EventPage:
        job = job_id(request.job)
        if client := session.as_client_of(request.job):
            client.acknowledge(request.cursor, request.lag)
            await client.is_due.wait()
        self._refuse_endless_wait(session, job)
        while True:
            live = self._scheduler.find(job)
            changed = live.changed() if live else None
            log = live.events if is_run(live) else EventLog(self._database, job)
            async with session.room_for_reply():
                page = await log.read(request.cursor, request.skipped_attempts)
            if page.events:
                return page
            if changed is None:
                ended = Event(event="job_finished", state=(await self.info(job)).state)
                return replace(page, events=[ended])
            await changed

    async def read_output(self, session: Session, request: requests.ReadOutput) -> OutputPage:
        """Gives output from the cursor on, whose number counts a log's bytes and then the rows.

        What is still being captured counts as the next row.
        """
        job, (number, offset) = job_id(request.job), request.cursor
        info = await self.info(job)
        if request.follow:
            self._refuse_endless_wait(session, job)
        while True:
            live = self._scheduler.find(job)
            changed = live.changed() if live else None
            capture = live.capture if live else None
            found, stored, log_size = [], [], 0
            async with session.room_for_reply():
                if info.kind == "exec":
                    log = self._logs.path(job)
                    logged, after, log_size = await asyncio.to_thread(logs.read, log, number)
                    if logged:
                        found = [
                            Output(source=info.title, slot=None, data=data, stream=stream)
                            for stream, data in logged
                        ]
                        end = log_size if live else None
                        return OutputPage(outputs=found, cursor=(after, 0), end=end)
                if not (live and info.kind == "exec"):  # whose log may have grown since
                    stored = await self._read(outputs.page, job, number - log_size)
            for kept in stored:
                if data := kept.since(offset):
                    found.append(Output(source=kept.source, slot=kept.slot, data=data))
                number, offset = number + 1, 0
            if stored and not found:  # it had all been read before it was stored
                continue
            if not found and live and capture and live.capture is capture and capture.size > offset:
                kept = capture.kept(live.title)
                found = [Output(source=kept.source, slot=None, data=kept.since(offset))]
                offset = kept.size
            if found or not (request.follow and changed):
                return OutputPage(outputs=found, cursor=(number, offset))
            await changed

    async def get_overview(self, _: Session, request: requests.GetOverview) -> Overview | None:
        """Looks afresh, and counts a new version if anything differs. So none is ever stale."""
        overview = replace(await self._take_overview(), version=self._version)
        if overview != self._overview:
            self._version += 1
            self._overview = replace(overview, version=self._version)
        return None if request.known_version == self._version else self._overview

    def _refuse_endless_wait(self, session: Session, *ids: int) -> None:
        if turn := session.find_turn():
            for job in filter(None, map(self._scheduler.find, ids)):
                if reason := why_endless(turn, job):
                    raise UsageError(reason)

    async def _take_overview(self) -> Overview:
        scheduler, queue = self._scheduler, self._queue
        running = scheduler.jobs_in("running", "remote")
        front = (place.job_id for place in itertools.islice(queue, _MAX_LISTED))
        blocked = (job.id for job in scheduler.jobs_in("blocked")[:_QUEUED_IN_OVERVIEW])
        queued = [*filter(None, front), *blocked][:_QUEUED_IN_OVERVIEW]
        overview = Overview(
            version=0,
            pid=self._welcome.pid,
            started_at=self._started_at,
            paused=queue.paused,
            pools=self._pools.gauges(),
            lanes=[lane for job in running if is_run(job) for lane in job.lanes()],
            running_count=len(queue.running) + scheduler.count("remote"),
            queued_count=queue.length + scheduler.count("blocked"),
            running=[],
            queued=[],
        )
        stored = await self._read(jobs.infos, [*(job.id for job in running), *queued])
        infos = scheduler.describe_listed(stored)
        return replace(overview, running=infos[: len(running)], queued=infos[len(running) :])
