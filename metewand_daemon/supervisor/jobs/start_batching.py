"""Which queued tasks are cleared to start at once. `store/clearances.py` says why that is safe."""

import asyncio
import functools
import time
from collections.abc import Callable, Iterable

from metewand_daemon.protocol.jobs import JobSpec
from metewand_daemon.store import clearances
from metewand_daemon.supervisor.site import Site

QUICK_SECONDS = 0.005  # beside a longer task, a commit is no great cost
MOST_CLEARED = 128
# A power cut interrupts whatever is cleared, so clearances that aren't used soon are taken back.
_EXPIRY_SECONDS = 0.1


class Express:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._database = site.database
        self._boot = clearances.boot_id()
        self._log = clearances.StartLog(site.state_dir.started_tasks)
        self._cleared: dict[int, JobSpec] = {}
        self._asked_for: set[int] = set()
        self._unmarked: set[int] = set()  # started, though the store doesn't say so yet
        self._listed: set[int] = set()  # in the store
        self._is_trusted = True
        self._expiry: asyncio.TimerHandle | None = None

    async def recover(self) -> None:
        await self._database.write(clearances.settle, self._boot, self._log.read())
        self._log.clear()

    def top_up(self, upcoming: Callable[[], Iterable[int]]) -> None:
        """A quick task has ended. `upcoming` gives the next few that have never been tried."""
        if self._asked_for or len(self._cleared) > MOST_CLEARED // 2 or not self._is_trusted:
            return
        if new := [job for job in upcoming() if job not in self._cleared]:
            self._asked_for = asked = set(new)
            self._record(new).add_done_callback(functools.partial(self._receive, asked))
            if self._expiry:
                self._expiry.cancel()
            self._expiry = asyncio.get_running_loop().call_later(_EXPIRY_SECONDS, self.take_back)

    def start(self, job: int) -> JobSpec | None:
        """The task's spec if it may start now, and None if its start must be committed first."""
        self._asked_for.discard(job)
        spec = self._cleared.pop(job, None)
        if spec is None:
            return None
        try:
            self._log.add(job)
        except OSError:
            return None
        self._unmarked.add(job)
        mark = self._database.write_at_leisure(clearances.mark_running, job, time.time())
        mark.add_done_callback(functools.partial(self._marked, job))
        return spec

    def strike(self, job: int) -> None:
        """The task will be queued again, and must not look as if that try had begun."""
        if job in self._listed:
            self._unmarked.discard(job)
            self._record([]).add_done_callback(lambda write: write.exception())

    def take_back(self) -> None:
        if self._expiry:
            self._expiry.cancel()
            self._expiry, self._cleared, self._asked_for = None, {}, set()
            self._record([]).add_done_callback(lambda write: write.exception())

    def _record(self, new: list[int]) -> asyncio.Future[dict[int, JobSpec]]:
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
            self._site.version += 1
