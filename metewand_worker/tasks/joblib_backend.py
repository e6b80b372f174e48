"""The joblib backend inside a task, where each batch of a `Parallel` is a child of that task."""

import contextlib
import operator
import threading
from collections.abc import Callable
from typing import Any

from joblib import cpu_count, parallel, register_parallel_backend

from metewand_worker.tasks.frames import Handle, is_in_worker, submit, wait


class BatchingBackend(parallel.AutoBatchingMixin, parallel.ParallelBackendBase):  # type: ignore[misc]
    """What the backend does alike in a program and in a task."""

    supports_return_generator = True

    def __init__(self, pool: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.pool = pool

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs can't be 0. Give a number of workers, or -1 for all.")
        # Never 1 for "all", which joblib would run in this process.
        return max(cpu_count() + 1 + n_jobs, 2) if n_jobs and n_jobs < 0 else n_jobs or 1

    def start_call(self) -> None:
        self.reset_batch_stats()
        self._default_n_jobs = parallel.get_active_backend()[1]

    def get_nested_backend(self) -> tuple["FanOutBackend", int | None]:
        return FanOutBackend(nesting_level=self.nesting_level + 1), self._default_n_jobs


class FanOutBackend(BatchingBackend):
    """Runs batches as children, and waits on the task's own thread, where it can reclaim them."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._unread: dict[Handle[Any], Callable[[], None]] = {}

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """Gives 1 where no child can be submitted, as on a thread that the task has started."""
        can_submit = is_in_worker() and threading.current_thread() is threading.main_thread()
        return super().effective_n_jobs(n_jobs) if can_submit else 1

    def configure(self, n_jobs: int, parallel: Any, **_: Any) -> int:
        self.parallel = parallel
        parallel.return_ordered = True  # or it would poll for results that only a wait brings
        return self.effective_n_jobs(n_jobs)

    def submit(self, func: Callable[[], Any], callback: Callable[[], None]) -> Handle[Any]:
        handle = submit(operator.call, func, pool=self.pool)
        self._unread[handle] = callback
        return handle

    def retrieve_result(self, out: Handle[Any], timeout: float | None = None) -> Any:
        result = out.result()
        self._unread.pop(out)()  # which submits the next batch
        return result

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """Waits for the other batches, whose exceptions would otherwise fail the task."""
        with contextlib.suppress(Exception):
            wait(self._unread)
        self._unread.clear()


def make_default() -> None:
    """Makes each `Parallel` in this worker a fan-out, unless it asks for another backend."""
    register_parallel_backend("metewand", FanOutBackend, make_default=True)
