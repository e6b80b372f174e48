"""The pool machine over random task trees, with workers played in memory in a random order."""

import random
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import pytest

from metewand_daemon.dispatch import pool_model as model
from metewand_daemon.dispatch.pools import Pools
from metewand_daemon.dispatch.queue import JobQueue, Place
from metewand_worker.outcomes import Failure

SEEDS = range(400)
POOLS = ("default", "io", "gpu")


@dataclass(eq=False)
class Node:
    """A task's script. It returns the size of its tree."""

    pool: str | None
    style: str
    leaves_processes: bool
    children: list["Node"]

    @property
    def size(self):
        return 1 + sum(child.size for child in self.children)


def grow(rng, levels):
    return Node(
        rng.choice([None, None, *POOLS]),
        rng.choice(["fan_out", "wait_backwards", "never_wait"]),
        rng.random() < 0.03,
        [grow(rng, levels - 1) for _ in range(rng.choice([0, 1, 2, 2, 4]) if levels else 0)],
    )


def script(node):
    """Yields each `submit` or `wait` as (children, numbers to wait for), and is sent outcomes."""
    children = [model.ChildSpec(n, it.pool, "task", it) for n, it in enumerate(node.children)]
    numbers = list(range(len(children)))
    steps = [(children, numbers)] if node.style == "fan_out" else [([it], []) for it in children]
    if node.style == "wait_backwards":
        steps += [([], [number]) for number in reversed(numbers)]
    known = {}
    for new, awaited in [*steps, ([], numbers)]:
        awaited = [number for number in awaited if number not in known]
        if new or awaited:
            outcomes = yield new, awaited
            assert not known.keys() & dict(outcomes).keys(), "an outcome came twice"
            known.update(outcomes)
            assert known.keys() >= set(awaited), "a wait ended early"
    return 1 + sum(known.values())


@dataclass(eq=False)
class Process:
    is_ready: bool = False
    is_doomed: bool = False
    order: object = None  # sent, and not yet read
    stack: list = field(default_factory=list)


class World:
    def __init__(self, seed, machine=Pools, faults=False, roomy=False):
        rng = self.rng = random.Random(seed)
        self.arrivals = [
            model.TaskJob(
                rng.choice(POOLS), rng.choice([0, 0, 1]), rng.choice("aab"), "root", grow(rng, 4)
            )
            for _ in range(rng.randint(1, 6))
        ]
        self.trees = {job: job.root.payload for job in self.arrivals}
        self.settings = {
            name: model.PoolSettings(
                rng.randint(1, 3), rng.choice([None, 1, 3, 1024]), rng.random() < 0.15
            )
            for name in POOLS
        }
        if roomy:
            self.settings = {
                name: model.PoolSettings(it.size, 1024) for name, it in self.settings.items()
            }
        self.arrivals += [Place(None, rng.choice([0, 1])) for _ in range(rng.randint(0, 2))]
        rng.shuffle(self.arrivals)
        self.queue = JobQueue(POOLS)
        self.machine = machine(self.settings, self.queue)
        self.faults = rng.randint(1, 6) if faults else 0
        self.processes = {}
        self.live, self.ended, self.harmed = [], [], set()
        self.runs = Counter()
        self.deaths = 0
        self.never_read = 0  # tasks given to a waiter that died before it read the order

    def play(self):
        """Until nothing can happen any more."""
        for _ in range(100_000):
            if not (moves := self.moves()):
                return self
            if self.faults and self.rng.random() < 0.05:
                self.faults -= 1
                moves = self.mishaps() or moves
            self.rng.choice(moves)()
            self.carry_out()
            self.check()
        pytest.fail("it never came to rest")

    def moves(self):
        moves = [self.arrive] if self.arrivals else []
        if self.queue.has_the_machine:
            moves.append(self.end_exclusive)
        if self.queue.paused:
            moves.append(partial(self.set_paused, False))
        for worker, process in self.processes.items():
            if process.is_doomed:
                moves.append(partial(self.die, worker))
            if not process.is_ready:
                moves.append(partial(self.boot, worker))
            elif process.order:
                moves.append(partial(self.step, worker))
        return moves

    def mishaps(self):
        return [
            partial(self.set_paused, True),
            *(partial(self.crash, worker) for worker in self.processes),
            *(partial(self.cancel, job) for job in self.live),
        ]

    def arrive(self):
        job = self.arrivals.pop()
        self.queue.add(job)
        self.live += [job] if job.pool else []
        self.machine.queue_changed()

    def end_exclusive(self):
        self.queue.remove(self.queue.has_the_machine)
        self.machine.queue_changed()

    def set_paused(self, paused):
        self.queue.paused = paused
        self.machine.queue_changed()

    def cancel(self, job):
        self.harmed.add(job)
        self.machine.fail(job, Failure("cancelled", ""))

    def boot(self, worker):
        self.processes[worker].is_ready = True
        self.machine.worker_ready(worker)

    def crash(self, worker):
        self.harmed.update(task.job for task, _ in self.processes[worker].stack)
        self.deaths += 1
        self.die(worker)

    def die(self, worker):
        process = self.processes.pop(worker)
        is_unread = isinstance(process.order, model.StartTask)
        self.never_read += is_unread and bool(process.stack)
        self.machine.worker_gone(worker, "died", had_begun=not is_unread)

    def step(self, worker):
        process = self.processes[worker]
        order, process.order = process.order, None
        if isinstance(order, model.StartTask):
            self.runs[order.task.payload] += 1
            process.stack.append((order.task, script(order.task.payload)))
        task, running = process.stack[-1]
        try:
            children, awaited = running.send(getattr(order, "outcomes", None))
        except StopIteration as end:
            process.stack.pop()
            self.machine.finished(worker, end.value, task.payload.leaves_processes)
        else:
            self.machine.submitted(worker, children, awaited)

    def carry_out(self):
        for instruction in self.machine.take_instructions():
            match instruction:
                case model.StartWorker(worker=worker):
                    self.processes[worker] = Process()
                case model.StopWorker(worker=worker) if worker in self.processes:
                    self.processes[worker].is_doomed = True
                case model.StartTask(worker=worker) | model.ResumeTask(worker=worker):
                    assert self.processes[worker].is_ready
                    assert self.processes[worker].order is None, "two orders in one turn"
                    self.processes[worker].order = instruction
                case model.EndJob(job=job):
                    self.live.remove(job)
                    self.ended.append(job)
        if exclusive := self.queue.next_exclusive():
            self.queue.start(exclusive)

    def check(self):
        for pool in self.machine.pools.values():
            assert sum(worker.pool is pool for worker in self.processes) <= pool.settings.size
            if pool.settings.queue:  # a child that is put back is never turned away
                assert pool.children.length <= pool.settings.queue + self.deaths
        for worker, process in self.processes.items():
            tasks = [task for task, _ in process.stack]
            assert len({task.job for task in tasks}) <= 1, "a stack holds one job"
            assert not (tasks and self.queue.has_the_machine)
            for below, task in zip([None, *tasks], tasks, strict=False):
                assert task.job.runtime == worker.runtime
                assert task.job in self.live, "a job ended while its task ran"
                assert below is None or below in ancestors(task)

    def counted(self):
        return sum(
            pool.completed + pool.reclaimed + pool.fallbacks + pool.refused_to_nest
            for pool in self.machine.pools.values()
        )


