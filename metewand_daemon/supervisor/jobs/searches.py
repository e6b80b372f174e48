"""A bisection or a history as a job, which holds no machine.

Its coordinator (`metewand_daemon.search`) is a client. It submits one run at a time, each of which
waits in line like any other, and delivers what it has found after each. It builds a run's sides
under a share of the machine lock, unless the search is inside a job, which holds that already.
"""

import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec

from metewand_daemon.dispatch.job_model import Ending, WentRemote, interruption
from metewand_daemon.errors import JobFailed, MetewandError, UsageError
from metewand_daemon.protocol.environment import PASSED_ON_PREFIX
from metewand_daemon.protocol.jobs import JobSpec, SearchRecord, SearchSpec
from metewand_daemon.protocol.machine_lock import MachineLock
from metewand_daemon.store import searches
from metewand_daemon.store.database import Database
from metewand_daemon.store.jobs import QueuedJob
from metewand_daemon.supervisor.background import Spawn
from metewand_daemon.supervisor.checkouts import remove_soon
from metewand_daemon.supervisor.jobs.exclusive import ExclusiveJob
from metewand_daemon.supervisor.jobs.live_job import Report
from metewand_daemon.supervisor.pools.callers import Caller
from metewand_daemon.supervisor.processes.spawner import Spawner
from metewand_worker.outcomes import Failure

_REFUSALS = {it.exit_status for it in MetewandError.__subclasses__()} - {JobFailed.exit_status}


class SearchJob(ExclusiveJob):
    """Runs the coordinator as its submitter would. The daemon's time limit is for each step."""

    def __init__(
        self,
        stored: QueuedJob,
        caller: Caller,
        report: Report,
        spawn: Spawn,
        database: Database,
        spawner: Spawner,
        lock: MachineLock,
        scratch: Path,
    ) -> None:
        super().__init__(stored, caller, report, spawn, max_job_time=None)
        self._database = database
        self._spawner = spawner
        self._lock = lock
        self._scratch = scratch
        self._activity: str | None = None

    @property
    def activity(self) -> str | None:
        return self._activity

    async def work(self, spec: JobSpec, clean_up: AsyncExitStack) -> Ending:
        assert isinstance(spec, SearchSpec)
        self.report(WentRemote(self))
        surroundings, added = self.caller.surroundings, self.caller.named(spec.needs_variables)
        variables = {os.fsdecode(k): os.fsdecode(v) for k, v in surroundings.variables.items()}
        variables |= {PASSED_ON_PREFIX + name: value for name, value in added.items()}
        self._scratch.mkdir()
        clean_up.push_async_callback(remove_soon, self._scratch)
        lock_path = "" if self.turn or self._lock.is_held_above else self._lock.path
        arguments = str(self.id), str(self._scratch), lock_path
        process = self._spawner.spawn(
            [spec.python, "-P", "-m", "metewand_daemon.search", *arguments],
            variables | self.caller.home,
            "/",
            turn_of=self.id,
            surroundings=surroundings,
        )
        capture = self.capture = process.capture
        assert capture
        process.on_output = self.notify
        clean_up.push_async_callback(process.stop)
        await process.gone()
        if process.status == 0:
            return Ending("succeeded")
        _, has_reason, reason = f"\n{capture.text()}".rpartition("\nerror: ")
        if has_reason and process.status in _REFUSALS:
            return Ending("failed", Failure("setup_failure", reason[:4000]))
        if not has_reason:
            reason = f"Its coordinator {process.how_it_ended}: see `metewand logs {self.id}`."
        return interruption(self.id, self.kind, True, 0, reason[:4000])

    async def deliver(self, encoded: bytes) -> None:
        try:
            record = await asyncio.to_thread(msgspec.msgpack.decode, encoded, type=SearchRecord)
        except msgspec.DecodeError as error:
            raise UsageError(f"This is not the record of a search: {error}") from None
        await self._database.write(searches.save, self.id, record)
        self._activity = record.activity
