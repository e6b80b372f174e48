"""Jobs that have the machine to themselves. A command is the simple kind; `runs` has the other."""

import asyncio
import functools
from abc import abstractmethod
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from metewand_daemon.dispatch.jobs import Aborted, Ending, Stopped
from metewand_daemon.dispatch.queue import Place
from metewand_daemon.protocol.jobs import ExecSpec, JobSpec
from metewand_daemon.store.jobs import QueuedJob
from metewand_daemon.supervisor.background import Spawn
from metewand_daemon.supervisor.checkouts import remove_soon
from metewand_daemon.supervisor.deadlines import Deadline, job_limit
from metewand_daemon.supervisor.failures import failure_from, log
from metewand_daemon.supervisor.jobs.live_job import LiveJob, Report
from metewand_daemon.supervisor.jobs.machine_lock import HELD_VARIABLE
from metewand_daemon.supervisor.pools.runtimes import variables_or_own
from metewand_daemon.supervisor.processes.spawner import Spawner
from metewand_worker.outcomes import Failure

_GRACE_SECONDS = 5  # from SIGTERM to SIGKILL


class ExclusiveJob(LiveJob):
    """Runs `work` in a task of its own, and reports its end only after its clean-up."""

    def __init__(
        self,
        stored: QueuedJob,
        report: Report,
        spawn: Spawn,
        max_job_time: float | None,
        is_attached: bool = False,
    ) -> None:
        super().__init__(stored, report, is_attached)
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


class ExecJob(ExclusiveJob):
    """Runs one command."""

    def __init__(
        self,
        stored: QueuedJob,
        report: Report,
        spawn: Spawn,
        max_job_time: float | None,
        spawner: Spawner,
        private_directory: Path,
    ) -> None:
        super().__init__(stored, report, spawn, max_job_time)
        self._spawner = spawner
        self._private_directory = private_directory

    async def work(self, spec: JobSpec, clean_up: AsyncExitStack) -> Ending:
        assert isinstance(spec, ExecSpec)
        if spec.directory is None:
            self._private_directory.mkdir()
            clean_up.push_async_callback(remove_soon, self._private_directory)
        directory = spec.directory or str(self._private_directory)
        variables = variables_or_own(spec.variables) | {HELD_VARIABLE: "1"}
        process = self._spawner.spawn(spec.command, variables, directory)
        clean_up.push_async_callback(process.terminate, _GRACE_SECONDS)
        self.capture, process.on_output = process.capture, self.notify
        await process.gone()
        if process.status is None:
            message = f'Can\'t run "{spec.command[0]}" in {directory}: {process.error}.'
            return Ending("failed", Failure("setup_failure", message))
        if process.status:
            failure = Failure("command_failure", f"The command {process.how_it_ended}.")
            return Ending("failed", failure, exit_status=process.status)
        return Ending("succeeded", exit_status=0)
