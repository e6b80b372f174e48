"""Dedicated pools, and the reclaiming wait that keeps nested fan-outs from deadlocking them.

A waiter whose child is still queued runs that child itself, rather than sleep.

- Only this machine holds queued tasks, so one that it hands out runs exactly once.
- A waiter runs its own queued children, from any pool, and then their queued descendants. It
  parks only when every task below it in the tree is running. Tasks wait only for their children,
  so some leaf can always go on.
- It never runs anything else. So a worker's stack holds one job, and its death harms one job.
- `submit` never blocks: a child that finds the queue full is run by its caller.
- A crash anywhere in a tree ends the whole tree, whoever happened to be running what.
- A pool starts workers on demand, up to its size. A worker serves one runtime; when the work in
  line needs another and there is no room, the worker that has idled longest makes way.
- But a new worker first gets a time slice, several times as long as its start took. During that
  it takes its runtime's jobs ahead of others of equal priority, and idles a moment for the next.
  So competing programs spend a small share of their time on starts, and each waits a bounded time.
- When the system refuses a process, the pool makes do with those that it has, and blames no job.
"""

import heapq
import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from metewand_daemon.dispatch.pool_model import (
    ChildSpec,
    EndJob,
    Family,
    Instruction,
    Pool,
    PoolSettings,
    PoolWorker,
    PutBack,
    ResumeTask,
    StartTask,
    StartWorker,
    StopWorker,
    Task,
    TaskJob,
    Wake,
    WarnOfSaturation,
)
from metewand_daemon.dispatch.queue import JobQueue
from metewand_worker.outcomes import Failure

WARNING_INTERVAL = 60.0
_STARTS_PER_JOB = 2  # one worker killed as it starts says nothing about the job
_SLICE_PER_START = 8
_MOST_START_COST = 2.0  # seconds, since a long first task looks like a slow start
_PRIORITY_AND_RUNTIME = operator.attrgetter("priority", "runtime")


