"""Programs that share a pool, on a simulated clock: throughput, waits, priorities and retiring."""

import heapq
import itertools
import random
from collections import Counter, defaultdict

import pytest

from metewand_daemon.dispatch import pool_model as model
from metewand_daemon.dispatch.pools import Pools
from metewand_daemon.dispatch.queue import JobQueue, Place

BOOT, IMPORTS, CALL, IDLE = 0.03, 0.07, 0.004, 60.0
SLICE = 8 * (BOOT + IMPORTS + 2 * CALL)


class Timeline:
    """Each program keeps some calls under way, and thinks a moment before it sends the next."""

    def __init__(self, seed, size):
        self.rng, self.now, self.events = random.Random(seed), 0.0, []
        self.queue = JobQueue(["default"])
        settings = {"default": model.PoolSettings(size, idle_seconds=IDLE)}
        self.machine = Pools(settings, self.queue, lambda: self.now)
        self.pool = self.machine.pools["default"]
        self.order, self.warm, self.wake = itertools.count(), set(), None
        self.done, self.waits, self.started = Counter(), defaultdict(list), defaultdict(list)
        self.goes_on = True

    def later(self, delay, *event):
        heapq.heappush(self.events, (self.now + delay, next(self.order), *event))

    def send(self, program, priority=0):
        self.queue.add(model.TaskJob("default", priority, program, "call", self.now))
        self.machine.queue_changed()

    def woken(self, instruction):
        if instruction is self.wake:
            self.machine.woken()

    def play(self, until):
        while self.events and self.events[0][0] <= until:
            self.now, _, event, *arguments = heapq.heappop(self.events)
            event(*arguments)
            for instruction in self.machine.take_instructions():
                self.carry_out(instruction)
        return self

    def carry_out(self, instruction):
        machine = self.machine
        match instruction:
            case model.StartWorker(worker):
                self.later(BOOT, machine.worker_ready, worker)
            case model.StopWorker(worker):
                self.later(0.002, machine.worker_gone, worker, "exited", True)
            case model.Wake(at):
                self.wake = instruction
                self.later(at - self.now + 1e-9, self.woken, instruction)
            case model.StartTask(worker, task):
                self.waits[task.job.runtime].append(self.now - task.payload)
                self.started[task.job.runtime].append(task.job.rank)
                seconds = self.rng.uniform(0, 2 * CALL) + IMPORTS * (worker not in self.warm)
                self.warm.add(worker)
                self.later(seconds, machine.finished, worker, None, False)
            case model.EndJob(job):
                self.done[job.runtime] += 1
                if self.goes_on and not job.priority:
                    self.later(self.rng.uniform(0, CALL), self.send, job.runtime)


def competing(seed, programs, size, under_way):
    timeline = Timeline(seed, size)
    for program, _ in itertools.product(range(programs), range(under_way)):
        timeline.later(timeline.rng.uniform(0, 0.01), timeline.send, program)
    return timeline


@pytest.mark.parametrize(("programs", "size"), [(2, 1), (3, 2), (6, 2)])
@pytest.mark.parametrize("under_way", [1, 3, 100])
def test_they_keep_their_throughput_and_order_and_none_starves(programs, size, under_way):
    seed = programs * under_way
    alone = competing(seed, 1, size, under_way).play(10)
    shared = competing(seed, programs, size, under_way).play(10)
    assert shared.done.total() > 0.7 * alone.done.total()
    for program in range(programs):
        assert shared.done[program] > 0.3 * shared.done.total() / programs
        assert max(shared.waits[program]) < programs * (SLICE + 0.2)
        assert shared.started[program] == sorted(shared.started[program])


def test_a_slice_holds_back_no_higher_priority_and_passes_no_exclusive_job():
    for seed in range(10):
        timeline = competing(seed, 3, 2, 3)
        timeline.later(timeline.rng.uniform(0.2, 1.0), timeline.send, "urgent", 1)
        timeline.play(1.5)
        assert timeline.waits["urgent"][0] < 2 * (BOOT + IMPORTS + 2 * CALL)
        timeline.queue.add(run := Place(None, 0))
        timeline.play(5)
        assert timeline.queue.next_exclusive() is run
        assert all(max(timeline.started[program]) < run.rank for program in range(3))


def test_workers_retire_with_their_program_or_after_idling_and_then_no_timer_is_left():
    timeline = competing(0, 2, 2, 1).play(1)
    timeline.goes_on = False
    timeline.later(1, timeline.machine.retire, lambda program: program == 0)
    assert [it.runtime for it in timeline.play(IDLE).pool.workers] == [1]
    assert not timeline.play(IDLE + 2).pool.workers and not timeline.events
