"""The job machine over random histories, with the real pools and store but no process."""

import math
import random
import sqlite3
from collections import Counter, deque

import pytest

from metewand_daemon.dispatch import job_model as rules
from metewand_daemon.dispatch import pool_model
from metewand_daemon.dispatch.job_model import Ending, TrackedJob
from metewand_daemon.dispatch.jobs import Jobs
from metewand_daemon.dispatch.pools import Pools
from metewand_daemon.dispatch.queue import JobQueue, Place
from metewand_daemon.protocol.jobs import ENDED, ExecSpec, Submission, TaskSpec
from metewand_daemon.store import cleaning, prerequisites
from metewand_daemon.store import jobs as store
from metewand_daemon.store.recovery import recover
from metewand_daemon.store.schema import migrate
from metewand_worker.loading.sources import FunctionRef
from metewand_worker.outcomes import Failure

SEEDS = range(150)
POOLS = {"default": pool_model.PoolSettings(2), "io": pool_model.PoolSettings(1)}
SUCCESS = Ending("succeeded")
RAISED = Ending("failed", Failure("task_failure", "It raised."))
CANCELLED = Ending("cancelled", Failure("cancelled", "It was cancelled."))
FULL_DISK = Failure("storage_failure", "The disk is full.")


class PlayedJob(TrackedJob):
    def __init__(self, stored, is_attached=False):
        super().__init__(stored.id, stored.kind, stored.priority, stored.retries_left, is_attached)
        self.pool = stored.pool

    def new_place(self):
        if self.pool:
            return pool_model.TaskJob(self.pool, self.priority, "python", "task", None)
        return Place(None, self.priority)


