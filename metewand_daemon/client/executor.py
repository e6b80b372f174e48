"""A standard executor whose calls run on the daemon's pools."""

import concurrent.futures
import contextlib
import copy
import functools
import itertools
import operator
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures.process import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, ParamSpec, TypeVar

from metewand_daemon.client import forks, tasks
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.connector import Connector
from metewand_daemon.client.futures import CallFuture, WorkerFailed, results_in_order, withdraw
from metewand_daemon.client.surroundings import Env, surroundings_for, variables_in
from metewand_daemon.errors import (
    MetewandError,
    UsageError,
)
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.locations import INSIDE_VARIABLE
from metewand_worker import values
from metewand_worker.loading.references import leading_arguments
from metewand_worker.surroundings import Surroundings
from metewand_worker.tasks import frames
from metewand_worker.values import shared_objects

P = ParamSpec("P")
T = TypeVar("T")

_numbers = itertools.count(1)
_executors: "weakref.WeakSet[Executor]" = weakref.WeakSet()
_is_exiting = False


class Executor(concurrent.futures.Executor):
    """Runs calls on the daemon's workers, and takes `ProcessPoolExecutor`'s arguments.

    With `max_workers` and no `pool`, it has a pool of its own, which ends with it. `mp_context`
    changes nothing. Without a `client`, it finds the daemon as `Client()` does.
    """

    def __new__(cls, *args: Any, pool: str | None = None, env: Env = None, **options: Any) -> Any:
        """Gives a task a `ProcessPoolExecutor`, since its wait for the daemon could deadlock."""
        is_spawned_in_job = "--multiprocessing-fork" in sys.orig_argv and os.environ.get(
            INSIDE_VARIABLE
        )
        if (
            cls is not Executor
            or "client" in options
            or not (frames.is_in_worker() or is_spawned_in_job)
        ):
            return super().__new__(cls)
        if env:
            raise UsageError("Inside a task, `Executor` takes no `env`. Set them in `os.environ`.")
        options |= zip(("max_workers", "mp_context", "initializer", "initargs"), args, strict=False)
        options["mp_context"] = get_context("spawn")
        return ProcessPoolExecutor(**options)

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        pool: str | None = None,
        env: Env = None,
        client: Connector | None = None,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        _check_count("max_tasks_per_child", max_tasks_per_child)
        self._client = client or Connector()
        self._owns_client = client is None
        self._initializer, self._initargs = initializer, tuple(initargs)
        self._opening = requests.OpenExecutor(
            executor=next(_numbers),
            pool=pool,
            max_workers=max_workers and operator.index(max_workers),
            max_tasks_per_worker=max_tasks_per_child,
        )
        self._added = variables_in(env)
        self._surroundings: Surroundings | None = None  # as they are at the first call
        self._is_shut_down = self._closes_when_finished = False
        self._breakage: str | None = None
        self._last_target: tasks.Registration | None = None
        self.reset_after_fork()
        self._open(self._client.connect())
        forks.reset_in_child.add(self)
        _executors.add(self)

    def reset_after_fork(self) -> None:
        """Starts with free locks and no calls: those of a parent process are its own."""
        self._lock, self._opening_lock = threading.Lock(), threading.Lock()
        self._unfinished: set[CallFuture[Any]] = set()
        self._all_finished = threading.Condition(self._lock)

    def _open(self, connection: Connection) -> None:
        """Makes itself known in a session: its first, and each that follows a lost one."""
        connection.refuse_to_wait_from_inside()
        request = copy.copy(self._opening)
        if self._initializer:
            _, request.initializer = tasks.register(connection, self._initializer)
            leading = leading_arguments(request.initializer, self._initializer)
            with shared_objects.as_if_inherited():
                request.initargs = tasks.send_arguments(connection, leading + self._initargs, {})
        self._max_workers = connection.ask(request, int)  # Dask reads it under this name
        self._connection = connection
        self._closer = weakref.finalize(self, _close_collected, connection, request.executor)
        self._closer.atexit = False

    def submit(
        self, fn: Callable[P, T] | str, /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        target = self._prepare(fn)
        return self._call(target, target.leading + args, kwargs, False)

    def _prepare(self, fn: tasks.Function) -> tasks.Registration:
        self._require_open()
        if (target := self._last_target) and target.holds_for(fn):
            return target
        if (connection := self._client.connect()) is not self._connection:
            with self._opening_lock:
                if connection is not self._connection:
                    self._open(connection)
        self._surroundings = self._surroundings or surroundings_for(connection, self._added)
        target = tasks.Registration(connection, fn, self._surroundings)
        self._last_target = None if target.leading else target  # which would keep an object alive
        return target

    def _require_open(self) -> None:
        if self._breakage:
            raise WorkerFailed(self._breakage)
        if _is_exiting or self._is_shut_down:
            moment = "interpreter shutdown" if _is_exiting else "shutdown"
            raise RuntimeError(f"cannot schedule new futures after {moment}")

    def _call(
        self,
        target: tasks.Registration,
        positional: Sequence[Any],
        keywords: dict[str, Any],
        each: bool,
    ) -> CallFuture[Any]:
        connection = target.connection
        future: CallFuture[Any] = CallFuture(connection, self)
        try:
            arguments = tasks.send_arguments(connection, positional, keywords)
        except values.UnsupportedValue as error:
            future.set_exception(error)
            return future
        executor = self._opening.executor
        call = requests.Call(
            future.number, target.runtime, target.reference, arguments, "", each, executor
        )
        with self._lock:
            self._require_open()
            self._unfinished.add(future)
            try:
                connection.call(call, future)
            except MetewandError:
                self._unfinished.discard(future)
                raise
        return future

    def _forget(self, future: CallFuture[Any]) -> None:
        """Stops counting a future among those that `shutdown` waits for."""
        self._unfinished.discard(future)
        if self._is_shut_down and not self._unfinished:
            with self._all_finished:
                self._all_finished.notify_all()
            if self._closes_when_finished:
                self._connection.callback_thread.add(self._close)

    def _note_breakage(self, message: str) -> None:
        self._breakage = message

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
        deadline = None if timeout is None else time.monotonic() + timeout
        target = self._prepare(fn)
        rows, leading = zip(*iterables, strict=False), target.leading
        call = functools.partial(self._call, target)
        if chunksize == 1:
            calls = (call(leading + row, {}, False) for row in rows)
        else:
            chunks = iter(lambda: [[*leading, *it] for it in itertools.islice(rows, chunksize)], [])
            calls = (call(chunk, {}, True) for chunk in chunks)
        first, later = deque(itertools.islice(calls, buffersize)), calls if buffersize else None
        return results_in_order(target.connection, first, later, deadline, are_chunks=chunksize > 1)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._closes_when_finished |= not wait
            self._is_shut_down = True
            unfinished = self._unfinished.copy()
        if cancel_futures:
            for connection in {future.connection for future in unfinished}:
                withdraw(connection, unfinished, spares_starting=True)
        if wait:
            with self._all_finished:
                self._all_finished.wait_for(lambda: not self._unfinished)
            self._connection.callback_thread.catch_up()
            self._close()
        elif not unfinished:
            self._connection.callback_thread.add(self._close)

    def kill_workers(self) -> None:
        """Shuts down at once. Queued calls are cancelled, and running ones fail."""
        self.shutdown(wait=False, cancel_futures=True)
        _end_in_daemon(self._connection, self._opening.executor)

    terminate_workers = kill_workers

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:  # which a terminal sends to its own processes only
            self.kill_workers()
        self.shutdown()

    def _close(self) -> None:
        with self._opening_lock:
            if self._closer.detach():
                _end_in_daemon(self._connection, self._opening.executor)
                if self._owns_client:
                    self._client.close()


def _check_count(name: str, count: int | None) -> None:
    if count is not None and not isinstance(count, int):
        raise TypeError(f"{name} must be an integer or None")
    if count is not None and count < 1:
        raise ValueError(f"{name} must be None or > 0")


def _end_in_daemon(connection: Connection, executor: int) -> None:
    with contextlib.suppress(MetewandError):  # the end of its session has done as much
        connection.tell(requests.CloseExecutor(executor=executor))


def _close_collected(connection: Connection, executor: int) -> None:
    if not connection.lost and not _is_exiting:
        connection.callback_thread.add(functools.partial(_end_in_daemon, connection, executor))


def _finish_before_exit() -> None:
    """Waits for every executor's calls, unless Ctrl-C is what ends the program."""
    global _is_exiting
    _is_exiting = True
    if getattr(sys, "last_type", None) is not KeyboardInterrupt:
        for executor in list(_executors):
            executor.shutdown()


threading._register_atexit(_finish_before_exit)  # type: ignore[attr-defined]  # before `atexit`
