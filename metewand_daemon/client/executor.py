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
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, ParamSpec, TypeVar

from metewand_daemon.client import forks, tasks, transfer
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.connector import Connector
from metewand_daemon.client.surroundings import Env, surroundings_for, variables_in
from metewand_daemon.errors import (
    DaemonUnavailable,
    JobFailed,
    MetewandError,
    SetupError,
    UsageError,
)
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import Parcel
from metewand_daemon.protocol.locations import INSIDE_VARIABLE
from metewand_worker import values
from metewand_worker.loading.references import leading_arguments
from metewand_worker.loading.sources import FunctionRef
from metewand_worker.outcomes import Failure
from metewand_worker.surroundings import Surroundings
from metewand_worker.tasks import exceptions, frames
from metewand_worker.values import shared_objects

P = ParamSpec("P")
T = TypeVar("T")

_numbers = itertools.count(1)
_executors: "weakref.WeakSet[Executor]" = weakref.WeakSet()
_is_exiting = False


class WorkerFailed(JobFailed, BrokenProcessPool):
    """A call's worker died, or the executor's initializer raised."""


class _CallFuture(concurrent.futures.Future[T]):
    def __init__(self, connection: Connection, executor: "Executor") -> None:
        super().__init__()
        self.connection = connection
        self.number = connection.next_call_number()
        self._executor = executor

    def cancel(self) -> bool:
        # Only the daemon knows whether the call has started.
        if not self.done():
            _withdraw(self.connection, [self])
        return self.cancelled()

    def running(self) -> bool:
        with contextlib.suppress(DaemonUnavailable):  # which has failed the call
            request = requests.IsRunning(number=self.number)
            return not self.done() and self.connection.ask(request, bool)
        return False

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[T]], object]) -> None:
        """Has `fn` run on the callback thread, unless the call is done or gets cancelled."""
        callbacks = self.connection.callback_thread

        def call(future: concurrent.futures.Future[T]) -> None:
            if future.cancelled():
                fn(future)
            else:
                callbacks.add(functools.partial(fn, future))

        super().add_done_callback(fn if self.done() else call)

    def mark_cancelled(self) -> None:
        self._executor._forget(self)  # first, since its callbacks run here and may shut down
        if super().cancel():
            self.set_running_or_notify_cancel()  # wakes `wait` and `as_completed`

    def receive(self, answer: requests.Answer | MetewandError) -> None:
        is_slow = isinstance(answer, requests.Answer) and not _is_quick_to_read(answer)
        if is_slow or self.connection.output.is_behind:  # what a call printed comes first
            self.connection.download_thread.add(functools.partial(self._settle, answer))
        else:
            self._settle(answer)

    def _settle(self, answer: requests.Answer | MetewandError) -> None:
        try:
            value = self._read(answer)
        except BaseException as error:  # such as the call's own SystemExit
            self.set_exception(error)
        else:
            self.set_result(value)
        self._executor._forget(self)

    def _read(self, answer: requests.Answer | MetewandError) -> Any:
        if isinstance(answer, MetewandError):
            raise type(answer)(*answer.args)
        if answer.raised:
            raise exceptions.rebuild(answer.raised, self.connection.is_trusted)
        if answer.failure:
            raise self._error_for(answer.failure)
        assert answer.value is not None
        encoded = transfer.fetch_value(self.connection, answer.value)
        if isinstance(answer.value, Parcel):
            self.connection.send(requests.Discard(name=answer.value.name), object)
        return transfer.load_value(self.connection, encoded)

    def _error_for(self, failure: Failure) -> MetewandError:
        if failure.code == "initializer_failure":
            self._executor._breakage = failure.message
        elif failure.code != "task_crash":
            return (SetupError if failure.code == "setup_failure" else JobFailed)(failure.message)
        error = WorkerFailed(failure.message)
        if failure.traceback:
            error.__cause__ = exceptions.RemoteTraceback(failure.traceback)
        return error


def _is_quick_to_read(answer: requests.Answer) -> bool:
    """Tells whether the reader may read it: it needs no download, and runs no code of the user."""
    if isinstance(answer.value, bytes):
        return not values.is_pickled(answer.value)
    return answer.value is None and not (answer.raised and answer.raised.pickled)


