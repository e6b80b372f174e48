"""Dedicated pools, and the reclaiming wait that keeps nested fan-outs from deadlocking them.

A waiter whose child is still queued runs that child itself, rather than sleep.

- Only this machine holds queued tasks, so one that it hands out runs exactly once.
- A waiter runs its own queued children, from any pool, and then their queued descendants. It
  parks only when every task below it in the tree is running. Tasks wait only for their children,
  so some leaf can always go on.
- It never runs anything else. So a worker's stack holds one job, and its death harms one job.
- `submit` never blocks: a child that finds the queue full is run by its caller.
- A crash anywhere in a tree ends the whole tree, whoever happened to be running what.

`pool_workers.py` has the rules by which tasks get workers.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from metewand_daemon.dispatch.pool_model import (
    ChildSpec,
    EndJob,
    Family,
    Pool,
    PoolWorker,
    PutBack,
    ResumeTask,
    StopWorker,
    Task,
    TaskJob,
    WarnOfSaturation,
)
from metewand_daemon.dispatch.pool_workers import WorkerAllocation
from metewand_worker.outcomes import Failure

WARNING_INTERVAL = 60.0
_STARTS_PER_JOB = 2  # one worker killed as it starts says nothing about the job
_SLICE_PER_START = 8
_MOST_START_COST = 2.0  # seconds, since a long first task looks like a slow start


class Pools(WorkerAllocation):
    """Each public method is an event. `take_instructions` gives what the events called for."""

    def adopt(self, job: TaskJob) -> PoolWorker:
        """The job's root is already running, on a guest that belongs to no pool."""
        assert job.root
        guest = PoolWorker(None, job.runtime)
        guest.state, guest.job, guest.stack = "busy", job, [job.root]
        job.workers.append(guest)
        self._queue.add(job)
        self._queue.start(job)
        return guest

    def excuse(self, worker: PoolWorker) -> None:
        """Keeps the worker's end from counting against a job as a failed start."""
        if worker.state == "starting":
            worker.state = "stopping"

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

    def recalled(self, job: TaskJob, finished: int, rest: TaskJob | None) -> None:
        """A running batch is down to one call: those before it have ended, and the rest wait."""
        self.pools[job.pool].completed += finished
        job.count = 1
        if rest:
            self._queue.add_in_place_of(rest, job, skipped=finished + 1)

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

    # Workers that have gone

    def _blame_start(self, pool: Pool, runtime: Hashable, how: str) -> None:
        """Counts a failed start against a job, or a broken interpreter would be tried for ever."""
        for task, _ in zip(self._line_of(pool), range(pool.settings.size), strict=False):
            if task.job.runtime == runtime:
                job = self._front_of(task.job, 1)
                job.failed_starts += 1
                if job.failed_starts == _STARTS_PER_JOB:
                    message = f"A worker for {task.name} could not start: it {how.rstrip('.')}."
                    self.fail(job, Failure("setup_failure", message))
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


def _is_parked_in(family: Family) -> bool:
    worker = family.worker
    return family.is_blocked and worker.state == "busy" and worker.stack[-1].family is family


def _queued_below(task: Task) -> Iterator[Task]:
    """The task's queued children, and then those of its running descendants, nearest first."""
    families = [task.family] if task.family else []
    for family in families:
        yield from family.queued.values()
        families += [child.family for child in family.running.values() if child.family]
