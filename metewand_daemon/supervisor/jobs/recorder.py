"""Writes each job's start, requeueing and end to the store.

Quick tasks share their commits: after one, those behind it are cleared to start without a commit
of their own. `store/clearances.py` says why that is safe. No caller needs to know of it.
"""

import asyncio
import functools
import itertools
import time
from pathlib import Path
from typing import Any

from metewand_daemon.dispatch.job_model import Ending, TrackedJob
from metewand_daemon.dispatch.queue import JobQueue
from metewand_daemon.protocol.captures import KeptOutput
from metewand_daemon.protocol.jobs import JobSpec
from metewand_daemon.store import clearances, jobs, recovery
from metewand_daemon.store.database import Database

_QUICK_SECONDS = 0.005  # beside a longer task, a commit is no great cost
_MOST_CLEARED = 128
# A power cut interrupts whatever is cleared, so clearances that aren't used soon are taken back.
_EXPIRY_SECONDS = 0.1


class JobRecorder:
    def __init__(self, database: Database, queue: JobQueue, start_log: Path) -> None:
        self._database = database
        self._queue = queue
        self._boot = clearances.boot_id()
        self._log = clearances.StartLog(start_log)
        self._began_at: dict[int, float] = {}  # of each running job
        self._requeued: set[int] = set()  # never cleared, since the log may name an earlier try
        self._cleared: dict[int, JobSpec] = {}
        self._asked_for: set[int] = set()
        self._unmarked: set[int] = set()  # started, though the store doesn't say so yet
        self._unwritten: dict[int, float] = {}  # those starts that their ends may take along
        self._listed: set[int] = set()  # in the store
        self._is_trusted = True
        self._expiry: asyncio.TimerHandle | None = None
        self._marking: asyncio.TimerHandle | None = None

    async def recover(self) -> list[jobs.QueuedJob]:
        """Settles the jobs that the last daemon left unfinished, and gives the queue."""
        await self._database.write(clearances.settle, self._boot, self._log.read())
        self._log.clear()
        return await self._database.write(recovery.recover)

    def start(self, job: TrackedJob) -> asyncio.Future[JobSpec]:
        """Gives the job's spec once it may begin, so that one that began never looks unstarted."""
        if job.place.pool is None:
            self.take_back()  # now, so that this commit falls in no measurement
        self._began_at[job.id] = time.monotonic()
        if spec := self._use_clearance(job.id):
            (cleared := asyncio.get_running_loop().create_future()).set_result(spec)
            return cleared
        write = self._database.write(jobs.start, job.id)
        write.add_done_callback(functools.partial(self._restart_clock, job.id))
        return write

    def requeue(self, job: TrackedJob, outputs: list[KeptOutput]) -> None:
        """If this write fails, so will the job's next start, which is the one that counts."""
        del self._began_at[job.id]
        self._mark_running()
        self._requeued.add(job.id)
        if job.id in self._listed:  # it must not look as if the next try had begun
            self._unmarked.discard(job.id)
            self._list([]).add_done_callback(_ignore_failure)
        write = self._database.write(jobs.put_back, job.id, job.retries, outputs)
        write.add_done_callback(_ignore_failure)

    def end(self, job: TrackedJob, ending: Ending) -> asyncio.Future[None]:
        self._requeued.discard(job.id)
        was_quick = time.monotonic() - self._began_at.pop(job.id, 0) < _QUICK_SECONDS
        write = self._database.write
        if was_quick and (pool := job.place.pool) and self._queue.next_in(pool):
            self._clear_next(pool)
            write = self._database.write_at_leisure
        ended = write(jobs.end, job.id, ending, started_at := self._unwritten.pop(job.id, None))
        if started_at:
            ended.add_done_callback(functools.partial(self._marked, job.id))
        return ended

    def take_back(self) -> None:
        """Withdraws every clearance that has not been used."""
        if self._expiry:
            self._expiry.cancel()
            self._expiry, self._cleared, self._asked_for = None, {}, set()
            self._list([]).add_done_callback(_ignore_failure)

    def _restart_clock(self, job: int, _: object) -> None:
        if job in self._began_at:
            self._began_at[job] = time.monotonic()

    def _use_clearance(self, job: int) -> JobSpec | None:
        self._asked_for.discard(job)
        spec = self._cleared.pop(job, None)
        if spec is None:
            return None
        try:
            self._log.add(job)
        except OSError:
            return None
        self._unmarked.add(job)
        self._unwritten[job] = time.time()
        if self._marking is None:
            self._marking = asyncio.get_running_loop().call_later(
                _QUICK_SECONDS, self._mark_running
            )
        return spec

    def _mark_running(self) -> None:
        """Writes the starts of the cleared tasks that are still running."""
        starts, self._unwritten, self._marking = self._unwritten, {}, None
        for job, started_at in starts.items():
            mark = self._database.write_at_leisure(clearances.mark_running, job, started_at)
            mark.add_done_callback(functools.partial(self._marked, job))

    def _clear_next(self, pool: str) -> None:
        if self._asked_for or len(self._cleared) > _MOST_CLEARED // 2 or not self._is_trusted:
            return
        upcoming = (it.job_id for it in itertools.islice(self._queue.admitted(pool), _MOST_CLEARED))
        new = [it for it in upcoming if it and it not in self._cleared and it not in self._requeued]
        if new:
            self._asked_for = asked = set(new)
            self._list(new).add_done_callback(functools.partial(self._receive, asked))
            if self._expiry:
                self._expiry.cancel()
            self._expiry = asyncio.get_running_loop().call_later(_EXPIRY_SECONDS, self.take_back)

    def _list(self, new: list[int]) -> asyncio.Future[dict[int, JobSpec]]:
        kept = [*self._cleared, *self._unmarked, *self._asked_for.difference(new)]
        self._listed = {*kept, *new}
        return self._database.write(clearances.record, self._boot, kept, new)

    def _receive(self, asked: set[int], write: asyncio.Future[dict[int, JobSpec]]) -> None:
        specs = {} if write.exception() else write.result()
        if asked is self._asked_for:
            self._cleared |= {job: spec for job, spec in specs.items() if job in asked}
            self._asked_for = set()

    def _marked(self, job: int, write: asyncio.Future[None]) -> None:
        if write.exception():
            self._is_trusted = False  # so the task stays in the list and the log
        else:
            self._unmarked.discard(job)


def _ignore_failure(write: asyncio.Future[Any]) -> None:
    write.exception()