class World:
    """Plays the supervisor, its workers, its disk and its users, in a random order."""

    def __init__(self, seed, machine=Jobs):
        self.rng = random.Random(seed)
        self.machine_class = machine
        self.db = sqlite3.connect(":memory:", isolation_level=None)
        migrate(self.db)
        self.tries, self.allowed_tries, self.prerequisites = Counter(), {}, {}
        self.announced, self.moves = {}, set()
        self.owners, self.depths = {}, Counter()  # whose turn each job is in, and how deep they run
        self.cleaned = {}  # how each deleted job had ended
        self.boot()

    def boot(self):
        self.queue = JobQueue(POOLS)
        self.pools, self.machine = Pools(POOLS, self.queue), self.machine_class(self.queue)
        self.writes, self.working, self.killed, self.workers = deque(), set(), set(), {}
        self.calls, self.commands = {}, {}  # with each call's worker, and each command's turn
        queued, after = recover(self.db), prerequisites.of_queued(self.db)
        for stored in queued:
            assert not self.owners[stored.id], "a job outlived its turn"
            self.apply(rules.Submitted(PlayedJob(stored), self.find(after.get(stored.id, ()))))

    def find(self, ids):
        ended = prerequisites.as_ended(self.db, ids, may_be_cleaned=True)
        return [self.machine.live.get(job, ended[job]) for job in ids]

    def state_of(self, job):
        return self.cleaned.get(job) or store.info(self.db, job).state

    def apply(self, event):
        before = {job: job.state for job in self.machine.live.values()}
        instructions = self.machine.handle(event)
        self.moves |= {(state, job.state) for job, state in before.items() if state != job.state}
        for instruction in instructions:
            self.carry_out(instruction.job, instruction)

    def carry_out(self, job, instruction):
        match instruction:
            case rules.Begin():
                assert job.id not in self.announced
                if owner := self.owners[job.id]:
                    assert owner.state == "running" and self.machine.live.get(owner.id) is owner
                else:
                    assert not self.queue.paused
                self.depths[len(self.turns_around(job.id)), self.queue.paused] += 1
                assert all(self.state_of(it) == "succeeded" for it in self.prerequisites[job.id])
                self.writes.append(("start", job, job.place))
            case rules.Kill() if job.pool:
                self.pools.fail(job.place, job.abortion.failure)
            case rules.Kill():
                self.killed.add(job)
            case rules.EndCalls(calls=calls, failure=failure):
                for call in calls:
                    self.pools.fail(call, failure)
            case rules.RecordRequeued():
                self.writes.append(("requeue", job, job.retries))
            case rules.RecordEnd(ending=ending):
                assert job not in self.working, "its end was recorded while it ran"
                assert not any(it.turn and self.owners[it.id] is job for it in self.live_jobs())
                self.writes.append(("end", job, ending))
                code = ending.failure and ending.failure.code
                if code == "dependency_failed" and "has the machine" not in ending.failure.message:
                    assert any(map(self.has_failed_for_good, self.prerequisites[job.id]))
            case rules.AnnounceEnd():
                if job.id not in self.machine.unrecorded:
                    assert store.info(self.db, job.id).state == job.ending.state
                    if not job.ending.resumes_at_start:
                        self.announced[job.id] = job.ending.state

    def live_jobs(self):
        return list(self.machine.live.values())

    def turns_around(self, job):
        owner = self.owners[job]
        return [owner.id, *self.turns_around(owner.id)] if owner else []

    def has_failed_for_good(self, job):
        if job in self.cleaned or job in self.machine.unrecorded:
            return self.cleaned.get(job) != "succeeded"
        ending = prerequisites.as_ended(self.db, [job], may_be_cleaned=False)[job].ending
        return self.state_of(job) in ENDED - {"succeeded"} and not ending.resumes_at_start

    def dispatch(self):
        self.pools.queue_changed()
        while instructions := self.pools.take_instructions():
            for instruction in instructions:
                self.follow_pool(instruction)
            self.pools.queue_changed()
        if place := self.queue.next_exclusive():
            self.apply(rules.Started(self.machine.live[place.job_id]))

    def follow_pool(self, instruction):
        match instruction:
            case pool_model.StartWorker(worker):
                self.pools.worker_ready(worker)
            case pool_model.StopWorker(worker):
                self.pools.worker_gone(worker, "was killed", True)
            case pool_model.StartTask(worker, task) if not task.job.job_id:
                self.calls[task.job] = worker
            case pool_model.EndJob(place) if not place.job_id:
                self.calls.pop(place, None)
            case pool_model.StartTask(worker, task):
                job = self.machine.live[task.job.job_id]
                self.workers[job] = worker
                self.apply(rules.Started(job))
            case pool_model.PutBack(place):
                self.apply(rules.WorkerDiedFirst(self.machine.live[place.job_id]))
            case pool_model.EndJob(place):
                job = self.machine.live[place.job_id]
                self.working.discard(job)
                self.apply(rules.Stopped(job, place.outcome or Ending("failed", place.failure)))

    def pick(self, jobs):
        return self.rng.choice(sorted(jobs, key=lambda job: job.id)) if jobs else None

    def submit(self):
        rng, running = self.rng, [job for job in self.commands if job in self.working]
        owner = rng.choice([None, *running * 4, *list(self.commands)[-1:] * (rng.random() < 0.2)])
        kind = rng.choice(["task", "task", "task", "exec", "run", *["exec"] * 2 * bool(owner)])
        spec, retries = ExecSpec(command=["true"]), rng.choice([0, 0, 2]) * (kind == "task")
        if kind == "task":
            function, pool = FunctionRef("m", "f"), rng.choice(list(POOLS))
            spec = TaskSpec(
                runtime="", function=function, arguments=b"", pool=pool, retries=retries
            )
        new = store.NewJob(Submission(spec=spec, priority=rng.choice([0, 0, 1])), kind, kind)
        attached = kind == "run" and rng.random() < 0.3
        (stored,) = store.add(self.db, [new], "ada", attached or bool(owner))
        self.owners[stored.id] = owner
        recent = [job for job in self.allowed_tries if job not in self.cleaned][-8:]
        after = rng.sample(recent, min(len(recent), rng.choice([0, 0, 0, 1, 2])))
        prerequisites.add(self.db, [stored.id], after)
        self.allowed_tries[stored.id] = None if kind == "run" else 1 + retries
        self.prerequisites[stored.id] = after
        turn = self.commands.get(owner)
        self.apply(rules.Submitted(PlayedJob(stored, attached), self.find(after), turn))

    def call(self):
        if turn := self.commands.get(self.pick(self.working)):
            self.queue.add(pool_model.TaskJob("default", 0, "python", "call", None), turn)

    def finish_call(self):
        if self.calls:
            self.pools.finished(self.rng.choice(list(self.calls.values())), None, False)

    def submit_from_a_worker(self):
        if job := self.pick([it for it in self.working if it.state == "running"]):
            assert job.kind == "exec" or self.machine.turn_of_workers() is job.turn

    def reprioritize(self):
        if job := self.pick(self.machine.live.values()):
            store.set_priority(self.db, job.id, priority := self.rng.choice([-1, 0, 1]))
            self.apply(rules.Reprioritized(job, priority))
            assert job.state != "queued" or job.place.priority == priority

    def clean(self):
        old = cleaning.old_jobs(self.db, math.inf, None)
        self.cleaned |= {job: self.state_of(job) for job in old}
        cleaning.delete(self.db, old)

    def write(self, may_fail=True):
        if not self.writes:
            return
        what, job, detail = self.writes.popleft()
        if what == "start":
            store.start(self.db, job.id)
            is_superseded = any(it[:2] == ("requeue", job) for it in self.writes)
            if job.state == "running" and job.place is detail and not is_superseded:
                self.tries[job.id] += 1
                self.working.add(job)
                if job.kind == "exec":
                    self.commands[job] = self.machine.turns[job.id]
        elif what == "requeue":
            store.put_back(self.db, job.id, detail, [])
        elif may_fail and self.rng.random() < 0.2:
            self.apply(rules.CommitFailed(job, FULL_DISK))
        else:
            store.end(self.db, job.id, detail)
            self.apply(rules.Committed(job))

    def finish_work(self):
        job = self.pick([it for it in self.working if not self.is_waiting(it)])
        if not job or (job.kind == "exec" and self.rng.random() < 0.7):  # which takes longer
            return
        if job.pool:
            self.pools.finished(self.workers[job], self.rng.choice([SUCCESS, RAISED]), False)
        else:
            self.working.remove(job)
            was_killed = job in self.killed and self.rng.random() < 0.8
            self.apply(rules.Stopped(job, job.abortion if was_killed else SUCCESS))

    def is_waiting(self, job):
        """Two commands in three wait for all that they submit, unless they are killed."""
        inner = (it for it in self.live_jobs() if self.owners[it.id] is job)
        return job.id % 3 and job not in self.killed and any(inner)

    def lose_worker(self):
        if job := self.pick([it for it in self.machine.by_state["running"].values() if it.pool]):
            self.pools.worker_gone(self.workers[job], "was killed", job in self.working)

    def go_remote(self):
        if job := self.pick(
            [it for it in self.working if (it.kind, it.state) == ("run", "running")]
        ):
            self.apply(rules.WentRemote(job))

    def cancel(self):
        if job := self.pick(self.machine.live.values()):
            self.apply(rules.Aborted(job, CANCELLED))

    def toggle_pause(self):
        self.apply(rules.Paused(not self.queue.paused))

    def stop_and_restart(self):
        self.apply(rules.Closed())
        self.apply(rules.Paused(False))  # which must not undo it
        self.run_dry()
        assert {job.state for job in self.machine.live.values()} <= {"blocked", "queued"}
        self.boot()

    def run_dry(self):
        self.dispatch()
        while self.writes or self.working or self.calls:
            assert self.writes or self.calls or not all(map(self.is_waiting, self.working)), "stuck"
            self.finish_call()
            self.write(may_fail=False) if self.writes else self.finish_work()
            self.dispatch()
            self.check()

    def check(self):
        live, queue = self.machine.live, self.queue
        for state, jobs in self.machine.by_state.items():
            assert jobs == {id: job for id, job in live.items() if job.state == state}
        assert {place.job_id for place in queue} - {None} == set(self.machine.by_state["queued"])
        ranks = [place.rank for place in queue.innermost]
        assert ranks == sorted(ranks) and all(it.rank[0] == -it.priority for it in queue)
        holders = {place.job_id for place in queue.running} - {None}
        assert set(self.machine.by_state["running"]) <= holders <= set(live)
        for alone in (place for place in queue.running if place.pool is None):
            for place in set(queue.running) - {alone}:
                is_around = place.job_id in self.turns_around(alone.job_id)
                is_inside = self.machine.turns[alone.job_id].contains(place.turn)
                assert is_around or is_inside, "a job shared the machine"
        for job, allowed in self.allowed_tries.items():
            assert allowed is None or self.tries[job] <= allowed, "a job ran too often"

    def play(self):
        actions = {
            self.submit: 10,
            self.write: 25,
            self.finish_work: 10,
            self.call: 4,
            self.finish_call: 3,
            self.submit_from_a_worker: 3,
            self.cancel: 2,
            self.reprioritize: 3,
            self.clean: 1,
            self.lose_worker: 2,
            self.go_remote: 2,
            self.toggle_pause: 1,
            self.stop_and_restart: 0.4,
            self.boot: 0.6,  # after a crash
        }
        for action in self.rng.choices(list(actions), list(actions.values()), k=200):
            action()
            self.dispatch()
            self.check()
        self.apply(rules.Paused(False))
        self.run_dry()
        assert not self.machine.live, "a job is stuck"
        self.boot()  # which settles those whose ends were never recorded
        self.run_dry()
        states = {job: self.state_of(job) for job in self.allowed_tries}
        assert set(states.values()) <= ENDED
        assert self.announced.items() <= states.items(), "an end was announced, and then lost"
        return self


