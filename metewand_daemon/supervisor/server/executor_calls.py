"""Executor calls: jobs that are never stored, and end with their session."""

import asyncio
import contextlib
import functools
import math
from collections.abc import Callable
from pathlib import Path

from metewand_daemon.dispatch.queue import JobQueue
from metewand_daemon.errors import LimitExceeded, MetewandError, UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import Parcel
from metewand_daemon.protocol.requests import Answer, Call
from metewand_daemon.supervisor.background import Spawn
from metewand_daemon.supervisor.failures import failure_from
from metewand_daemon.supervisor.jobs.scheduler import Scheduler
from metewand_daemon.supervisor.pools.driver import Payload, Send, TaskTree
from metewand_daemon.supervisor.pools.manager import PoolManager
from metewand_daemon.supervisor.pools.output_relay import OutputRelay
from metewand_daemon.supervisor.processes.workers import discard
from metewand_daemon.supervisor.server.executors import OpenedExecutor
from metewand_daemon.supervisor.server.sessions import Session
from metewand_worker.link.messages import Spilled, Threw, Value
from metewand_worker.outcomes import Failure

# Past this, the arguments of one session's queued calls wait on disk.
_MAX_BYTES_IN_MEMORY = 64 << 20
_SMALL_BYTES = 1024  # not worth a file
_BYTES_PER_MESSAGE = 1 << 20
_MANY_CALLS = 32
_GATHERING_SECONDS = 0.002
_LOOK_SECONDS, _LOOKS_BEFORE_NOTICE = 0.25, 8

_WITHDRAWN = Failure("cancelled", "The call was withdrawn.")
_CLIENT_GONE = Failure("cancelled", "The client went away.")
_KILLED = Failure("task_crash", "The executor's workers were killed.")


class ExecutorCalls:
    """The calls of all sessions."""

    def __init__(
        self,
        queue: JobQueue,
        pools: PoolManager,
        scheduler: Scheduler,
        spawn: Spawn,
        new_path: Callable[[str], Path],
        limit: int,
    ) -> None:
        self._make = functools.partial(_SessionCalls, queue, pools, scheduler, new_path, limit)
        self._spawn = spawn
        self._by_session: dict[Session, _SessionCalls] = {}

    def add(self, session: Session, calls: list[Call]) -> None:
        self._of(session).add(calls)

    async def open_executor(self, session: Session, request: requests.OpenExecutor) -> int:
        return self._of(session).open_executor(request) if session.is_open else 0

    async def close_executor(self, session: Session, request: requests.CloseExecutor) -> None:
        calls = self._by_session.get(session)
        if calls and (executor := calls.executors.pop(request.executor, None)):
            calls.fail_all(_KILLED, executor)
            await executor.close()

    async def acknowledge_output(
        self, session: Session, request: requests.AcknowledgeOutput
    ) -> None:
        if calls := self._by_session.get(session):
            calls.relay.acknowledge(request.size)

    async def withdraw(self, session: Session, request: requests.Withdraw) -> list[int]:
        calls = self._by_session.get(session)
        return calls.withdraw(request) if calls else []

    async def is_running(self, session: Session, request: requests.IsRunning) -> bool:
        calls = self._by_session.get(session)
        return calls is not None and calls.is_running(request.number)

    def users(self) -> set[str]:
        """Names those who have calls under way."""
        return {session.user for session, calls in self._by_session.items() if calls.is_busy}

    def fail_all(self, failure: Failure) -> None:
        for calls in list(self._by_session.values()):
            calls.fail_all(failure)

    def _of(self, session: Session) -> "_SessionCalls":
        if session not in self._by_session:
            self._by_session[session] = self._make(session)
            session.on_close.append(functools.partial(self._end, session))
        return self._by_session[session]

    def _end(self, session: Session) -> None:
        calls = self._by_session.pop(session)
        calls.fail_all(_CLIENT_GONE)
        calls.relay.acknowledge(math.inf)
        for executor in calls.executors.values():
            self._spawn(executor.close())


