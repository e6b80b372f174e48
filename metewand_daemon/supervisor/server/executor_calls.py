"""Executor calls: jobs that are never stored, and end with their session."""

import asyncio
import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from pathlib import Path

from metewand_daemon.dispatch.queue import JobQueue
from metewand_daemon.errors import LimitExceeded, MetewandError, UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import Parcel
from metewand_daemon.protocol.requests import Answer, Call
from metewand_daemon.supervisor.background import Spawn
from metewand_daemon.supervisor.failures import failure_from
from metewand_daemon.supervisor.jobs.scheduler import Scheduler
from metewand_daemon.supervisor.pools.manager import PoolManager
from metewand_daemon.supervisor.pools.output_relay import OutputRelay
from metewand_daemon.supervisor.processes.workers import discard
from metewand_daemon.supervisor.server.call_batches import CallBatch
from metewand_daemon.supervisor.server.executors import OpenedExecutor
from metewand_daemon.supervisor.server.sessions import Session
from metewand_worker.link.messages import Spilled, Threw, Value
from metewand_worker.loading.sources import FunctionRef
from metewand_worker.outcomes import Failure

# Past this, the arguments of one session's queued calls wait on disk.
_MAX_BYTES_IN_MEMORY = 64 << 20
_SMALL_BYTES = 1024  # not worth a file, and fit for a batch
_BYTES_PER_MESSAGE = 1 << 20
_MANY_CALLS = 32
_GATHERING_SECONDS = 0.002
_LOOK_SECONDS, _LOOKS_BEFORE_NOTICE = 0.25, 8

