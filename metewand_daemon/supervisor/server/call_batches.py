"""Calls of one function that wait in the queue as one entry, and go to a worker several at once.

A worker gets as many as it should finish in `_BATCH_SECONDS`, going by that function's last ones.
Whenever it matters which call a worker is at, its batch is recalled: the calls that it has
finished are answered, those that it hasn't begun go back to their place, and an ordinary task is
left. That happens at any report, at its end in any way, if the client asks about one of its calls,
and after `_PATIENCE_SECONDS`, since one of them is evidently slow.
"""

import asyncio
import itertools
from collections.abc import Hashable
from typing import Protocol, cast

from metewand_daemon.supervisor.pools.driver import Send, TaskTree
from metewand_daemon.supervisor.pools.manager import PoolManager
from metewand_daemon.supervisor.processes.workers import Worker
from metewand_daemon.supervisor.server.executors import OpenedExecutor
from metewand_worker.link.messages import Value
from metewand_worker.loading.sources import FunctionRef

_BATCH_SECONDS, _PATIENCE_SECONDS = 0.003, 0.015
_MOST_CALLS = 512
_MOST_GROWTH = 8  # so that little is sent in vain to calls that end their batches, as by raising


class CallSource(Protocol):
    """The session that the calls belong to."""

    pools: PoolManager
    batch_of: dict[int, "CallBatch"]  # by the number of each unanswered call
    batch_sizes: dict[FunctionRef, int]

    def answer(self, batch: "CallBatch") -> None: ...

    def answer_logged(self, numbers: list[int], values: list[bytes]) -> None: ...


class CallBatch(TaskTree):
    """One call, or several that differ only in their arguments, which are small."""

    __slots__ = ("_recall_timer", "_worker", "calls", "each", "executor", "function", "session")

    def __init__(
        self,
        session: CallSource,
        executor: OpenedExecutor | None,
        function: FunctionRef,
        each: bool,
        pool: str,
        runtime: Hashable,
        directory: str | None,
    ) -> None:
        super().__init__(pool, 0, runtime, function.name, directory)
        self.session, self.executor, self.function, self.each = session, executor, function, each
        self.calls: dict[int, Value] = {}  # their arguments, by number and in order
        self._worker: Worker | None = None  # that may be making several of them
        if executor:
            self.relay, self.setup = executor.relay, executor.setup

    def batch_size(self) -> int:
        return self.session.batch_sizes.get(self.function, 1)

    def split(self, count: int) -> "CallBatch":
        return self._split_off(list(itertools.islice(self.calls, count)))

    def begin(self, worker: Worker, send: Send) -> None:
        self.session.pools.begin(self, None)
        first, *others = self.calls.values()
        if others:
            self._worker = worker
            worker.open_result_log()
            self._recall_timer = asyncio.get_running_loop().call_later(
                _PATIENCE_SECONDS, self._stop_waiting
            )
        send((self.function, first, self.each), cast(list[bytes], others))

    def note_pace(self, calls: int, seconds: float) -> None:
        fitting = int(calls * _BATCH_SECONDS / max(seconds, 1e-6))
        size = min(fitting, _MOST_CALLS, max(calls * _MOST_GROWTH, self.batch_size() // 2))
        self.session.batch_sizes[self.function] = max(size, 1)

    def recall(self) -> "CallBatch | None":
        if not (worker := self._let_go_of_worker()):
            return None
        numbers = list(self.calls)
        values = worker.close_result_log()[: len(numbers) - 1]
        unbegun = numbers[len(values) + 1 :]
        rest = self._split_off(unbegun) if unbegun else None
        if not worker.kill_reason:  # or else its results may be wrong, and fail with it
            current = numbers[len(values)]
            self.calls = {current: self.calls[current]}
            self.session.answer_logged(numbers[: len(values)], values)
        self.session.pools.take_back(self, len(values), rest)
        return rest

    def was_put_back(self) -> None:
        self._let_go_of_worker()

    def ended(self) -> None:
        self.session.answer(self)

    def _stop_waiting(self) -> None:
        self.session.batch_sizes.pop(self.function, None)
        self.recall()
        self.session.pools.dispatch()

    def _let_go_of_worker(self) -> Worker | None:
        if worker := self._worker:
            self._worker = None
            self._recall_timer.cancel()
        return worker

    def _split_off(self, numbers: list[int]) -> "CallBatch":
        kind = self.session, self.executor, self.function, self.each
        part = CallBatch(*kind, self.pool, self.runtime, self.directory)
        part.calls = dict(zip(numbers, map(self.calls.pop, numbers), strict=True))
        part.count = len(numbers)
        self.session.batch_of.update(dict.fromkeys(numbers, part))
        return part