class Pools:
    """Each public method is an event. `take_instructions` gives what the events called for."""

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

    def adopt(self, job: TaskJob) -> PoolWorker:
        """The job's root is already running, on a guest that belongs to no pool."""
        assert job.root
        guest = PoolWorker(None, job.runtime)
        guest.state, guest.job, guest.stack = "busy", job, [job.root]
        job.workers.append(guest)
        self._queue.add(job)
        self._queue.start(job)
        return guest

    def worker_ready(self, worker: PoolWorker) -> None:
        if worker.state == "starting":
            self._rest(worker)

    def excuse(self, worker: PoolWorker) -> None:
        """Keeps the worker's end from counting against a job as a failed start."""
        if worker.state == "starting":
            worker.state = "stopping"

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

    def submitted(
        self, worker: PoolWorker, children: Iterable[ChildSpec], wait_for: Sequence[int]
    ) -> None:
        """The task on top of the worker's stack called `submit`, `wait` or both."""
        if worker.state != "busy":
            return
        parent = worker.stack[-1]
        family = parent.family = parent.family or Family(worker)
        family.unplaced.extend(
            Task(parent.job, parent, each.number, each.pool or parent.pool, each.name, each.payload)
            for each in children
        )
        # Only for what is still to end, so that no request can park a task for ever.
        new = {task.number for task in family.unplaced}
        family.awaited = {
            each
            for each in wait_for
            if each in new or each in family.queued or each in family.running
        }
        for number in reversed(wait_for):
            if number in family.queued:  # what it waits for is what it reclaims first
                family.queued.move_to_end(number, last=False)
        family.is_blocked = True
        self._advance(worker)

    def finished(
        self,
        worker: PoolWorker,
        outcome: Any,
        left_processes: bool,
        is_last: bool = False,
    ) -> None:
        """The task on top of the worker's stack has ended, after all its children.

        If it `is_last` that the worker may take, the worker exits.
        """
        if worker.state != "busy":
            return
        task = worker.stack.pop()
        job = task.job
        if task.parent is None:
            job.is_over, job.outcome = True, outcome
        else:
            family = task.parent.family
            assert family
            del family.running[task.number]
            family.awaited.discard(task.number)
            family.outcomes[task.number] = outcome
            if family.worker is not worker and _is_parked_in(family):
                self._advance(family.worker)
        if worker.stack:
            self._advance(worker)
            return
        if worker.pool:
            worker.pool.completed += 1
        if worker.start_cost is None:
            worker.start_cost = min(self._clock() - worker.started_at, _MOST_START_COST)
            worker.slice_ends = self._clock() + _SLICE_PER_START * worker.start_cost
        if left_processes:
            self._stop(worker)
        elif is_last:
            self._release(worker)
            worker.state = "stopping"
            self._instructions.append(StopWorker(worker, True))
        else:
            self._release(worker)
            self._rest(worker)

    def worker_gone(self, worker: PoolWorker, how: str, had_begun: bool) -> None:
        """The worker has exited. `how` ends a sentence on it; `had_begun` is of its last task."""
        pool, stack, state = worker.pool, worker.stack, worker.state
        worker.state, worker.stack = "stopping", []
        if pool:
            pool.workers.remove(worker)
            pool.completed += bool(stack) and (had_begun or len(stack) > 1)
        if state == "idle" and pool:
            pool.idle.remove(worker)
        elif state == "starting" and pool:
            self._blame_start(pool, worker.runtime, how)
        elif state == "busy" and len(stack) == 1 and not had_begun:
            self._put_back(stack[0], worker)
        elif state == "busy":
            culprit = stack[-1] if had_begun else stack[-2]
            message = f"The worker {how} while it ran {culprit.name}."
            self.fail(culprit.job, Failure("task_crash", message))
        self._release(worker)
        self.queue_changed()

    def fail(self, job: TaskJob, failure: Failure) -> None:
        """Ends the job's whole tree: it crashed, timed out or was cancelled."""
        if job.is_over:
            return
        assert job.root
        job.is_over, job.failure = True, failure
        for task in list(_queued_below(job.root)):
            self._unqueue(task)
        for worker in job.workers:
            self._stop(worker)
        self._end_if_clear(job)

    # The reclaiming wait

    def _advance(self, worker: PoolWorker) -> None:
        """The task on top of the stack is blocked: give it a task to run, resume it, or park it."""
        waiter = worker.stack[-1]
        family = waiter.family
        assert family
        had_new_children = bool(family.unplaced)
        if task := self._place_children(waiter, family):
            self._run(worker, task)
        elif not family.awaited:
            self._instructions.append(ResumeTask(worker, list(family.outcomes.items())))
            family.outcomes, family.is_blocked = {}, False
        else:
            self._reclaim_for(worker)
        if had_new_children:
            self._offer_queued_work(waiter.job)

    def _place_children(self, parent: Task, family: Family) -> Task | None:
        """Queues the children just submitted, up to the first that the caller must run."""
        while family.unplaced:
            child = family.unplaced.popleft()
            pool = self.pools[child.pool]
            if self.pools[parent.pool].settings.refuses_to_nest:
                pool.refused_to_nest += 1
                return child
            if pool.is_full:
                self._dispatch(pool)  # idle workers may be able to make room
            if pool.is_full:
                pool.fallbacks += 1
                now = self._clock()
                if pool.last_warning is None or now - pool.last_warning >= WARNING_INTERVAL:
                    pool.last_warning = now
                    self._instructions.append(WarnOfSaturation(pool))
                return child
            pool.children.add(child)
            family.queued[child.number] = child
        return None

    def _reclaim_for(self, worker: PoolWorker) -> None:
        if task := next(_queued_below(worker.stack[-1]), None):
            self._unqueue(task)
            self.pools[task.pool].reclaimed += 1
            self._run(worker, task)

    def _offer_queued_work(self, job: TaskJob) -> None:
        self.queue_changed()
        for worker in job.workers:
            family = worker.stack[-1].family if worker.stack else None
            if family and _is_parked_in(family):
                self._reclaim_for(worker)

    def _unqueue(self, task: Task) -> None:
        assert task.parent and task.parent.family
        del task.parent.family.queued[task.number]
        self.pools[task.pool].children.remove(task)

    def _run(self, worker: PoolWorker, task: Task) -> None:
        if task.parent and task.parent.family:
            task.parent.family.running[task.number] = task
        worker.stack.append(task)
        self._instructions.append(StartTask(worker, task))

    # Workers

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
        roots = (cast(Task, cast(TaskJob, job).root) for job in self._queue.admitted(pool.name))
        if not pool.children.length:
            return roots
        return heapq.merge(pool.children, roots, key=lambda task: -task.priority)

    def _hand_over(self, pool: Pool, task: Task, worker: PoolWorker) -> None:
        if task.parent:
            self._unqueue(task)
        else:
            self._queue.start(task.job)
        pool.idle.remove(worker)
        worker.state, worker.job, worker.priority = "busy", task.job, task.priority
        task.job.workers.append(worker)
        self._run(worker, task)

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

    def _blame_start(self, pool: Pool, runtime: Hashable, how: str) -> None:
        """Counts a failed start against a job, or a broken interpreter would be tried for ever."""
        for task, _ in zip(self._line_of(pool), range(pool.settings.size), strict=False):
            if task.job.runtime == runtime:
                task.job.failed_starts += 1
                if task.job.failed_starts == _STARTS_PER_JOB:
                    message = f"A worker for {task.name} could not start: it {how.rstrip('.')}."
                    self.fail(task.job, Failure("setup_failure", message))
                return

    def _put_back(self, task: Task, worker: PoolWorker) -> None:
        job = task.job
        if task.parent is None:
            self._queue.put_back(job)
            self._instructions.append(PutBack(job))
            return
        family = task.parent.family
        assert family
        family.queued[task.number] = family.running.pop(task.number)
        self.pools[task.pool].children.add(task, at_front=True)
        self._release(worker)
        self._offer_queued_work(job)

    def _release(self, worker: PoolWorker) -> None:
        if job := worker.job:
            worker.job = None
            job.workers.remove(worker)
            self._end_if_clear(job)

    def _end_if_clear(self, job: TaskJob) -> None:
        if job.is_over and not job.workers:
            job.root = None  # it points back at the job, and would wait for the cycle collector
            self._queue.remove(job)
            self._instructions.append(EndJob(job))


_VACANCY = object()


def _workers_to_come(pool: Pool) -> Counter[Hashable]:
    """Counts those starting, by runtime, and the places that those stopping will leave."""
    return Counter(
        worker.runtime if worker.state == "starting" else _VACANCY
        for worker in pool.workers
        if worker.state in ("starting", "stopping")
    )


def _is_parked_in(family: Family) -> bool:
    worker = family.worker
    return family.is_blocked and worker.state == "busy" and worker.stack[-1].family is family


def _queued_below(task: Task) -> Iterator[Task]:
    """The task's queued children, and then those of its running descendants, nearest first."""
    families = [task.family] if task.family else []
    for family in families:
        yield from family.queued.values()
        families += [child.family for child in family.running.values() if child.family]
