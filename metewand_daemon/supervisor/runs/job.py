"""A run as a job: set it up, measure it here or on a cluster, and say how it ended."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack

from msgspec.structs import replace

from metewand_daemon.dispatch.batches import Bookmark
from metewand_daemon.dispatch.job_model import Aborted, Ending, WentRemote, interruption
from metewand_daemon.errors import StorageError
from metewand_daemon.protocol.jobs import JobSpec, RunSpec
from metewand_daemon.protocol.overview import LaneView
from metewand_daemon.store import jobs, runs
from metewand_daemon.store.database import Database
from metewand_daemon.store.jobs import QueuedJob
from metewand_daemon.supervisor.background import Spawn
from metewand_daemon.supervisor.failures import explain, log
from metewand_daemon.supervisor.jobs.exclusive import ExclusiveJob
from metewand_daemon.supervisor.jobs.live_job import Report
from metewand_daemon.supervisor.pools.callers import Caller
from metewand_daemon.supervisor.processes.spawner import Spawner
from metewand_daemon.supervisor.runs import cluster
from metewand_daemon.supervisor.runs.attached_client import AttachedClient
from metewand_daemon.supervisor.runs.attempt_records import AttemptRecords
from metewand_daemon.supervisor.runs.batch_driver import BatchDriver
from metewand_daemon.supervisor.runs.events import EventLog
from metewand_daemon.supervisor.runs.preparation import Preparation, RunStatus
from metewand_daemon.supervisor.runs.prepared_run import PreparedRun
from metewand_daemon.supervisor.runs.round_driver import RoundDriver
from metewand_daemon.supervisor.runs.worker_group import StepFailed, WorkerGroup
from metewand_worker.outcomes import Failure

_MOST_LOSSES = 5  # the run's own code may be what deletes the files


class RunJob(ExclusiveJob):
    """One go at a run or a `check`. A run that is resumed is a new `RunJob`."""

    def __init__(
        self,
        stored: QueuedJob,
        caller: Caller,
        report: Report,
        spawn: Spawn,
        max_job_time: float | None,
        is_attached: bool,
        database: Database,
        preparation: Preparation,
        spawner: Spawner,
        daemon_id: str,
    ) -> None:
        super().__init__(stored, caller, report, spawn, max_job_time, is_attached)
        self.events = EventLog(database, stored.id, self.notify)
        self.client = AttachedClient() if is_attached else None
        self._database = database
        self._preparation = preparation
        self._spawner = spawner
        self._daemon_id = daemon_id
        self._status = RunStatus()
        self._driver: BatchDriver | None = None

    @property
    def activity(self) -> str | None:
        return self._status.activity

    def lanes(self) -> list[LaneView]:
        return [lane.view() for lane in self._driver.lanes.values()] if self._driver else []

    def lose_client(self) -> None:
        """Interrupts a foreground run: after the batch in hand, or at once if there is none."""
        assert self.client
        self.client.lose("Its client went away.")
        if not self._driver:
            self.report(Aborted(self, self._interruption()))

    async def deliver(self, encoded: bytes) -> None:
        """Commits attempts that a cluster has measured."""
        rows, outputs, more = await asyncio.to_thread(cluster.read_delivery, encoded)
        await self._database.write(runs.add_batch, self.id, rows, outputs, more)
        if rows:
            self._status.activity = None
        self.notify()

    async def work(self, spec: JobSpec, clean_up: AsyncExitStack) -> Ending:
        """Does the run. If its files are deleted, it sets up again and repeats the batch."""
        assert isinstance(spec, RunSpec)
        here = await clean_up.enter_async_context(AsyncExitStack())
        losses = Counter[int | None]()  # by the position of the batch that each cut off
        while True:
            try:
                return await self._set_up_and_measure(spec, here, clean_up)
            except* FileNotFoundError as lost:
                error = explain(lost)
            batch = self._driver and self._driver.running
            losses[place := batch.position if batch else None] += 1
            if losses[place] == _MOST_LOSSES:
                raise StorageError(f"The run lost files {_MOST_LOSSES} times. {error}")
            log.warning("Job %d has lost some of its files, and sets up again.", self.id)
            await here.aclose()
            if driver := self._driver:
                self._driver = None
                await self._database.write(runs.count_cut_off, self.id, driver.close())

    def complete(self, ending: Ending) -> Ending:
        if self.client:
            self.client.is_due.set()
        driver, self._driver = self._driver, None
        if driver is None:
            return replace(ending, outputs=self._status.outputs)
        was_lost = ending.failure is not None and ending.failure.code == "storage_failure"
        was_cut_off = driver.running is not None or was_lost
        return replace(ending, outputs=driver.close(), cut_off_a_batch=was_cut_off)

    async def _set_up_and_measure(
        self, spec: RunSpec, here: AsyncExitStack, clean_up: AsyncExitStack
    ) -> Ending:
        prepared = await self._preparation.prepare(self.id, spec, self.caller, here, self._status)
        if isinstance(prepared, Ending):
            return prepared
        if spec.cluster:
            await here.aclose()
            ending = await self._measure_on_cluster(spec, clean_up)
        else:
            ending = await self._measure_here(*prepared)
        return ending or await self._count_failures()

    async def _measure_here(self, run: PreparedRun, workers: WorkerGroup) -> Ending | None:
        self._status.activity = "its schedule"
        stages = await asyncio.to_thread(run.stages, run.setup)
        bookmark = Bookmark(*await self._database.write(runs.begin_dispatch, self.id))
        self._status.activity = None
        records = AttemptRecords(run, self._daemon_id)
        is_paired = any(it.policy.run_order == "paired" for it in run.plan.experiments)
        self._driver = (RoundDriver if is_paired else BatchDriver)(
            self.id, run, workers, self._database, records, self.events, self.client
        )
        try:
            is_complete = await self._driver.measure(stages, bookmark)
            await self._driver.set_up.change_for(None)
        except StepFailed as failed:  # of the commands' set-up or clean-up
            return Ending("failed", failed.failure)
        return None if is_complete else self._interruption()

    async def _measure_on_cluster(self, spec: RunSpec, clean_up: AsyncExitStack) -> Ending | None:
        assert spec.cluster
        self._status.activity = "the cluster's machines"
        self.report(WentRemote(self))
        await self._database.write(runs.begin_dispatch, self.id)
        added = self.caller.named(spec.needs_variables)
        return await cluster.coordinate(
            self.id, spec.cluster, added, self._spawner, clean_up, self._status.outputs
        )

    async def _count_failures(self) -> Ending:
        progress = (await self._database.read(jobs.info, self.id)).progress
        if progress and progress.failed:
            message = f"{progress.failed:,} of {progress.total:,} attempts failed."
            return Ending("failed", Failure("attempts_failed", message))
        return Ending("succeeded")

    def _interruption(self) -> Ending:
        assert self.client and self.client.why_lost
        return interruption(self.id, self.kind, True, 0, self.client.why_lost)
