"""Runs the configuration's `on_finish` command for each run or command that has ended.

Hooks run one at a time, between the jobs that have the machine. They hold the next such job back,
so each has a time limit, and a backlog gives way once it has taken as long.
"""

import asyncio
import tempfile
import time

import msgspec

from metewand_daemon.errors import MetewandError
from metewand_daemon.protocol.captures import Capture
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import JobInfo
from metewand_daemon.store import hooks
from metewand_daemon.store.database import Database
from metewand_daemon.supervisor.background import Spawn
from metewand_daemon.supervisor.failures import explain, log
from metewand_daemon.supervisor.jobs.machine_sharing import MachineSharing
from metewand_daemon.supervisor.processes.spawner import Process, Spawner

_GRACE_SECONDS = 5  # for a hook that is running when the daemon stops
_LOGGED_BYTES = 1000


class FinishHook:
    def __init__(
        self,
        command: list[str],
        time_limit: float,
        database: Database,
        sharing: MachineSharing,
        spawner: Spawner,
        spawn: Spawn,
    ) -> None:
        self._command = command
        self._time_limit = time_limit
        self._database = database
        self._sharing = sharing
        self._spawner = spawner
        self._spawn = spawn
        self._may_be_due = self._is_closed = False
        self._task: asyncio.Task[None] | None = None
        self._process: Process | None = None

    @property
    def is_busy(self) -> bool:
        return self._task is not None

    async def open(self) -> None:
        """Has the store note ends from now on. Call it before recovery, which ends jobs too."""
        if self._command:
            await self._database.write(hooks.note_ends)

    def wake(self) -> None:
        """Looks for due hooks. Call it before an end is committed, to get ahead of the next job."""
        if self._command:
            self._may_be_due = True
            self._task = self._task or self._spawn(self._run_due())

    def close(self) -> None:
        """Starts no more hooks, which leaves those that are due to the next daemon."""
        self._is_closed = True

    async def wait_briefly(self) -> None:
        if self._process:
            await asyncio.wait([self._process.ended], timeout=_GRACE_SECONDS)

    async def _run_due(self) -> None:
        try:
            while self._may_be_due and not self._is_closed:
                async with self._sharing.chore("the `on_finish` command"):
                    await self._run_some()
        except (MetewandError, OSError) as error:
            log.error("`on_finish` could not run. %s", explain(error))
        finally:
            self._task = None

    async def _run_some(self) -> None:
        give_way_at = time.monotonic() + self._time_limit
        while self._may_be_due and not self._is_closed and time.monotonic() < give_way_at:
            self._may_be_due = False
            if info := await self._database.write(hooks.take_due):
                self._may_be_due = True
                await self._run(info)

    async def _run(self, info: JobInfo) -> None:
        with tempfile.TemporaryFile(buffering=0) as stdin:
            stdin.write(msgspec.json.encode(info) + b"\n")
            stdin.seek(0)
            variables = allowed_variables(is_remote=False)
            process = self._spawner.spawn(self._command, variables, "/", files={0: stdin.fileno()})
        self._process, process.capture = process, (capture := Capture(_LOGGED_BYTES))
        in_time, _ = await asyncio.wait([process.ended], timeout=self._time_limit)
        await process.stop()
        if process.status != 0:
            how = process.how_it_ended if in_time else "passed `on_finish_timeout`, and was killed"
            log.warning("`on_finish` for job %s %s. It wrote %r.", info.job, how, capture.text())
