"""Which worker of a pool takes which task, and when workers start and stop.

- A pool starts workers on demand, up to its size. A worker serves one runtime; when the work in
  line needs another and there is no room, the worker that has idled longest makes way.
- But a new worker first gets a time slice, several times as long as its start took. During that
  it takes its runtime's jobs ahead of others of equal priority, and idles a moment for the next.
  So competing programs spend a small share of their time on starts, and each waits a bounded time.
- Queued calls of one function may share a place, from which a worker takes a batch.
- When the system refuses a process, the pool makes do with those that it has, and blames no job.
"""

import heapq
import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, cast

from metewand_daemon.dispatch.pool_model import (
    Instruction,
    Pool,
    PoolSettings,
    PoolWorker,
    StartTask,
    StartWorker,
    StopWorker,
    Task,
    TaskJob,
    Wake,
)
from metewand_daemon.dispatch.queue import JobQueue

_PRIORITY_AND_RUNTIME = operator.attrgetter("priority", "runtime")
_VACANCY = object()


class WorkerAllocation:
    """The part of `Pools` that matches the tasks in line with workers."""

    def __init__(
        self,
        settings: Mapping[str, PoolSettings],
        queue: JobQueue,
        clock: Callable[[], float] = lambda: 0.0,
    ) -> None:
        self.pools = {name: Pool(name, each) for name, each in settings.items()}
        self._queue = queue
        self._clock = clock
        self._wake_at = math.inf
        self._instructions: list[Instruction] = []

    def take_instructions(self) -> list[Instruction]:
        instructions, self._instructions = self._instructions, []
        return instructions

    def add_pool(self, name: str, settings: PoolSettings) -> None:
        self.pools[name] = Pool(name, settings)

    def remove_pool(self, name: str) -> None:
        """Forgets a pool that has neither jobs nor workers left."""
        del self.pools[name]
        self._queue.remove_line(name)

    def dismiss(self, workers: Iterable[PoolWorker]) -> None:
        """Stops workers for which no job is left."""
        for worker in workers:
            self._stop(worker)

    def queue_changed(self) -> None:
        """Jobs were added, or whatever held them has let go."""
        for pool in self.pools.values():
            self._dispatch(pool)

    def fill(self, name: str, runtime: Hashable) -> None:
        """Starts all of a pool's workers now, and not on demand."""
        pool = self.pools[name]
        while len(pool.workers) < pool.settings.size:
            self._start_worker(pool, runtime)

    def worker_ready(self, worker: PoolWorker) -> None:
        if worker.state == "starting":
            self._rest(worker)

    def worker_refused(self, worker: PoolWorker) -> None:
        """The system had no process, memory or descriptor to spare for starting it."""
        pool = worker.pool
        assert pool
        pool.workers.remove(worker)
        pool.size = len(pool.workers)
        if not pool.workers:
            self.stop_idle_workers()
        self.queue_changed()

    def restore_sizes(self) -> None:
        """Lets the pools try again for the workers that the system refused."""
        for pool in self.pools.values():
            pool.size = pool.settings.size
        self.queue_changed()

    def stop_idle_workers(self) -> None:
        for pool in self.pools.values():
            for worker in pool.idle.copy():
                self._stop(worker)

    def retire(self, is_unwanted: Callable[[Any], bool]) -> None:
        """Stops the workers without a task whose runtime nobody will ask for again."""
        for pool in self.pools.values():
            for worker in pool.workers:
                if worker.state != "busy" and is_unwanted(worker.runtime):
                    self._stop(worker)

    def woken(self) -> None:
        """Retires the workers that have idled too long, and ends time slices."""
        self._wake_at = math.inf
        for pool in self.pools.values():
            for worker in pool.idle.copy():
                if (due := worker.idle_since + pool.settings.idle_seconds) <= self._clock():
                    self._stop(worker)
                else:
                    self._wake_by(due)
        self.queue_changed()

    def _unqueue(self, task: Task) -> None:
        assert task.parent and task.parent.family
        del task.parent.family.queued[task.number]
        self.pools[task.pool].children.remove(task)

    def _run(self, worker: PoolWorker, task: Task) -> None:
        if task.parent and task.parent.family:
            task.parent.family.running[task.number] = task
        worker.stack.append(task)
        self._instructions.append(StartTask(worker, task))

    def _dispatch(self, pool: Pool) -> None:
        while pool.idle or len(pool.workers) < pool.size:
            if not self._serve_the_line(pool):
                return

    def _serve_the_line(self, pool: Pool) -> bool:
        """Starts one task, or else sees that a worker is on its way for each at the front."""
        if not pool.children.length:
            job = cast("TaskJob | None", self._queue.next_in(pool.name))
            if job is None:
                return False
            if job.root and pool.idle and pool.idle[-1].runtime == job.runtime:  # the usual case
                self._hand_over(pool, job.root, pool.idle[-1])
                return True
        coming: Counter[Hashable] | None = None
        for task in self._line_of(pool):
            runtime = task.job.runtime
            for worker in reversed(pool.idle):
                if worker.runtime == runtime:
                    self._hand_over(pool, task, worker)
                    return True
            if coming is None:
                coming = _workers_to_come(pool)
            if coming[runtime]:
                coming[runtime] -= 1
            elif len(pool.workers) < pool.size:
                self._start_worker(pool, runtime)
            elif coming[_VACANCY]:
                coming[_VACANCY] -= 1
            elif spare := next((it for it in pool.idle if not self._stays_for(it, task)), None):
                self._stop(spare)
            else:
                return self._use_a_slice(pool, task)
        return False

    def _stays_for(self, worker: PoolWorker, waiting: Task) -> float:
        """Gives the time until which an idle worker need not make way, or 0 if it must now."""
        if worker.start_cost is None or waiting.priority > worker.priority:
            return 0
        until = worker.slice_ends
        if not self._next_for(worker, waiting.priority):
            until = min(until, worker.idle_since + worker.start_cost)
        return until if until > self._clock() else 0

    def _use_a_slice(self, pool: Pool, waiting: Task) -> bool:
        """Starts a job ahead of the waiting task, on an idle worker that stays."""
        for worker in pool.idle:
            if job := self._next_for(worker, waiting.priority):
                self._hand_over(pool, cast(Task, job.root), worker)
                return True
            self._wake_by(self._stays_for(worker, waiting))
        return False

    def _next_for(self, worker: PoolWorker, priority: int) -> TaskJob | None:
        assert worker.pool
        kind = priority, worker.runtime
        job = self._queue.next_with(worker.pool.name, _PRIORITY_AND_RUNTIME, kind)
        return cast("TaskJob | None", job)

    def _line_of(self, pool: Pool) -> Iterator[Task]:
        """Gives the pool's waiting tasks in order. Only a higher priority overtakes a child."""
        jobs = cast(Iterator[TaskJob], self._queue.admitted(pool.name))
        roots = (cast(Task, job.root) for job in jobs for _ in range(job.count))
        if not pool.children.length:
            return roots
        return heapq.merge(pool.children, roots, key=lambda task: -task.priority)

    def _hand_over(self, pool: Pool, task: Task, worker: PoolWorker) -> None:
        if task.parent:
            self._unqueue(task)
        else:
            if task.job.count > 1:
                task = cast(Task, self._front_of(task.job, task.job.batch_size()).root)
            self._queue.start(task.job)
        pool.idle.remove(worker)
        worker.state, worker.job, worker.priority = "busy", task.job, task.priority
        task.job.workers.append(worker)
        self._run(worker, task)

    def _front_of(self, job: TaskJob, count: int) -> TaskJob:
        """Gives a queued job's first calls a place of their own, unless they are all it has."""
        if count >= job.count:
            return job
        front = job.split(count)
        self._queue.add_in_place_of(front, job)
        self._queue.shorten(job, count)
        return front

    def _start_worker(self, pool: Pool, runtime: Hashable) -> None:
        worker = PoolWorker(pool, runtime, self._clock())
        pool.workers.add(worker)
        self._instructions.append(StartWorker(worker))

    def _rest(self, worker: PoolWorker) -> None:
        worker.state, worker.idle_since = "idle", self._clock()
        if worker.pool:
            worker.pool.idle.append(worker)
            self._wake_by(worker.idle_since + worker.pool.settings.idle_seconds)
            self._dispatch(worker.pool)

    def _wake_by(self, time: float) -> None:
        if time < self._wake_at:
            self._wake_at = time
            self._instructions.append(Wake(time))

    def _stop(self, worker: PoolWorker) -> None:
        if worker.state == "idle" and worker.pool:
            worker.pool.idle.remove(worker)
        if worker.state != "stopping":
            self._instructions.append(StopWorker(worker, worker.state == "idle"))
            worker.state = "stopping"


def _workers_to_come(pool: Pool) -> Counter[Hashable]:
    """Counts those starting, by runtime, and the places that those stopping will leave."""
    return Counter(
        worker.runtime if worker.state == "starting" else _VACANCY
        for worker in pool.workers
        if worker.state in ("starting", "stopping")
    )
