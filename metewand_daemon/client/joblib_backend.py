"""The joblib backend "metewand", which runs a `Parallel`'s batches as an executor's calls."""

import functools
import operator
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib import register_parallel_backend

from metewand_daemon.client import tasks
from metewand_daemon.client.client import Client
from metewand_daemon.protocol import locations
from metewand_worker.tasks import frames
from metewand_worker.tasks.joblib_backend import BatchingBackend, make_default


def register_joblib() -> None:
    """Adds the joblib backend "metewand". A `Parallel` inside a task becomes a fan-out."""
    if frames.is_in_worker():
        make_default()
    else:
        register_parallel_backend("metewand", ExecutorBackend)
        tasks.added_options = ("-X", frames.JOBLIB_OPTION)


@functools.cache
def _client_of(_: locations.Address) -> Client:
    """Gives one client for each daemon, so that its workers stay warm between `Parallel`s."""
    return Client()


class ExecutorBackend(BatchingBackend):
    """Runs a program's batches on a pool, with the limits on BLAS threads that loky would set."""

    supports_retrieve_callback = supports_inner_max_num_threads = True

    def configure(self, n_jobs: int, parallel: Any, **_: Any) -> int:
        self.parallel = parallel
        if (size := self.effective_n_jobs(n_jobs)) > 1:
            client = _client_of(locations.find_daemon())
            self._executor = client.executor(
                size, pool=self.pool or "default", env=self._prepare_worker_env(size)
            )
        return size

    def submit(self, func: Callable[[], Any], callback: Callable[..., None]) -> Future[Any]:
        future = self._executor.submit(operator.call, func)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self._executor.kill_workers()
        if ensure_ready:
            self.configure(self.parallel.n_jobs, self.parallel)