def _withdraw(
    connection: Connection, futures: Iterable[_CallFuture[Any]], spares_starting: bool = False
) -> None:
    by_number = {future.number: future for future in futures if future.connection is connection}
    numbers = sorted(by_number)
    with contextlib.suppress(DaemonUnavailable):  # which has failed them already
        for start in range(0, len(numbers), 10_000):
            for number in connection.withdraw(
                numbers[start : start + 10_000], spares_starting and not start
            ):
                by_number[number].mark_cancelled()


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
        self.reset_after_fork()
        self._open(self._client.connect())
        forks.reset_in_child.add(self)
        _executors.add(self)

    def reset_after_fork(self) -> None:
        """Starts with free locks and no calls: those of a parent process are its own."""
        self._lock, self._opening_lock = threading.Lock(), threading.Lock()
        self._unfinished: set[_CallFuture[Any]] = set()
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
        connection, runtime, function = self._prepare(fn)
        return self._call(
            connection,
            runtime,
            function,
            leading_arguments(function, fn) + args,
            kwargs,
            each=False,
        )

    def _prepare(self, fn: tasks.Function) -> tuple[Connection, str, FunctionRef]:
        self._require_open()
        if (connection := self._client.connect()) is not self._connection:
            with self._opening_lock:
                if connection is not self._connection:
                    self._open(connection)
        self._surroundings = self._surroundings or surroundings_for(connection, self._added)
        return connection, *tasks.register(connection, fn, self._surroundings)

    def _require_open(self) -> None:
        if self._breakage:
            raise WorkerFailed(self._breakage)
        if _is_exiting or self._is_shut_down:
            moment = "interpreter shutdown" if _is_exiting else "shutdown"
            raise RuntimeError(f"cannot schedule new futures after {moment}")

    def _call(
        self,
        connection: Connection,
        runtime: str,
        function: FunctionRef,
        positional: Sequence[Any],
        keywords: dict[str, Any],
        each: bool,
    ) -> _CallFuture[Any]:
        future: _CallFuture[Any] = _CallFuture(connection, self)
        try:
            arguments = tasks.send_arguments(connection, positional, keywords)
        except values.UnsupportedValue as error:
            future.set_exception(error)
            return future
        executor = self._opening.executor
        call = requests.Call(future.number, runtime, function, arguments, "", each, executor)
        with self._lock:
            self._require_open()
            self._unfinished.add(future)
            try:
                connection.call(call, future.receive)
            except MetewandError:
                self._unfinished.discard(future)
                raise
        return future

    def _forget(self, future: _CallFuture[Any]) -> None:
        """Stops counting a future among those that `shutdown` waits for."""
        self._unfinished.discard(future)
        if self._is_shut_down and not self._unfinished:
            with self._all_finished:
                self._all_finished.notify_all()
            if self._closes_when_finished:
                self._connection.callback_thread.add(self._close)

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
        connection, runtime, function = self._prepare(fn)
        rows, leading = zip(*iterables, strict=False), leading_arguments(function, fn)

        def calls() -> Iterator[_CallFuture[Any]]:
            while chunk := [[*leading, *row] for row in itertools.islice(rows, chunksize)]:
                yield self._call(connection, runtime, function, chunk, {}, each=True)

        later = calls()
        first = deque(itertools.islice(later, buffersize))
        return _results_in_order(connection, first, later, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._closes_when_finished |= not wait
            self._is_shut_down = True
            unfinished = self._unfinished.copy()
        if cancel_futures:
            for connection in {future.connection for future in unfinished}:
                _withdraw(connection, unfinished, spares_starting=True)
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


def _results_in_order(
    connection: Connection,
    futures: deque[_CallFuture[Any]],
    later: Iterator[_CallFuture[Any]],
    deadline: float | None,
) -> Iterator[Any]:
    """Yields the chunks' items and keeps none. For each chunk read, it submits one of `later`."""
    try:
        while futures:
            futures.extend(itertools.islice(later, 1))
            chunk = futures[0].result(deadline and deadline - time.monotonic())
            futures.popleft()
            chunk.reverse()
            while chunk:
                yield chunk.pop()
    finally:
        if futures and not sys.is_finalizing():  # by then the reader has been stopped
            if connection.is_safe_to_ask:
                _withdraw(connection, futures)
            else:
                connection.callback_thread.add(functools.partial(_withdraw, connection, futures))
