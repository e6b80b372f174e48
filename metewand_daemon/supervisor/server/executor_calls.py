"""Executor calls: jobs that are never stored, and end with their session."""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

from metewand_daemon.dispatch.queue import JobQueue
from metewand_daemon.errors import LimitExceeded, MetewandError, UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import Parcel
from metewand_daemon.protocol.requests import Answer, Call
from metewand_daemon.supervisor.failures import failure_from
from metewand_daemon.supervisor.pools.driver import Payload, Send, TaskTree
from metewand_daemon.supervisor.pools.manager import PoolManager
from metewand_daemon.supervisor.processes.workers import discard
from metewand_daemon.supervisor.server.sessions import Session
from metewand_worker.link.messages import Spilled, Threw, Value
from metewand_worker.outcomes import Failure

# Past this, the arguments of one session's queued calls wait on disk.
_MAX_BYTES_IN_MEMORY = 64 << 20
_SMALL_BYTES = 1024  # not worth a file
_BYTES_PER_MESSAGE = 1 << 20
_MANY_CALLS = 32
_GATHERING_SECONDS = 0.002

_WITHDRAWN = Failure("cancelled", "The call was withdrawn.")
_CLIENT_GONE = Failure("cancelled", "The client went away.")


class ExecutorCalls:
    """The calls of all sessions."""

    def __init__(
        self, queue: JobQueue, pools: PoolManager, new_path: Callable[[str], Path], limit: int
    ) -> None:
        self._make = functools.partial(_SessionCalls, queue, pools, new_path, limit)
        self._by_session: dict[Session, _SessionCalls] = {}

    def add(self, session: Session, calls: list[Call]) -> None:
        if session not in self._by_session:
            self._by_session[session] = self._make(session)
            session.on_close.append(lambda: self._by_session.pop(session).fail_all(_CLIENT_GONE))
        self._by_session[session].add(calls)

    async def withdraw(self, session: Session, request: requests.Withdraw) -> list[int]:
        calls = self._by_session.get(session)
        return calls.withdraw(request.numbers) if calls else []

    async def is_running(self, session: Session, request: requests.IsRunning) -> bool:
        calls = self._by_session.get(session)
        return calls is not None and calls.is_running(request.number)

    def users(self) -> set[str]:
        """Names those who have calls under way."""
        return {session.user for session, calls in self._by_session.items() if calls.is_busy}

    def fail_all(self, failure: Failure) -> None:
        for calls in list(self._by_session.values()):
            calls.fail_all(failure)


class _SessionCalls:
    """One session's calls, and their answers on the way back."""

    def __init__(
        self,
        queue: JobQueue,
        pools: PoolManager,
        new_path: Callable[[str], Path],
        limit: int,
        session: Session,
    ) -> None:
        self.pools = pools
        self._queue = queue
        self._new_path = new_path
        self._limit = limit
        self._session = session
        self._unanswered: dict[int, _CallTree] = {}
        self._bytes_in_memory = 0
        self._answers: list[Answer] = []
        self._answer_bytes = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._unanswered)

    def add(self, calls: list[Call]) -> None:
        for call in calls:
            try:
                tree = self._tree_for(call)
            except (MetewandError, OSError) as error:
                if isinstance(call.arguments, Parcel):
                    self._session.transfers.discard(call.arguments.name)
                self._send(Answer(call.number, failure=failure_from(error)))
            else:
                self._unanswered[call.number] = tree
                self._queue.add(tree, self._session.find_turn())
        self.pools.dispatch()

    def withdraw(self, numbers: list[int]) -> list[int]:
        trees = (self._unanswered.get(number) for number in dict.fromkeys(numbers))
        queued = [it for it in trees if it and not it.is_over and it not in self._queue.running]
        self.pools.fail(queued, _WITHDRAWN)
        return [tree.number for tree in queued]

    def is_running(self, number: int) -> bool:
        return self._unanswered.get(number) in self._queue.running

    def fail_all(self, failure: Failure) -> None:
        self.pools.fail(list(self._unanswered.values()), failure)

    def answer(self, tree: "_CallTree") -> None:
        del self._unanswered[tree.number]
        arguments, outcome = tree.payload[1], tree.outcome
        if isinstance(arguments, bytes):
            self._bytes_in_memory -= len(arguments)
        else:
            discard(arguments)
        if tree.failure is _WITHDRAWN or not self._session.is_open:
            discard(outcome)
            return
        answer = Answer(tree.number, failure=tree.failure)
        if isinstance(outcome, bytes):
            answer.value = outcome
            if len(outcome) > _SMALL_BYTES and self._session.is_far_behind:
                with contextlib.suppress(OSError):
                    answer.value = self._session.transfers.offer(self._spill(outcome).path)
        elif isinstance(outcome, Threw):
            answer.raised = outcome.raised
        elif isinstance(outcome, Spilled):
            answer.value = self._session.transfers.offer(outcome.path)
        if tree.capture and tree.capture.size:
            answer.output = tree.capture.kept("").since()
        self._send(answer)

    def _tree_for(self, call: Call) -> "_CallTree":
        runtime = self._session.runtimes.get(call.runtime)
        if runtime is None:
            raise UsageError("A call's runtime must be registered in the same session.")
        if call.number in self._unanswered:
            raise UsageError(f"Call {call.number} is already under way.")
        if len(self._unanswered) >= (limit := self._limit):
            raise LimitExceeded(f"This client has {limit:,} calls queued (`max_queued_jobs`).")
        self.pools.require_pool(call.pool)
        tree = _CallTree(call.pool, 0, runtime.worker_key(), call.function.name, runtime.directory)
        tree.calls, tree.number = self, call.number
        tree.payload = call.function, self._hold(call.arguments), call.each
        return tree

    def _hold(self, arguments: bytes | Parcel) -> Value:
        if isinstance(arguments, Parcel):
            return Spilled(str(self._session.transfers.take(arguments)))
        if self._bytes_in_memory > _MAX_BYTES_IN_MEMORY and len(arguments) > _SMALL_BYTES:
            return self._spill(arguments)
        self._bytes_in_memory += len(arguments)
        return arguments

    def _spill(self, value: bytes) -> Spilled:
        path = self._new_path("value")
        path.write_bytes(value)
        return Spilled(str(path))

    def _send(self, answer: Answer) -> None:
        """Sends an answer with those of this turn of the loop, or of a moment if many are due."""
        self._answers.append(answer)
        self._answer_bytes += 256 + len(answer.output)
        if isinstance(answer.value, bytes):
            self._answer_bytes += len(answer.value)
        if not self._unanswered or self._answer_bytes > _BYTES_PER_MESSAGE:
            self._flush()
        elif len(self._answers) == 1:
            loop = asyncio.get_running_loop()
            if len(self._unanswered) < _MANY_CALLS:
                loop.call_soon(self._flush)
            else:
                loop.call_later(_GATHERING_SECONDS, self._flush)

    def _flush(self) -> None:
        if answers := self._answers:
            self._answers, self._answer_bytes = [], 0
            self._session.send(requests.Answers(answers=answers))


class _CallTree(TaskTree):
    __slots__ = ("calls", "number", "payload")
    calls: _SessionCalls
    number: int
    payload: Payload

    def begin(self, send: Send) -> None:
        self.calls.pools.begin(self, None)
        send(self.payload)

    def ended(self) -> None:
        self.calls.answer(self)
