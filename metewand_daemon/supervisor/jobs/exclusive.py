"""Jobs that have the machine to themselves. A command is the simple kind; `runs` has the other."""

import asyncio
from abc import abstractmethod

import msgspec

from metewand_daemon.errors import SetupError
from metewand_daemon.protocol.jobs import ExecSpec, JobSpec
from metewand_daemon.store import jobs
from metewand_daemon.store.jobs import Ending, QueuedJob
from metewand_daemon.supervisor.checkouts import remove_soon
from metewand_daemon.supervisor.jobs.machine_lock import HELD_VARIABLE
from metewand_daemon.supervisor.jobs.scheduler import Board, Gate, LiveJob
from metewand_daemon.supervisor.pools.runtimes import variables_or_own
from metewand_daemon.supervisor.processes.spawner import Process
from metewand_daemon.supervisor.site import log
from metewand_worker.outcomes import Failure


class ExclusiveJob(LiveJob):
    def __init__(self, board: Board, stored: QueuedJob) -> None:
        super().__init__(board, stored)
        self.site = board.site
        self.place = Gate(stored.priority, self._start)
        self._work: asyncio.Task[Ending] | None = None
        self._abortion: Ending | None = None

    @abstractmethod
    async def work(self, spec: JobSpec) -> Ending:
        """May be cancelled at any point."""

    @abstractmethod
    async def wind_up(self, ending: Ending) -> Ending:
        """Ends every process of the job, and adds to the ending what is known only then."""

    def abort(self, ending: Ending) -> None:
        if self._abortion:
            return
        self._abortion = ending
        if self._work:
            self._work.cancel()
        else:
            self.board.queue.remove(self.place)
            del self.board.by_place[self.place]
            self.board.finish(self, ending)
            self.board.farm.dispatch()

    def _start(self, obstacle: SetupError | None) -> None:
        self._work = self.site.spawn(self._begin(obstacle))
        self.site.spawn(self._see_through(self._work))

    async def _begin(self, obstacle: SetupError | None) -> Ending:
        if obstacle:
            raise obstacle
        log.info("Job %d (%s) started.", self.stored.id, self.stored.kind)
        spec = await self.site.database.write(jobs.start, self.stored.id)
        self.site.version += 1
        limit = self.site.time_limit(spec.timeout if isinstance(spec, ExecSpec) else None)
        loop = asyncio.get_running_loop()
        timer = limit and loop.call_later(limit[0], self.abort, Ending("failed", limit[1]))
        try:
            return await self.work(spec)
        finally:
            if timer:
                timer.cancel()

    async def _see_through(self, work: asyncio.Task[Ending]) -> None:
        await asyncio.wait([work])
        if work.cancelled():
            assert self._abortion
            ending = self._abortion
        elif error := work.exception():
            ending = Ending("failed", self.site.failure_from(error))
        else:
            ending = work.result()
        ending = await self.wind_up(ending)
        log.info("Job %d (%s) %s.", self.stored.id, self.stored.kind, ending.state)
        self.board.finish(self, ending)


class ExecJob(ExclusiveJob):
    _process: Process | None = None

    async def work(self, spec: JobSpec) -> Ending:
        assert isinstance(spec, ExecSpec)
        site = self.site
        name = site.processes.new_name()
        if spec.directory is None:
            (site.state_dir.scratch / name).mkdir()
        directory = spec.directory or str(site.state_dir.scratch / name)
        environment = site.workers.base_environment | variables_or_own(spec.variables)
        self.capture = site.new_capture()
        process = self._process = site.processes.spawn(
            name, spec.command, environment | {HELD_VARIABLE: "1"}, directory, self.capture
        )
        process.on_output = self.notify
        await process.gone()
        if process.status is None:
            message = f'Can\'t run "{spec.command[0]}" in {directory}: {process.error}.'
            return Ending("failed", Failure("setup_failure", message))
        if process.status:
            failure = Failure("command_failure", f"The command {process.how_it_ended}.")
            return Ending("failed", failure, exit_status=process.status)
        return Ending("succeeded", exit_status=0)

    async def wind_up(self, ending: Ending) -> Ending:
        if self._process:
            self._process.kill()
            await self._process.gone()
            await remove_soon(self.site.state_dir.scratch / self._process.name)
        return msgspec.structs.replace(ending, outputs=self.take_output())
