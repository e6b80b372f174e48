"""What an executor asks of the daemon besides calls: a pool, a limit, or workers of its own."""

import dataclasses
import math
import weakref
from collections import OrderedDict

from metewand_daemon.dispatch.queue import JobQueue, Turn
from metewand_daemon.protocol.requests import OpenExecutor
from metewand_daemon.supervisor.pools.driver import TaskTree, WorkerSetup
from metewand_daemon.supervisor.pools.manager import PoolManager
from metewand_daemon.supervisor.pools.output_relay import OutputRelay
from metewand_daemon.supervisor.pools.runtimes import WorkerKey
from metewand_daemon.supervisor.processes.workers import discard
from metewand_worker.link.messages import Value
from metewand_worker.outcomes import Failure


class OpenedExecutor:
    """Lets one executor's calls into the queue, and ends its pool and its workers with it."""

    def __init__(
        self,
        request: OpenExecutor,
        initargs: Value,
        queue: JobQueue,
        pools: PoolManager,
        relay: OutputRelay,
    ) -> None:
        self.relay = relay
        self._queue = queue
        self._pools = pools
        self._initargs = initargs
        self._is_dedicated = bool(request.max_workers and request.pool is None)
        self._room: float = math.inf  # for calls in the queue or running
        if request.max_workers and request.pool is None:
            self.pool = pools.add_pool(request.max_workers)
        else:
            self.pool = request.pool or "default"
            self._room = request.max_workers or math.inf
        self.size = int(min(pools.size_of(self.pool), self._room))
        self.counts_calls = self._room < math.inf or bool(request.max_tasks_per_worker)
        self.setup = None
        if self._is_dedicated or request.initializer or request.max_tasks_per_worker:
            initializer = (request.initializer, initargs) if request.initializer else None
            self.setup = WorkerSetup(initializer, request.max_tasks_per_worker)
        self.breakage: Failure | None = None  # of its initializer, which fails every later call
        self._held: OrderedDict[TaskTree, None] = OrderedDict()
        self._keys: weakref.WeakValueDictionary[WorkerKey, WorkerKey] = (
            weakref.WeakValueDictionary()
        )

    def worker_key(self, shared: WorkerKey) -> WorkerKey:
        """Gives the key of its workers, which serve nobody else if it has a setup."""
        if self.setup is None:
            return shared
        if (own := self._keys.get(shared)) is None:
            own = self._keys[shared] = dataclasses.replace(shared)
        return own

    def enqueue(self, tree: TaskTree, turn: Turn | None) -> None:
        tree.turn = turn or self._queue.outermost
        if self._room > 0:
            self._admit(tree)
        else:
            self._held[tree] = None

    def stop_holding(self, tree: TaskTree) -> None:
        """Queues a call that is about to be failed, since a pool ends only those that it knows."""
        if tree in self._held:
            del self._held[tree]
            self._admit(tree)

    def note_end_of_call(self) -> None:
        self._room += 1
        if self._held and self._room > 0:
            self._admit(self._held.popitem(last=False)[0])
            self._pools.dispatch()

    async def close(self) -> None:
        """Returns once its own workers have exited. Its calls must have been ended."""
        await self._pools.dismiss(set(self._keys.values()))
        if self._is_dedicated:
            self._pools.remove_pool(self.pool)
        discard(self._initargs)

    def _admit(self, tree: TaskTree) -> None:
        self._room -= 1
        self._queue.add(tree, tree.turn)