_ALL_BUT_ARGUMENTS = operator.attrgetter("function", "runtime", "executor", "each")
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
        self.batch_of: dict[int, CallBatch] = {}
        self.batch_sizes: dict[FunctionRef, int] = {}
        self._bytes_in_memory = 0
        self._answers: list[Answer] = []
        self._answer_bytes = 0

    @property
    def is_busy(self) -> bool:
        return bool(self.batch_of)

    def open_executor(self, request: requests.OpenExecutor) -> int:
        if request.executor in self.executors:
            raise UsageError(f"Executor {request.executor} is already open.")
        if request.pool is not None:
            self.pools.require_pool(request.pool)
        initargs = request.initargs
        held = self._hold(initargs) if isinstance(initargs, Parcel) else initargs
        executor = OpenedExecutor(request, held, self._queue, self.pools, self.relay)
        self.executors[request.executor] = executor
        return executor.size

    def add(self, calls: list[Call]) -> None:
        for batch in self._in_batches(calls):
            batch.count, executor = len(batch.calls), batch.executor
            (executor.enqueue if executor else self._queue.add)(batch, self._session.find_turn())
            if executor and executor.breakage:
                self._fail([batch], executor.breakage)
        self.pools.dispatch()
        if self.executors and not self._is_watched:
            self._watch(0)

    def withdraw(self, request: requests.Withdraw) -> list[int]:
        numbers = [it for it in dict.fromkeys(request.numbers) if self._is_queued(it)]
        if numbers and request.spares_starting:
            del numbers[: self.pools.workers_starting_for(self.batch_of[numbers[0]])]
        emptied = []
        for number in numbers:
            if (batch := self.batch_of[number]).count == 1:
                emptied.append(batch)
            else:
                del batch.calls[number], self.batch_of[number]
                self._queue.shorten(batch, 1)
        self._fail(emptied, _WITHDRAWN)
        return numbers

    def is_running(self, number: int) -> bool:
        is_queued = self._is_queued(number)
        is_running = not is_queued and self.batch_of.get(number) in self._queue.running
        self.pools.dispatch()
        return is_running

    def fail_all(self, failure: Failure, executor: OpenedExecutor | None = None) -> None:
        """Fails the session's calls, or only those of one executor."""
        batches = dict.fromkeys(self.batch_of.values())
        self._fail([it for it in batches if executor in (None, it.executor)], failure)

    def answer(self, batch: CallBatch) -> None:
        """Answers a call that has ended, or several that have failed together."""
        for number in batch.calls:
            del self.batch_of[number]
        if executor := batch.executor:
            is_broken = batch.failure and batch.failure.code == "initializer_failure"
            if is_broken and batch.failure and not executor.breakage:
                executor.breakage = batch.failure
                self.fail_all(batch.failure, executor)
            executor.note_end_of_call()
        for arguments in batch.calls.values():
            if not isinstance(arguments, bytes):
                discard(arguments)
            elif len(arguments) > _SMALL_BYTES:
                self._bytes_in_memory -= len(arguments)
        if batch.failure is _WITHDRAWN or not self._session.is_open:
            discard(batch.outcome)
        else:
            self._send_outcome(batch)

    def answer_logged(self, numbers: list[int], values: list[bytes]) -> None:
        """Answers the calls that a worker finished in the course of a batch."""
        for number in numbers:
            del self.batch_of[number]
        kept = map(self._kept, values) if self._session.is_far_behind else values
        self._send(map(Answer, numbers, kept), sum(map(len, values)) + 16 * len(values))

    def _send_outcome(self, batch: CallBatch) -> None:
        number, *others = batch.calls
        answer, outcome, size = Answer(number, failure=batch.failure), batch.outcome, 256
        if isinstance(outcome, bytes):
            answer.value, size = self._kept(outcome), size + len(outcome)
        elif isinstance(outcome, Threw):
            answer.raised = outcome.raised
        elif isinstance(outcome, Spilled):
            answer.value = self._session.transfers.offer(outcome.path)
        if batch.capture and batch.capture.size:
            answer.output = batch.capture.kept("").since()
        failed = [Answer(it, failure=batch.failure) for it in others]
        self._send([answer, *failed], size + len(answer.output) + 256 * len(failed))

    def _kept(self, value: bytes) -> bytes | Parcel:
        """Puts a result on disk if the client is far behind with its reading."""
        if len(value) > _SMALL_BYTES and self._session.is_far_behind:
            with contextlib.suppress(OSError):
                return self._session.transfers.offer(self._spill(value).path)
        return value

    def _is_queued(self, number: int) -> bool:
        """Tells whether a call is yet to begin, and sees that it doesn't before a dispatch."""
        if batch := self.batch_of.get(number):
            batch.recall()
        batch = self.batch_of.get(number)
        return bool(batch and not batch.is_over and batch not in self._queue.running)

    def _fail(self, trees: list[CallBatch], failure: Failure) -> None:
        for tree in trees:
            if tree.executor:
                tree.executor.stop_holding(tree)
        self.pools.fail(trees, failure)

    def _watch(self, looks_while_held: int) -> None:
        """Looks at the next call now and then, and tells the client once if it stays held."""
        waiting = (it for it in self.batch_of.values() if it not in self._queue.running)
        reason = (first := next(waiting, None)) and self._scheduler.hindrance(first)
        self._is_watched = bool(self.batch_of)
        if reason and looks_while_held == _LOOKS_BEFORE_NOTICE:
            self._session.send(requests.CallsHeld(waiting_for=reason))
        elif self._is_watched:
            looks = looks_while_held + 1 if reason else 0
            asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._watch, looks)

    def _in_batches(self, calls: list[Call]) -> list[CallBatch]:
        """Takes calls in, and gives one batch for each stretch that may share a worker's order."""
        batches, batch_of = [], self.batch_of
        for _, alike in itertools.groupby(calls, _ALL_BUT_ARGUMENTS):
            batch = None  # that may take more
            for call in alike:
                number, arguments = call.number, call.arguments
                is_small = type(arguments) is bytes and len(arguments) <= _SMALL_BYTES
                if batch and is_small and number not in batch_of and len(batch_of) < self._limit:
                    batch.calls[number], batch_of[number] = arguments, batch  # type: ignore[assignment]
                    continue
                try:
                    batch = batch_of[number] = self._batch_for(call)
                except (MetewandError, OSError) as error:
                    if isinstance(arguments, Parcel):
                        self._session.transfers.discard(arguments.name)
                    self._send([Answer(number, failure=failure_from(error))], 256)
                else:
                    batches.append(batch)
                    if not (is_small and batch.executor) or batch.executor.counts_calls:
                        batch = None
        return batches

    def _batch_for(self, call: Call) -> CallBatch:
        runtime, caller = self._session.runtimes.get(call.runtime, (None, None))
        if runtime is None or caller is None:
            raise UsageError("A call's runtime must be registered in the same session.")
        if call.number in self.batch_of:
            raise UsageError(f"Call {call.number} is already under way.")
        if len(self.batch_of) >= (limit := self._limit):
            raise LimitExceeded(f"This client has {limit:,} calls queued (`max_queued_jobs`).")
        if executor := self.executors.get(call.executor):
            pool = executor.pool
            key = executor.worker_key(self.pools.worker_key(pool, runtime, caller))
        elif call.executor:
            raise UsageError(f"Executor {call.executor} is not open in this session.")
        else:
            self.pools.require_pool(call.pool)
            pool, key = call.pool, self.pools.worker_key(call.pool, runtime, caller)
        batch = CallBatch(self, executor, call.function, call.each, pool, key, runtime.directory)
        batch.calls[call.number] = self._hold(call.arguments)
        return batch

    def _hold(self, arguments: bytes | Parcel) -> Value:
        if isinstance(arguments, Parcel):
            return Spilled(str(self._session.transfers.take(arguments)))
        if len(arguments) > _SMALL_BYTES:
            if self._bytes_in_memory > _MAX_BYTES_IN_MEMORY:
                return self._spill(arguments)
            self._bytes_in_memory += len(arguments)
        return arguments

    def _spill(self, value: bytes) -> Spilled:
        path = self._new_path("value")
        path.write_bytes(value)
        return Spilled(str(path))

    def _send(self, answers: Iterable[Answer], size: int) -> None:
        """Sends answers with those of this turn of the loop, or of a moment if many are due."""
        were_none = not self._answers
        self._answers += answers
        self._answer_bytes += size
        if not self.batch_of or self._answer_bytes > _BYTES_PER_MESSAGE:
            self._flush()
        elif were_none and self._answers:
            loop = asyncio.get_running_loop()
            if len(self.batch_of) < _MANY_CALLS:
                loop.call_soon(self._flush)
            else:
                loop.call_later(_GATHERING_SECONDS, self._flush)

    def _flush(self) -> None:
        if answers := self._answers:
            self._answers, self._answer_bytes = [], 0
            self._session.send(requests.Answers(answers=answers))
