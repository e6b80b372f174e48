"""Sends one executor's calls to the daemon, and keeps track of them until they have ended."""

import contextlib
import copy
import functools
import itertools
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from metewand_daemon.client import forks, tasks
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.connector import Connector
from metewand_daemon.client.futures import CallFuture, WorkerFailed, results_in_order, withdraw
from metewand_daemon.client.surroundings import Env, surroundings_for, variables_in
from metewand_daemon.errors import (
    MetewandError,
)
from metewand_daemon.protocol import requests
from metewand_worker import values
from metewand_worker.loading.references import leading_arguments
from metewand_worker.surroundings import Surroundings

_numbers = itertools.count(1)
_senders: "weakref.WeakSet[CallSender]" = weakref.WeakSet()
_is_exiting = False


class CallSender:
    """Does an `Executor`'s work, on arguments that have been checked."""

    def __init__(
        self,
        client: Connector | None,
        pool: str | None,
        max_workers: int | None,
        max_tasks_per_worker: int | None,
        initializer: Callable[..., object] | None,
        initargs: tuple[Any, ...],
        env: Env,
    ) -> None:
        self._client = client or Connector()
        self._owns_client = client is None
        self._initializer, self._initargs = initializer, initargs
        self._opening = requests.OpenExecutor(
            executor=next(_numbers),
            pool=pool,
            max_workers=max_workers,
            max_tasks_per_worker=max_tasks_per_worker,
        )
        self._added = variables_in(env)
        self._surroundings: Surroundings | None = None  # as they are at the first call
        self._is_shut_down = self._closes_when_finished = False
        self._breakage: str | None = None
        self._last_target: tasks.Registration | None = None
        self.reset_after_fork()
        self._open(self._client.connect())
        forks.reset_in_child.add(self)
        _senders.add(self)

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
            with forks.no_fork:
                from metewand_worker.values import shared_objects

            _, request.initializer = tasks.register(connection, self._initializer)
            leading = leading_arguments(request.initializer, self._initializer)
            with shared_objects.as_if_inherited():
                request.initargs = tasks.send_arguments(connection, leading + self._initargs, {})
        self.size = connection.ask(request, int)
        self._connection = connection
        self._closer = weakref.finalize(self, _close_collected, connection, request.executor)
        self._closer.atexit = False

    def submit(
        self, fn: tasks.Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> CallFuture[Any]:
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
            try:
                self._unfinished.add(future)
                connection.call(call, future)
            except BaseException:  # Ctrl-C too, after which `shutdown` would wait for it in vain
                self._unfinished.discard(future)
                raise
        return future

    def forget(self, future: CallFuture[Any]) -> None:
        """Stops counting a future among those that `shutdown` waits for."""
        self._unfinished.discard(future)
        if self._is_shut_down and not self._unfinished:
            with self._all_finished:
                self._all_finished.notify_all()
            if self._closes_when_finished:
                self._connection.callback_thread.add(self._close)

    def note_breakage(self, message: str) -> None:
        self._breakage = message

    def map(
        self,
        fn: tasks.Function,
        rows: Iterator[tuple[Any, ...]],
        timeout: float | None,
        chunksize: int,
        buffersize: int | None,
    ) -> Iterator[Any]:
        deadline = None if timeout is None else time.monotonic() + timeout
        target = self._prepare(fn)
        call, leading = functools.partial(self._call, target), target.leading
        if chunksize == 1:
            calls = (call(leading + row, {}, False) for row in rows)
        else:
            chunks = iter(lambda: [[*leading, *it] for it in itertools.islice(rows, chunksize)], [])
            calls = (call(chunk, {}, True) for chunk in chunks)
        first, later = deque(itertools.islice(calls, buffersize)), calls if buffersize else None
        return results_in_order(target.connection, first, later, deadline, are_chunks=chunksize > 1)

    def shutdown(self, wait: bool, cancel_futures: bool) -> None:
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
        self.shutdown(wait=False, cancel_futures=True)
        _end_in_daemon(self._connection, self._opening.executor)

    def _close(self) -> None:
        with self._opening_lock:
            if self._closer.detach():
                _end_in_daemon(self._connection, self._opening.executor)
                if self._owns_client:
                    self._client.close()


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
        for sender in list(_senders):
            sender.shutdown(wait=True, cancel_futures=False)


threading._register_atexit(_finish_before_exit)  # type: ignore[attr-defined]  # before `atexit`
