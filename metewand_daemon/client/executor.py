"""A standard executor whose calls run on the daemon's pools.

Each worker imports this with the user's script, so the client is imported only once it is used.
"""

import concurrent.futures
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from metewand_daemon.client import forks
from metewand_daemon.errors import UsageError

if TYPE_CHECKING:
    from metewand_daemon.client.connector import Connector
    from metewand_daemon.client.surroundings import Env

P = ParamSpec("P")
T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """Runs calls on the daemon's workers, and takes `ProcessPoolExecutor`'s arguments.

    With `max_workers` and no `pool`, it has a pool of its own, which ends with it. `mp_context`
    changes nothing. Without a `client`, it finds the daemon as `Client()` does.
    """

    def __new__(cls, *args: Any, pool: str | None = None, env: "Env" = None, **options: Any) -> Any:
        """Gives a task a `ProcessPoolExecutor`, since its wait for the daemon could deadlock."""
        if cls is not Executor or "client" in options or not _is_in_task():
            return super().__new__(cls)
        import multiprocessing

        if env:
            raise UsageError("Inside a task, `Executor` takes no `env`. Set them in `os.environ`.")
        options |= zip(("max_workers", "mp_context", "initializer", "initargs"), args, strict=False)
        options["mp_context"] = multiprocessing.get_context("spawn")
        return concurrent.futures.ProcessPoolExecutor(**options)

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        pool: str | None = None,
        env: "Env" = None,
        client: "Connector | None" = None,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        _check_count("max_tasks_per_child", max_tasks_per_child)
        size = max_workers and operator.index(max_workers)
        with forks.no_fork:
            from metewand_daemon.client.snapshots.import_setup import probing
        with probing(sys.executable):  # which the first call would have to wait for
            with forks.no_fork:
                from metewand_daemon.client.call_sender import CallSender
            self._sender = CallSender(
                client, pool, size, max_tasks_per_child, initializer, tuple(initargs), env
            )
        self._max_workers = self._sender.size  # Dask reads it under this name

    def submit(
        self, fn: Callable[P, T] | str, /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        return self._sender.submit(fn, args, kwargs)

    def map(
        self,
        fn: Callable[..., T] | str,
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Yields `fn` of each item, in order.

        Each `chunksize` items make one call, and at most `buffersize` calls wait to be read.
        """
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        _check_count("buffersize", buffersize)
        return self._sender.map(fn, zip(*iterables, strict=False), timeout, chunksize, buffersize)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._sender.shutdown(wait, cancel_futures)

    def kill_workers(self) -> None:
        """Shuts down at once. Queued calls are cancelled, and running ones fail."""
        self._sender.kill_workers()

    terminate_workers = kill_workers

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:  # which a terminal sends to its own processes only
            self.kill_workers()
        self.shutdown()


def _is_in_task() -> bool:
    with forks.no_fork:
        from metewand_daemon.protocol.locations import INSIDE_VARIABLE

    frames = sys.modules.get("metewand_worker.tasks.frames")  # which every worker has
    is_spawned = "--multiprocessing-fork" in sys.orig_argv
    return bool((frames and frames.is_in_worker()) or (is_spawned and os.getenv(INSIDE_VARIABLE)))


def _check_count(name: str, count: int | None) -> None:
    if count is not None and not isinstance(count, int):
        raise TypeError(f"{name} must be an integer or None")
    if count is not None and count < 1:
        raise ValueError(f"{name} must be None or > 0")
