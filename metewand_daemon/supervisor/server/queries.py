"""The requests that only read: a job's state, events and output, and the overview."""

import asyncio
import itertools
import os
import time

from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import Event, JobInfo, JobResult, Output, RunDetails
from metewand_daemon.protocol.overview import Overview, PoolGauges
from metewand_daemon.protocol.requests import EventPage, OutputPage
from metewand_daemon.store import jobs, outputs, runs
from metewand_daemon.supervisor.jobs.scheduler import Board
from metewand_daemon.supervisor.runs.job import RunJob
from metewand_daemon.supervisor.server.sessions import Session

_MAX_LISTED = 1000
_QUEUED_IN_OVERVIEW = 20


def _is_job_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19


def job_id(text: str) -> int:
    if not _is_job_id(text):
        raise jobs.no_such_job(repr(text[:40]))
    return int(text)


class Readers:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._site = board.site
        self._read = board.site.database.read
        self._started_at = time.time()
        self._overview: Overview | None = None
        self._gauges: tuple[int, list[PoolGauges]] = (-1, [])

    async def info(self, job: int) -> JobInfo:
        return self._board.describe(await self._read(jobs.info, job))

    async def get_job(self, session: Session, request: requests.GetJob) -> JobInfo:
        if request.job is not None:
            return await self.info(job_id(request.job))
        kinds = request.kinds or ["run", "task", "exec"]
        latest = await self._read(jobs.latest, session.user, request.directory, kinds)
        return self._board.describe(latest)

    async def list_jobs(self, _: Session, request: requests.ListJobs) -> list[JobInfo]:
        before = None if request.before is None else job_id(request.before)
        limit = min(request.limit, _MAX_LISTED)
        found = await self._read(jobs.listing, limit, request.states, before)
        return list(map(self._board.describe, found))

    async def wait_job(self, session: Session, request: requests.WaitJob) -> JobResult | None:
        job = job_id(request.job)
        if request.timeout is not None and job in self._board.live:
            try:
                async with asyncio.timeout(request.timeout):
                    await self._board.wait_for_end(job)
            except TimeoutError:
                return None
        return (await self.wait_jobs(session, requests.WaitJobs(jobs=[request.job])))[0]

    async def wait_jobs(self, _: Session, request: requests.WaitJobs) -> list[JobResult]:
        ids = list(map(job_id, request.jobs[:_MAX_LISTED]))
        while True:
            for job in reversed(ids):  # the last will mostly end last, so this wakes least
                await self._board.wait_for_end(job)
            results = await self._read(jobs.results, ids)
            if not any(job in self._board.live for job in ids):  # as after a `resume`
                return [
                    JobResult(info=self._board.describe(it.info), value=it.value, raised=it.raised)
                    for it in results
                ]

    async def get_run(self, _: Session, request: requests.GetRun) -> RunDetails:
        return await self._read(runs.details, job_id(request.job))

    async def read_attempts(
        self, _: Session, request: requests.ReadAttempts
    ) -> requests.AttemptPage:
        job = job_id(request.job)
        return await self._read(runs.attempts, job, request.position, request.failed_only)

    def is_acknowledgement(self, session: Session, request: requests.ReadEvents) -> bool:
        """If so, the run has taken the request over."""
        live = self._board.live.get(int(request.job)) if _is_job_id(request.job) else None
        return isinstance(live, RunJob) and live.acknowledge(session, request)

    async def read_events(self, _: Session, request: requests.ReadEvents) -> EventPage:
        job, cursor = job_id(request.job), request.cursor
        while True:
            live = self._board.live.get(job)
            events = None
            if isinstance(live, RunJob):
                events = live.recent_events(cursor)
            changed = live.changed() if live and not events else None
            if events is None:
                events = await self._read(runs.events, job, cursor)
            if events:
                return EventPage(events=events, cursor=cursor + len(events))
            if changed is None:
                ended = Event(event="job_finished", state=(await self.info(job)).state)
                return EventPage(events=[ended], cursor=cursor)
            await changed

    async def read_output(self, _: Session, request: requests.ReadOutput) -> OutputPage:
        """Output that is still being captured counts as the row that it will be stored in."""
        job, (number, offset) = job_id(request.job), request.cursor
        await self.info(job)
        while True:
            live = self._board.live.get(job)
            changed = live.changed() if live else None
            capture = live.capture if live else None
            found = []
            stored = await self._read(outputs.page, job, number)
            for kept in stored:
                if data := kept.since(offset):
                    found.append(Output(source=kept.source, slot=kept.slot, data=data))
                number, offset = number + 1, 0
            if stored and not found:  # it had all been read before it was stored
                continue
            if not found and live and capture and live.capture is capture and capture.size > offset:
                kept = capture.kept(live.stored.title)
                found = [Output(source=kept.source, slot=None, data=kept.since(offset))]
                offset = kept.size
            if found or not (request.follow and changed):
                return OutputPage(outputs=found, cursor=(number, offset))
            await changed

    def gauges(self) -> list[PoolGauges]:
        if self._gauges[0] != self._site.version:
            self._gauges = self._site.version, self._board.farm.gauges()
        return self._gauges[1]

    async def get_overview(self, _: Session, request: requests.GetOverview) -> Overview | None:
        version = self._site.version
        if request.known_version == version:
            return None
        if self._overview is None or self._overview.version != version:
            self._overview = await self._take_overview(version)
        return self._overview

    async def _take_overview(self, version: int) -> Overview:
        board, queue = self._board, self._board.queue
        running = [job for place in queue.running if (job := board.by_place.get(place))]
        running += board.elsewhere
        front = itertools.islice(queue, _MAX_LISTED)
        queued = [job for place in front if (job := board.by_place.get(place))]
        lanes = [lane for job in running if isinstance(job, RunJob) for lane in job.lanes()]
        counts, pools = (len(queue.running) + len(board.elsewhere), queue.length), self.gauges()
        listed = [job.stored.id for job in running + queued[:_QUEUED_IN_OVERVIEW]]
        infos = list(map(board.describe, await self._read(jobs.infos, listed)))
        return Overview(
            version=version,
            pid=os.getpid(),
            started_at=self._started_at,
            paused=queue.paused,
            pools=pools,
            lanes=lanes,
            running_count=counts[0],
            queued_count=counts[1],
            running=infos[: len(running)],
            queued=infos[len(running) :],
        )
