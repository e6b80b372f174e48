"""The futures of an executor's calls: their results, their cancellation, and reading in order."""

import _thread
import concurrent.futures
import contextlib
import functools
import itertools
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures._base import FINISHED, PENDING
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol, TypeVar

from metewand_daemon.client import transfer
from metewand_daemon.client.connection import Connection
from metewand_daemon.errors import DaemonUnavailable, JobFailed, MetewandError, SetupError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import Parcel
from metewand_daemon.protocol.requests import Answer
from metewand_worker import values
from metewand_worker.outcomes import Failure
from metewand_worker.tasks import exceptions

T = TypeVar("T")


class WorkerFailed(JobFailed, BrokenProcessPool):
    """A call's worker died, or the executor's initializer raised."""


class CallOwner(Protocol):
    """What a future tells its executor."""

    def forget(self, future: "CallFuture[Any]") -> None: ...

    def note_breakage(self, message: str) -> None: ...


class _StateLock(_thread.RLock):  # type: ignore[misc]
    """Stands in for a future's `Condition`, which would cost more than a quick call does.

    Nobody waits on it: a `CallFuture` waits as `concurrent.futures.wait` does.
    """

    __slots__ = ()

    def notify_all(self) -> None:
        pass


class CallFuture(concurrent.futures.Future[T]):
    """The future of one call, whose state the daemon decides."""

    def __init__(self, connection: Connection, owner: CallOwner) -> None:
        self._condition: Any = _StateLock()
        self._state = PENDING
        self._result = self._exception = None
        self._waiters = []
        self._done_callbacks: list[object] = []
        self.connection = connection
        self.number = connection.new_number()
        self._owner = owner

    def result(self, timeout: float | None = None) -> T:
        if self._state is PENDING:
            self._wait(timeout)
        if self._state is FINISHED and self._exception is None:
            return self._result  # type: ignore[return-value]
        try:
            return super().result()
        finally:
            del self  # which the exception's traceback would hold in a cycle

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._state is PENDING:
            self._wait(timeout)
        return super().exception()

    def cancel(self) -> bool:
        # Only the daemon knows whether the call has started.
        if not self.done():
            withdraw(self.connection, [self])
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
        self._owner.forget(self)  # first, since its callbacks run here and may shut down
        if super().cancel():
            self.set_running_or_notify_cancel()  # wakes those who wait

    def receive(self, answer: Answer | MetewandError) -> None:
        if self.connection.output.is_behind or _is_slow_to_read(answer):  # output comes first
            self.connection.download_thread.add(functools.partial(self._settle, answer))
        else:
            self._settle(answer)

    def _wait(self, timeout: float | None) -> None:
        timeout = self.connection.read_own(self.number, timeout)
        if self._state is PENDING:
            concurrent.futures.wait([self], timeout)
        if self._state is PENDING:
            raise TimeoutError

    def _settle(self, answer: Answer | MetewandError) -> None:
        settle: Callable[[Any], None] = self.set_result
        try:
            outcome = self._read(answer)
        except BaseException as error:  # such as the call's own SystemExit
            outcome, settle = error, self.set_exception
        try:  # noqa: SIM105
            settle(outcome)
        except concurrent.futures.InvalidStateError:  # it has had an answer
            pass
        self._owner.forget(self)

    def _read(self, answer: Answer | MetewandError) -> Any:
        if isinstance(answer, MetewandError):
            raise type(answer)(*answer.args)
        if type(answer.value) is bytes:
            return transfer.load_value(self.connection, answer.value)
        if answer.raised:
            raise exceptions.rebuild(answer.raised, self.connection.is_trusted)
        if answer.failure:
            raise self._error_for(answer.failure)
        assert isinstance(answer.value, Parcel)
        encoded = transfer.fetch_value(self.connection, answer.value)
        self.connection.send(requests.Discard(name=answer.value.name), object)
        return transfer.load_value(self.connection, encoded)

    def _error_for(self, failure: Failure) -> MetewandError:
        if failure.code == "initializer_failure":
            self._owner.note_breakage(failure.message)
        elif failure.code != "task_crash":
            return (SetupError if failure.code == "setup_failure" else JobFailed)(failure.message)
        error = WorkerFailed(failure.message)
        if failure.traceback:
            error.__cause__ = exceptions.RemoteTraceback(failure.traceback)
        return error


def _is_slow_to_read(answer: Answer | MetewandError) -> bool:
    """Tells whether it needs a download or runs the user's code, and so is not for the reader."""
    if isinstance(answer, MetewandError):
        return False
    if type(answer.value) is bytes:
        return values.is_pickled(answer.value)
    return answer.value is not None or bool(answer.raised and answer.raised.pickled)


def withdraw(
    connection: Connection, futures: Iterable[CallFuture[Any]], spares_starting: bool = False
) -> None:
    """Cancels those of the connection's calls that haven't started."""
    by_number = {future.number: future for future in futures if future.connection is connection}
    numbers = sorted(by_number)
    with contextlib.suppress(DaemonUnavailable):  # which has failed them already
        for start in range(0, len(numbers), 10_000):
            for number in connection.withdraw(
                numbers[start : start + 10_000], spares_starting and not start
            ):
                by_number[number].mark_cancelled()


def results_in_order(
    connection: Connection,
    futures: deque[CallFuture[Any]],
    later: Iterator[CallFuture[Any]] | None,
    deadline: float | None,
    are_chunks: bool,
) -> Iterator[Any]:
    """Yields the results, or each chunk's items, and keeps none. For each, it submits a `later`."""
    try:
        while futures:
            if later:
                futures.extend(itertools.islice(later, 1))
            chunk = [futures[0].result(deadline and deadline - time.monotonic())]
            futures.popleft()
            if are_chunks:
                chunk = chunk[0][::-1]
            while chunk:
                yield chunk.pop()
    finally:
        if futures and not sys.is_finalizing():  # by then the reader has been stopped
            if connection.is_safe_to_ask:
                withdraw(connection, futures)
            else:
                connection.callback_thread.add(functools.partial(withdraw, connection, futures))
