"""The daemon's named pools: starting and suspending their workers, and reading their gauges."""

import asyncio
import errno
import functools
import itertools
import math
import signal
import time
from collections.abc import Callable, Container, Iterable, Mapping
from typing import cast

from msgspec.structs import replace

from metewand_daemon.dispatch.pool_model import PoolSettings, PoolWorker
from metewand_daemon.dispatch.pools import Pools
from metewand_daemon.dispatch.queue import JobQueue
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.captures import Capture
from metewand_daemon.protocol.overview import PoolGauges
from metewand_daemon.supervisor import installation, open_files
from metewand_daemon.supervisor.background import Spawn
from metewand_daemon.supervisor.deadlines import Deadline, job_limit
from metewand_daemon.supervisor.failures import explain, log
from metewand_daemon.supervisor.pools.callers import Caller, Program
from metewand_daemon.supervisor.pools.driver import PoolDriver, TaskTree
from metewand_daemon.supervisor.pools.runtimes import TaskRuntime, WorkerKey
from metewand_daemon.supervisor.processes.workers import FILES_LOST, Worker, WorkerLost, Workers
from metewand_worker.outcomes import Failure

_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_SHORTAGE_SECONDS = 1.0  # until the system is asked again


class PoolManager:
    def __init__(
        self,
        settings: Mapping[str, PoolSettings],
        queue: JobQueue,
        workers: Workers,
        spawn: Spawn,
        max_job_time: float | None,
        max_executor_workers: int,
    ) -> None:
        self._configured = settings
        self._max_executor_workers = max_executor_workers
        self._names_for_executors = (f"executor-{number}" for number in itertools.count(1))
        self._queue = queue
        self._machine = Pools(settings, queue, time.monotonic)
        self._driver = PoolDriver(self._machine, self._start_worker)
        self._driver.dismiss, self._driver.wake_at = self._dismiss, self._wake_at
        self._workers = workers
        self._spawn = spawn
        self._max_job_time = max_job_time
        self._suspended: set[PoolWorker] = set()
        self._has_met_shortage = False
        self._next_try: asyncio.TimerHandle | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._put_off: list[Callable[[], None]] = []  # until the measurement is over

    def after_each_dispatch(self, callback: Callable[[], None]) -> None:
        self._driver.after_each_event = callback

    def require_pool(self, name: str) -> None:
        if name not in self._configured:
            known = ", ".join(self._configured)
            raise UsageError(f'The daemon has no pool "{name[:80]}". It has: {known}.')

    def size_of(self, name: str) -> int:
        return self._machine.pools[name].settings.size

    def workers_starting_for(self, tree: TaskTree) -> int:
        workers = self._machine.pools[tree.pool].workers
        return sum(it.state == "starting" and it.runtime is tree.runtime for it in workers)

    def add_pool(self, size: int) -> str:
        """Makes a pool for one executor, whose workers stay as long as it does, and names it."""
        name = next(it for it in self._names_for_executors if it not in self._configured)
        size = min(size, self._max_executor_workers)
        self._machine.add_pool(
            name, replace(self._configured["default"], size=size, idle_seconds=math.inf)
        )
        return name

    def remove_pool(self, name: str) -> None:
        self._machine.remove_pool(name)

    async def dismiss(self, keys: Container[WorkerKey]) -> None:
        """Ends the workers of these keys, whose jobs are over, and waits until they have exited."""
        workers = self._driver.workers
        while leaving := [place for place in workers if place.runtime in keys]:
            processes = [workers[place].process for place in leaving]
            self._machine.dismiss(leaving)
            self._driver.act()
            await asyncio.gather(*(process.gone() for process in processes))

    def worker_key(self, pool: str, runtime: TaskRuntime, caller: Caller) -> WorkerKey:
        """Says which workers may serve a tree of tasks that is queued in this pool now."""
        return runtime.worker_key(caller, self._machine.pools[pool].settings.reuses_across_programs)

    def retire(self, program: Program) -> None:
        """Ends the workers of a program that has no session and no job any more."""
        event = functools.partial(self._machine.retire, lambda key: key.program == program)
        asyncio.get_running_loop().call_soon(self._tidy, event)

    def dispatch(self) -> None:
        """Starts whatever the queue allows now."""
        while self._put_off and not self._is_measuring:
            self._put_off.pop()()
        self._machine.queue_changed()
        self._driver.act()

    def begin(self, tree: TaskTree, timeout: float | None) -> Capture:
        """Starts the clock of a tree whose root is about to be sent, and its output's capture."""
        if limit := job_limit(timeout, self._max_job_time):
            tree.deadline = Deadline(limit[0], functools.partial(self._time_out, tree, limit[1]))
        tree.capture = self._workers.new_capture()
        return tree.capture

    def fail(self, trees: Iterable[TaskTree], failure: Failure) -> None:
        for tree in trees:
            if unbegun := tree.recall():
                self._machine.fail(unbegun, failure)
            self._machine.fail(tree, failure)
        self.dispatch()

    def take_back(self, batch: TaskTree, finished: int, rest: TaskTree | None) -> None:
        """Queues the `rest` of a recalled batch. Its current call gets the full time limit."""
        self._machine.recalled(batch, finished, rest)
        if batch.deadline and finished:
            batch.stop_clock()
            self.begin(batch, None)

    @property
    def has_stray_threads(self) -> bool:
        """Whether a finished task has left a thread in some worker."""
        return any(worker.has_stray_threads for worker in self._driver.workers.values())

    @property
    def is_starting_workers(self) -> bool:
        return any(place.state == "starting" for place in self._driver.workers)

    def suspend(self) -> bool:
        """Stops the idle workers from running, and says whether they are out of the way yet.

        Where processes are scarce they are ended instead, or a run could start none of its own.
        """
        if self._has_met_shortage and self._driver.workers:
            self._machine.stop_idle_workers()
            self._driver.carry_out()
            return False
        for place in self._driver.workers.keys() - self._suspended:
            if not (worker := self._driver.workers[place]).is_quitting:
                worker.process.signal(signal.SIGSTOP, to_all=worker.has_stray_threads)
        self._suspended = set(self._driver.workers)
        return not any(worker.is_quitting for worker in self._driver.workers.values())

    def resume(self, spares_stray_threads: bool = False) -> None:
        """Lets the workers run again, or all but the idle ones in which a thread was left."""
        for place in list(self._suspended):
            if worker := self._driver.workers.get(place):
                if spares_stray_threads and place.state == "idle" and worker.has_stray_threads:
                    continue
                worker.process.signal(signal.SIGCONT, to_all=worker.has_stray_threads)
            self._suspended.remove(place)

    def obstacle(self, name: str) -> str:
        """What a job waits for, if the queue would let it start."""
        pool = self._machine.pools[name]
        short = ", since the system refuses more processes" * (pool.size < pool.settings.size)
        return f'a worker in the pool "{name}"{short}'

    def gauges(self) -> list[PoolGauges]:
        return [
            PoolGauges(
                name=name,
                size=len(pool.workers),
                active=sum(worker.state == "busy" for worker in pool.workers),
                queue_depth=pool.children.length,
                queue_capacity_remaining=-1
                if pool.settings.queue is None
                else max(pool.settings.queue - pool.children.length, 0),
                completed_tasks=pool.completed,
                caller_run_fallbacks=pool.fallbacks,
                reclaimed=pool.reclaimed,
                refused_to_nest=pool.refused_to_nest,
                max_size=pool.settings.size,
                queued_jobs=self._queue.waiting_in(name),
            )
            for name, pool in self._machine.pools.items()
        ]

    @property
    def _is_measuring(self) -> bool:
        return bool(self._queue.has_the_machine) and not self._queue.innermost.uses_pools

    def _wake_at(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_at(when, self._tidy, self._machine.woken)

    def _tidy(self, event: Callable[[], None]) -> None:
        """Applies an event that may end workers, but not while that would disturb a job."""
        self._put_off.append(event)
        if not self._is_measuring:
            self.dispatch()

    def _dismiss(self, worker: Worker) -> None:
        """Lets a worker exit by itself, so that its `atexit` handlers run and its files close."""
        worker.is_quitting = True
        worker.process.signal(signal.SIGCONT, to_all=worker.has_stray_threads)
        self._spawn(worker.quit(None))

    def _time_out(self, tree: TaskTree, failure: Failure) -> None:
        tree.recall()
        running = dict.fromkeys(worker.stack[-1].name for worker in tree.workers if worker.stack)
        message = f"{failure.message} It was running {', '.join(running)}."
        self.fail([tree], Failure(failure.code, message))

    def _start_worker(self, place: PoolWorker) -> None:
        key = cast(WorkerKey, place.runtime)
        try:
            if len(self._driver.workers) >= open_files.most_workers():
                raise OSError(errno.EMFILE, "the daemon's `ulimit -n` allows no more workers")
            worker = self._workers.start(key.launch, splits_output=True, caller=key.surroundings)
        except OSError as error:
            is_short = error.errno in _SHORTAGES
            how = (
                f"was refused ({error.strerror})"
                if is_short
                else f"got no directory. {explain(error)}"
            )
            asyncio.get_running_loop().call_soon(self._report_gone, place, how, False, error.errno)
            return
        self._driver.attach(place, worker)
        self._spawn(self._watch(place, worker, key))

    async def _watch(self, place: PoolWorker, worker: Worker, key: WorkerKey) -> None:
        """Makes a new worker ready for tasks, and tells the pool when it has gone."""
        how = None
        try:
            await key.checkout.make()  # while the interpreter starts
            await worker.greet(None)
            await worker.install(key.checkout, (), list(self._configured), key.is_local)
        except WorkerLost as lost:
            how = f"was stopped. {lost.kill_reason.message}" if lost.kill_reason else lost.how
        except OSError as error:
            how = f"got no sources. {explain(error)}"
            worker.process.kill()
        else:
            worker.process.capture = None
            self._machine.worker_ready(place)
            self._driver.act()
        await worker.process.gone()
        del self._driver.workers[place]
        if worker.kill_reason and not how:
            how = f"was stopped ({worker.kill_reason.message.rstrip('.')})"
        if worker.kill_reason is FILES_LOST:
            self._machine.excuse(place)
        if place.job and worker.began_last_task:
            cast(TaskTree, place.job).recall()
        process = worker.process
        self._report_gone(place, how or process.how_it_ended, worker.began_last_task, process.errno)

    def _report_gone(self, place: PoolWorker, how: str, had_begun: bool, code: int | None) -> None:
        could_not_start = place.state == "starting" and installation.problem()
        if code in _SHORTAGES or could_not_start:  # so its jobs stay queued
            self._note_shortage(how)
            self._machine.worker_refused(place)
        else:
            self._machine.worker_gone(place, how, had_begun)
        self._driver.act()

    def _note_shortage(self, how: str) -> None:
        if not self._has_met_shortage:
            log.warning("A worker %s. The pools go on with those that they have.", how)
        self._has_met_shortage = True
        loop = asyncio.get_running_loop()
        self._next_try = self._next_try or loop.call_later(_SHORTAGE_SECONDS, self._try_again)

    def _try_again(self) -> None:
        self._next_try = None
        self._machine.restore_sizes()
        self._driver.act()