def ancestors(task):
    while task := task.parent:
        yield task


def test_every_job_gets_its_answer_and_every_task_runs_and_is_counted_once():
    ways = Counter()
    for seed in SEEDS:
        world = World(seed).play()
        sizes = {job: tree.size for job, tree in world.trees.items()}
        assert {job: job.outcome for job in world.ended} == sizes, seed
        assert set(world.runs.values()) == {1}, seed
        assert len(world.runs) == sum(sizes.values()) == world.counted(), seed
        for way in ("completed", "reclaimed", "fallbacks", "refused_to_nest"):
            ways[way] += sum(getattr(pool, way) for pool in world.machine.pools.values())
    assert min(ways.values()) > 100, ways


def test_crashes_and_cancellations_end_their_own_job_and_no_other():
    failures = Counter()
    for seed in SEEDS:
        world = World(seed, faults=True).play()
        assert Counter(world.ended) == Counter(world.trees.keys()), seed
        assert set(world.runs.values()) <= {1}, seed
        assert len(world.runs) + world.never_read == world.counted(), seed
        assert not world.queue.length and not world.queue.running, seed
        assert not any(pool.children.length for pool in world.machine.pools.values()), seed
        for job, tree in world.trees.items():
            if job.failure:
                failures[job.failure.code] += 1
                assert job in world.harmed or job.failed_starts > 1, seed
            else:
                assert job.outcome == tree.size, seed
    assert failures["task_crash"] > 20 and failures["cancelled"] > 20, failures


class ParksInstead(Pools):
    def _reclaim_for(self, worker):
        pass


def test_without_reclaiming_the_same_trees_deadlock_although_the_queue_has_room():
    deadlocks = 0
    for seed in SEEDS[:100]:
        assert not World(seed, roomy=True).play().live, seed
        world = World(seed, ParksInstead, roomy=True).play()
        pools = world.machine.pools.values()
        assert not any(pool.is_full or pool.fallbacks for pool in pools), seed
        if world.live:
            assert any(pool.children.length for pool in pools), seed
            deadlocks += 1
    assert deadlocks > 50
