"""`clean`: deletes old jobs, and then whatever nothing needs any more."""

import asyncio
import contextlib
import itertools
import time

from metewand_daemon.dispatch.queue import JobQueue
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.store import cleaning
from metewand_daemon.store.blobs import Blobs
from metewand_daemon.store.database import Database
from metewand_daemon.store.logs import Logs
from metewand_daemon.supervisor.checkouts import remove_soon
from metewand_daemon.supervisor.jobs.machine_sharing import MachineSharing
from metewand_daemon.supervisor.runs.uv_environments import UvEnvironments
from metewand_daemon.supervisor.server.sessions import Session
from metewand_daemon.supervisor.state.directory import StateDir


class Cleaner:
    def __init__(
        self,
        state_dir: StateDir,
        database: Database,
        blobs: Blobs,
        logs: Logs,
        environments: UvEnvironments,
        queue: JobQueue,
        sharing: MachineSharing,
    ) -> None:
        self._state_dir = state_dir
        self._database = database
        self._blobs = blobs
        self._logs = logs
        self._environments = environments
        self._queue = queue
        self._sharing = sharing
        self._one_at_a_time = asyncio.Lock()

    async def clean(self, session: Session, request: requests.Clean) -> requests.Cleaned:
        """Waits until nothing has the machine, unless a job asks, which might then never end."""
        if not request.older_than >= 0:
            raise UsageError("`older_than` can't be negative.")
        before, user = time.time() - request.older_than, None if request.any_user else session.user
        chore = self._sharing.chore("`metewand clean`")
        turn = contextlib.nullcontext() if request.from_a_job else chore
        async with turn, self._one_at_a_time:
            if request.dry_run:
                return await cleaning.preview(self._database, self._blobs, self._logs, before, user)
            if not self._queue.has_the_machine:  # a run may be using one
                await asyncio.gather(*self._environments.remove_unused(before))
            await asyncio.gather(*map(remove_soon, self._state_dir.bytecode.glob("*")))
            reserve = self._state_dir.reserve
            return await cleaning.clean(
                self._database, self._blobs, self._logs, reserve, before, user
            )

    async def store_size(self, session: Session, request: requests.GetStoreSize) -> int:
        logs = await asyncio.to_thread(self._logs.files)
        files = itertools.chain(self._database.files, self._blobs.directory.iterdir(), logs)
        return await asyncio.to_thread(cleaning.size_of, files)