class _SessionCalls:
    """One session's calls, and their answers on the way back."""

    def __init__(
        self,
        queue: JobQueue,
        pools: PoolManager,
        scheduler: Scheduler,
        new_path: Callable[[str], Path],
        limit: int,
        session: Session,
    ) -> None:
        self.pools = pools
        self.executors: dict[int, OpenedExecutor] = {}
        self.relay = OutputRelay(session.send)
        self._scheduler = scheduler
        self._is_watched = False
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

    def open_executor(self, request: requests.OpenExecutor) -> int:
        if request.executor in self.executors:
            raise UsageError(f"Executor {request.executor} is already open.")
        if request.pool is not None:
            self.pools.require_pool(request.pool)
        initargs = request.initargs
        held = self._hold(initargs) if isinstance(initargs, Parcel) else initargs
        executor = OpenedExecutor(request, held, self._queue, self.pools)
        self.executors[request.executor] = executor
        return executor.size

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
                (tree.executor.enqueue if tree.executor else self._queue.add)(
                    tree, self._session.find_turn()
                )
                if tree.executor and tree.executor.breakage:
                    self._fail([tree], tree.executor.breakage)
        self.pools.dispatch()
        if self.executors and not self._is_watched:
            self._watch(0)

    def withdraw(self, request: requests.Withdraw) -> list[int]:
        trees = (self._unanswered.get(number) for number in dict.fromkeys(request.numbers))
        queued = [it for it in trees if it and not it.is_over and it not in self._queue.running]
        if queued and request.spares_starting:
            del queued[: self.pools.workers_starting_for(queued[0])]
        self._fail(queued, _WITHDRAWN)
        return [tree.number for tree in queued]

    def is_running(self, number: int) -> bool:
        return self._unanswered.get(number) in self._queue.running

    def fail_all(self, failure: Failure, executor: OpenedExecutor | None = None) -> None:
        """Fails the session's calls, or only those of one executor."""
        trees = self._unanswered.values()
        self._fail([it for it in trees if executor in (None, it.executor)], failure)

    def answer(self, tree: "_CallTree") -> None:
        del self._unanswered[tree.number]
        if executor := tree.executor:
            is_broken = tree.failure and tree.failure.code == "initializer_failure"
            if is_broken and tree.failure and not executor.breakage:
                executor.breakage = tree.failure
                self.fail_all(tree.failure, executor)
            executor.note_end_of_call()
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

    def _fail(self, trees: list["_CallTree"], failure: Failure) -> None:
        for tree in trees:
            if tree.executor:
                tree.executor.stop_holding(tree)
        self.pools.fail(trees, failure)

    def _watch(self, looks_while_held: int) -> None:
        """Looks at the next call now and then, and tells the client once if it stays held."""
        waiting = (it for it in self._unanswered.values() if it not in self._queue.running)
        reason = (first := next(waiting, None)) and self._scheduler.hindrance(first)
        self._is_watched = bool(self._unanswered)
        if reason and looks_while_held == _LOOKS_BEFORE_NOTICE:
            self._session.send(requests.CallsHeld(waiting_for=reason))
        elif self._is_watched:
            looks = looks_while_held + 1 if reason else 0
            asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._watch, looks)

    def _tree_for(self, call: Call) -> "_CallTree":
        runtime, caller = self._session.runtimes.get(call.runtime, (None, None))
        if runtime is None or caller is None:
            raise UsageError("A call's runtime must be registered in the same session.")
        if call.number in self._unanswered:
            raise UsageError(f"Call {call.number} is already under way.")
        if len(self._unanswered) >= (limit := self._limit):
            raise LimitExceeded(f"This client has {limit:,} calls queued (`max_queued_jobs`).")
        if executor := self.executors.get(call.executor):
            pool = executor.pool
            key = executor.worker_key(self.pools.worker_key(pool, runtime, caller))
        elif call.executor:
            raise UsageError(f"Executor {call.executor} is not open in this session.")
        else:
            self.pools.require_pool(call.pool)
            pool, key = call.pool, self.pools.worker_key(call.pool, runtime, caller)
        tree = _CallTree(pool, 0, key, call.function.name, runtime.directory)
        tree.calls, tree.number, tree.executor = self, call.number, executor
        if executor:
            tree.relay, tree.setup = self.relay, executor.setup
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
    __slots__ = ("calls", "executor", "number", "payload")
    calls: _SessionCalls
    executor: OpenedExecutor | None
    number: int
    payload: Payload

    def begin(self, send: Send) -> None:
        self.calls.pools.begin(self, None)
        send(self.payload)

    def ended(self) -> None:
        self.calls.answer(self)
