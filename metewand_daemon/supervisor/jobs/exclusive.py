"""Jobs that have the machine to themselves. `commands` has one kind, and `runs` the other."""

import asyncio
import functools
from abc import abstractmethod
from contextlib import AsyncExitStack

from msgspec.structs import replace

from metewand_daemon.dispatch.job_model import Aborted, Ending, Stopped
from metewand_daemon.dispatch.queue import Place
from metewand_daemon.protocol.jobs import ExecSpec, JobSpec
from metewand_daemon.store.jobs import QueuedJob
from metewand_daemon.supervisor.background import Spawn
from metewand_daemon.supervisor.deadlines import Deadline, job_limit
from metewand_daemon.supervisor.failures import failure_from, log
from metewand_daemon.supervisor.jobs.live_job import LiveJob, Report
from metewand_daemon.supervisor.pools.callers import Caller


class ExclusiveJob(LiveJob):
    """Runs `work` in a task of its own, and reports its end only after its clean-up."""

    def __init__(
        self,
        stored: QueuedJob,
        caller: Caller,
        report: Report,
        spawn: Spawn,
        max_job_time: float | None,
        is_attached: bool = False,
    ) -> None:
        super().__init__(stored, caller, report, is_attached)
        self._spawn = spawn
        self._max_job_time = max_job_time
        self._cancel_scope: asyncio.Timeout | None = None

    @abstractmethod
    async def work(self, spec: JobSpec, clean_up: AsyncExitStack) -> Ending:
        """Does the job. It may be cancelled anywhere, but what it leaves on `clean_up` isn't."""

    def complete(self, ending: Ending) -> Ending:
        """Adds to the ending what is known only once every process is gone."""
        return replace(ending, outputs=self.take_output())

    def new_place(self) -> Place:
        return Place(None, self.priority)

    def begin(self, recorded: asyncio.Future[JobSpec]) -> None:
        log.info("Job %d (%s) started.", self.id, self.kind)
        self._spawn(self._run(recorded))

    def kill(self) -> None:
        if self._cancel_scope:
            self._cancel_scope.reschedule(0)

    async def _run(self, recorded: asyncio.Future[JobSpec]) -> None:
        try:
            async with AsyncExitStack() as clean_up:
                ending = await self._work_until_aborted(await recorded, clean_up)
            ending = self.complete(ending)
        except Exception as error:
            ending = self.complete(Ending("failed", failure_from(error)))
        log.info("Job %d (%s) %s.", self.id, self.kind, ending.state)
        self.report(Stopped(self, ending))

    async def _work_until_aborted(self, spec: JobSpec, clean_up: AsyncExitStack) -> Ending:
        timeout = spec.timeout if isinstance(spec, ExecSpec) else None
        if limit := job_limit(timeout, self._max_job_time):
            time_out = functools.partial(self.report, Aborted(self, Ending("failed", limit[1])))
            clean_up.callback(Deadline(limit[0], time_out).cancel)
        try:
            async with asyncio.timeout(None) as self._cancel_scope:
                return self.abortion or await self.work(spec, clean_up)
        except TimeoutError:
            if not self.abortion:
                raise
            return self.abortion
        finally:
            self._cancel_scope = None