def test_no_job_is_lost_stuck_or_run_too_often_and_every_move_is_made():
    worlds = [World(seed).play() for seed in SEEDS]
    depths = sum((world.depths for world in worlds), Counter())
    assert depths[2, False] and depths[1, True], "no turns nested, or none went on during a pause"
    moves = set().union(*(world.moves for world in worlds))
    legal = {(old, new) for old, news in rules.MOVES.items() for new in news if old != "new"}
    assert moves == legal


def test_the_same_histories_fail_if_an_end_is_announced_before_its_commit():
    class Hasty(Jobs):
        def handle(self, event):
            instructions = super().handle(event)
            ends = [it.job for it in instructions if isinstance(it, rules.RecordEnd)]
            return instructions + [rules.AnnounceEnd(job) for job in ends]

    with pytest.raises(AssertionError):
        World(0, Hasty).play()


def submitted(machine, id, kind="task", retries=0, after=()):
    pool = "default" if kind == "task" else None
    job = PlayedJob(store.QueuedJob(id, kind, kind, "ada", 0, pool, None, retries))
    assert machine.handle(rules.Submitted(job, after)) == []
    return job


def run_once(machine, queue, job, ending):
    queue.start(job.place)
    machine.handle(rules.Started(job))
    queue.remove(job.place)
    return machine.handle(rules.Stopped(job, ending))


