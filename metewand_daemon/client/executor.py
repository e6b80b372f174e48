"""A standard executor whose calls run on the daemon's pools."""

import concurrent.futures
import contextlib
import functools
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar

from metewand_daemon.client import forks, tasks, transfer
from metewand_daemon.client.connection import Connection
from metewand_daemon.errors import DaemonUnavailable, JobFailed, MetewandError, SetupError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import Parcel
from metewand_worker import values
from metewand_worker.loading.references import leading_arguments
from metewand_worker.loading.sources import FunctionRef
from metewand_worker.tasks import exceptions

P = ParamSpec("P")
T = TypeVar("T")

_SHUT_DOWN = "cannot schedule new futures after shutdown"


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
        self._executor.forget(self)  # first, since its callbacks run here and may shut down
        if super().cancel():
            self.set_running_or_notify_cancel()  # wakes `wait` and `as_completed`

    def receive(self, answer: requests.Answer | MetewandError) -> None:
        if isinstance(answer, requests.Answer) and not _is_quick_to_read(answer):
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
        self._executor.forget(self)

    def _read(self, answer: requests.Answer | MetewandError) -> Any:
        if isinstance(answer, MetewandError):
            raise type(answer)(*answer.args)
        if answer.output:
            with contextlib.suppress(OSError, ValueError):  # a closed stderr costs no result
                print(answer.output.decode(errors="replace"), end="", file=sys.stderr, flush=True)
        if answer.raised:
            raise exceptions.rebuild(answer.raised, self.connection.is_trusted)
        if answer.failure:
            kind = SetupError if answer.failure.code == "setup_failure" else JobFailed
            raise kind(answer.failure.message)
        assert answer.value is not None
        encoded = transfer.fetch_value(self.connection, answer.value)
        if isinstance(answer.value, Parcel):
            self.connection.send(requests.Discard(name=answer.value.name), object)
        return transfer.load_value(self.connection, encoded)


def _is_quick_to_read(answer: requests.Answer) -> bool:
    """Tells whether the reader may read it: it needs no download, and runs no code of the user."""
    if isinstance(answer.value, bytes):
        return not values.is_pickled(answer.value)
    return answer.value is None and not (answer.raised and answer.raised.pickled)


def _withdraw(connection: Connection, futures: Iterable[_CallFuture[Any]]) -> None:
    by_number = {future.number: future for future in futures if future.connection is connection}
    numbers = list(by_number)
    with contextlib.suppress(DaemonUnavailable):  # which has failed them already
        for start in range(0, len(numbers), 10_000):
            for number in connection.withdraw(numbers[start : start + 10_000]):
                by_number[number].mark_cancelled()


class Executor(concurrent.futures.Executor):
    """Runs calls on one of the daemon's pools. They are not stored, and end with their client."""

    def __init__(self, connect: Callable[[], Connection], pool: str) -> None:
        self._connect = connect
        self._pool = pool
        self._connection = connect()
        self._variables = allowed_variables(self._connection.address.is_remote)
        self._is_shut_down = False
        self.reset_after_fork()
        forks.reset_in_child.add(self)

    def reset_after_fork(self) -> None:
        """Starts with a free lock and no calls: those of a parent process are its own."""
        self._lock = threading.Lock()
        self._unfinished: set[_CallFuture[Any]] = set()
        self._all_finished = threading.Condition(self._lock)

    def submit(
        self, fn: Callable[P, T] | str, /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        connection, runtime, function = self._prepare(fn)
        arguments = tasks.send_arguments(connection, leading_arguments(function, fn) + args, kwargs)
        return self._call(connection, runtime, function, arguments, each=False)

    def _prepare(self, fn: tasks.Function) -> tuple[Connection, str, FunctionRef]:
        if self._is_shut_down:
            raise RuntimeError(_SHUT_DOWN)
        connection = self._connection = self._connect()
        return connection, *tasks.register(connection, fn, self._variables)

    def _call(
        self,
        connection: Connection,
        runtime: str,
        function: FunctionRef,
        arguments: bytes | Parcel,
        each: bool,
    ) -> _CallFuture[Any]:
        future: _CallFuture[Any] = _CallFuture(connection, self)
        call = requests.Call(future.number, runtime, function, arguments, self._pool, each)
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError(_SHUT_DOWN)
            self._unfinished.add(future)
            try:
                connection.call(call, future.receive)
            except MetewandError:
                self._unfinished.discard(future)
                raise
        return future

    def forget(self, future: _CallFuture[Any]) -> None:
        """Stops counting a future among those that `shutdown` waits for."""
        self._unfinished.discard(future)
        if self._is_shut_down:
            with self._all_finished:
                self._all_finished.notify_all()

    def map(
        self,
        fn: Callable[..., T] | str,
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Yields `fn` of each item, in order. Each `chunksize` items make one call."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        connection, runtime, function = self._prepare(fn)
        rows, leading = zip(*iterables, strict=False), leading_arguments(function, fn)
        futures = []
        while chunk := [[*leading, *row] for row in itertools.islice(rows, chunksize)]:
            arguments = tasks.send_arguments(connection, chunk, {})
            futures.append(self._call(connection, runtime, function, arguments, each=True))
        return _results_in_order(connection, futures, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut_down = True
            unfinished = self._unfinished.copy()
        if cancel_futures:
            for connection in {future.connection for future in unfinished}:
                _withdraw(connection, unfinished)
        if wait:
            with self._all_finished:
                self._all_finished.wait_for(lambda: not self._unfinished)
            self._connection.callback_thread.catch_up()


def _results_in_order(
    connection: Connection, futures: list[_CallFuture[Any]], deadline: float | None
) -> Iterator[Any]:
    futures.reverse()  # popped as they are read, so that their results can be freed
    try:
        while futures:
            chunk = futures[-1].result(deadline and deadline - time.monotonic())
            futures.pop()
            yield from chunk
    finally:
        if futures and not sys.is_finalizing():  # by then the reader has been stopped
            if connection.is_safe_to_ask:
                _withdraw(connection, futures)
            else:
                connection.callback_thread.add(functools.partial(_withdraw, connection, futures))
