"""The facilities that every part of the supervisor shares."""

import asyncio
import logging
import traceback
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from metewand_daemon.errors import MetewandError, StorageError
from metewand_daemon.store.blobs import Blobs
from metewand_daemon.store.database import Database, storage_error
from metewand_daemon.store.outputs import Capture
from metewand_daemon.supervisor.checkouts import Checkouts
from metewand_daemon.supervisor.config import Config
from metewand_daemon.supervisor.processes.spawner import Spawner
from metewand_daemon.supervisor.processes.workers import Workers
from metewand_daemon.supervisor.state_dir import StateDir
from metewand_worker.outcomes import Failure

T = TypeVar("T")

log = logging.getLogger("metewand")


@dataclass
class Site:
    id: str  # the state directory's own
    config: Config
    state_dir: StateDir
    database: Database
    blobs: Blobs
    checkouts: Checkouts
    processes: Spawner
    workers: Workers
    version: int = 0  # of the overview; whoever changes what it shows adds one
    _tasks: set[asyncio.Task[Any]] = field(default_factory=set)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.get_running_loop().create_task(work)
        self._tasks.add(task)  # the loop itself holds tasks only weakly
        task.add_done_callback(self._tasks.discard)
        return task

    def new_capture(self) -> Capture:
        return Capture(self.config.max_output_bytes)

    def time_limit(self, timeout: float | None) -> tuple[float, Failure] | None:
        """How long a job may run, and its failure if it runs longer."""
        limit = self.config.max_job_time
        if timeout is not None and (limit is None or timeout <= limit):
            return timeout, Failure("timeout", f"The job passed its timeout of {timeout:g} s.")
        if limit is not None:
            message = f"The job passed the daemon's `max_job_time` of {limit:g} s."
            return limit, Failure("timeout", message)
        return None

    def explain(self, error: BaseException) -> MetewandError:
        """Anything that goes wrong in the daemon's own work, in words for its user."""
        if isinstance(error, MetewandError):
            return error
        if isinstance(error, OSError):
            return storage_error(error.filename or self.state_dir.path, error)
        log.error("Internal error:\n%s", "".join(traceback.format_exception(error)))
        return MetewandError(f"Internal error in the daemon, whose log has more: {error!r}")

    def failure_from(self, error: BaseException) -> Failure:
        explained = self.explain(error)
        if isinstance(explained, StorageError):
            return Failure("storage_failure", str(explained))
        is_bug = type(explained) is MetewandError
        return Failure("internal_error" if is_bug else "setup_failure", str(explained))