def test_a_retry_keeps_its_place_ahead_of_a_later_run():
    machine = Jobs(queue := JobQueue(POOLS))
    task, _ = submitted(machine, 1, retries=1), submitted(machine, 2, "run")
    assert run_once(machine, queue, task, RAISED) == [rules.RecordRequeued(task, [])]
    assert [place.job_id for place in queue] == [1, 2]
    assert run_once(machine, queue, task, RAISED) == [rules.RecordEnd(task, RAISED)]


def test_a_blocked_job_holds_nobody_up_and_fails_with_the_job_that_it_waits_for():
    machine = Jobs(queue := JobQueue(POOLS))
    first = submitted(machine, 1)
    blocked = submitted(machine, 2, "run", after=[first])
    later = submitted(machine, 3)
    assert list(queue.admitted("default")) == [first.place, later.place]
    run_once(machine, queue, first, RAISED)
    assert blocked.state == "blocked"
    _, recorded = machine.handle(rules.Committed(first))
    assert (recorded.job, recorded.ending.failure.code) == (blocked, "dependency_failed")


def test_a_job_with_a_new_priority_keeps_its_order_of_submission():
    machine = Jobs(queue := JobQueue(POOLS))
    _, second, _ = (submitted(machine, id) for id in (1, 2, 3))
    for priority, order in [(1, [2, 1, 3]), (-1, [1, 3, 2]), (0, [1, 2, 3])]:
        machine.handle(rules.Reprioritized(second, priority))
        assert [place.job_id for place in queue] == order


def test_a_move_that_the_table_lacks_is_refused():
    machine = Jobs(JobQueue(POOLS))
    job = submitted(machine, 1)
    with pytest.raises(RuntimeError, match="from queued to ended"):
        machine.handle(rules.Committed(job))
