"""The pool machine's rules, one at a time."""

from metewand_daemon.dispatch import pool_model as model
from metewand_daemon.dispatch.pool_model import PoolSettings
from metewand_daemon.dispatch.pools import Pools
from metewand_daemon.dispatch.queue import JobQueue, Place


class Bench:
    """Workers become ready, and die when told to, at once."""

    def __init__(self, boots=True, **settings):
        self.queue = JobQueue(settings)
        self.machine = Pools(settings, self.queue, lambda: self.now)
        self.now = 0.0
        self.pools = self.machine.pools
        self.boots = boots
        self.log = []
        self.worker_of = {}

    def job(self, name, pool="default", priority=0, runtime="a"):
        job = model.TaskJob(pool, priority, runtime, name, None)
        self.queue.add(job)
        self.machine.queue_changed()
        self.settle()
        return job

    def submit(self, parent, *names, pool=None, wait=False, first=0):
        children = [model.ChildSpec(n, pool, name, None) for n, name in enumerate(names, first)]
        awaited = [child.number for child in children] if wait else []
        self.machine.submitted(self.worker_of[parent], children, awaited)
        self.settle()

    def finish(self, name, left_processes=False):
        assert self.worker_of[name].stack[-1].name == name
        self.machine.finished(self.worker_of[name], name, left_processes)
        self.settle()

    def kill(self, worker, had_begun=True):
        self.machine.worker_gone(worker, "was killed by SIGKILL", had_begun)
        self.settle()

    def settle(self):
        while instructions := self.machine.take_instructions():
            self.log += instructions
            for instruction in instructions:
                match instruction:
                    case model.StartWorker(worker=worker) if self.boots:
                        self.machine.worker_ready(worker)
                    case model.StopWorker(worker=worker):
                        self.machine.worker_gone(worker, "was stopped", True)
                    case model.StartTask(worker=worker, task=task):
                        self.worker_of[task.name] = worker

    def all(self, kind):
        return [instruction for instruction in self.log if isinstance(instruction, kind)]

    @property
    def started(self):
        return [instruction.task.name for instruction in self.all(model.StartTask)]


def test_workers_start_on_demand_and_never_exceed_the_size():
    bench = Bench(default=PoolSettings(2))
    counts = []
    for name in "abc":
        counts.append(len(bench.all(model.StartWorker)))
        bench.job(name)
    assert [*counts, len(bench.all(model.StartWorker))] == [0, 1, 2, 2]


def test_a_child_goes_before_jobs_of_its_own_or_a_lower_priority():
    bench = Bench(default=PoolSettings(2))
    bench.job("parent")
    bench.job("blocker")
    for name, priority in (("low", -1), ("same", 0), ("high", 1)):
        bench.job(name, priority=priority)
    bench.submit("parent", "child")
    for _ in range(4):
        bench.finish(bench.started[-1])
    assert bench.started[2:] == ["high", "child", "same", "low"]


def test_a_waiter_runs_its_grandchildren_but_never_a_strangers_task():
    bench = Bench(default=PoolSettings(3))
    bench.job("stranger")
    bench.job("parent")
    bench.submit("parent", "child")
    bench.submit("stranger", "strange child")
    bench.machine.submitted(bench.worker_of["parent"], [], [0])
    bench.settle()
    assert "strange child" not in bench.started
    bench.submit("child", "grandchild")
    assert bench.worker_of["grandchild"] is bench.worker_of["parent"]


def test_gauges_and_nesting_follow_the_tasks_pool_wherever_it_runs():
    bench = Bench(default=PoolSettings(1), flat=PoolSettings(1, refuses_to_nest=True))
    bench.job("blocker", pool="flat")
    bench.job("parent")
    bench.submit("parent", "child", pool="flat", wait=True)
    bench.submit("child", "grandchild")
    assert bench.worker_of["grandchild"] is bench.worker_of["parent"]
    counts = {name: (it.reclaimed, it.refused_to_nest) for name, it in bench.pools.items()}
    assert counts == {"default": (0, 0), "flat": (1, 1)}


def test_a_full_queue_warns_the_first_time_and_then_once_a_minute():
    bench = Bench(default=PoolSettings(1, queue=1))
    bench.job("parent")
    bench.submit("parent", "queued")
    warnings = []
    for number, now in enumerate([5.0, 6.0, 64.9, 65.0, 66.0], 1):
        bench.now = now
        bench.submit("parent", "extra", first=number)
        bench.finish("extra")
        warnings.append(len(bench.all(model.WarnOfSaturation)))
    assert warnings == [1, 1, 1, 2, 2]
    assert bench.pools["default"].fallbacks == 5


def test_the_longest_idle_worker_makes_way_for_another_runtime():
    bench = Bench(default=PoolSettings(2))
    bench.job("a", runtime="a")
    bench.job("b", runtime="b")
    bench.finish("b")
    bench.finish("a")
    bench.job("c", runtime="c")
    assert [stop.worker for stop in bench.all(model.StopWorker)] == [bench.worker_of["b"]]
    assert bench.worker_of["c"].runtime == "c"


def test_a_task_stays_reclaimable_until_a_worker_is_ready_for_it():
    bench = Bench(default=PoolSettings(2))
    bench.job("parent")
    bench.boots = False
    bench.submit("parent", "child")
    assert len(bench.all(model.StartWorker)) == 2
    bench.machine.submitted(bench.worker_of["parent"], [], [0])
    bench.settle()
    assert bench.worker_of["child"] is bench.worker_of["parent"]


def test_a_task_whose_worker_died_before_starting_it_is_queued_again():
    bench = Bench(default=PoolSettings(2))
    job = bench.job("parent")
    bench.kill(bench.worker_of["parent"], had_begun=False)
    bench.submit("parent", "child")
    bench.kill(bench.worker_of["child"], had_begun=False)
    assert bench.started == ["parent", "parent", "child", "child"]
    assert not job.is_over and bench.pools["default"].completed == 0


def test_one_failed_start_is_forgiven_but_a_broken_interpreter_fails_its_job():
    bench = Bench(boots=False, default=PoolSettings(1))
    job = bench.job("task")
    bench.kill(bench.all(model.StartWorker)[-1].worker)
    assert not job.is_over
    bench.kill(bench.all(model.StartWorker)[-1].worker)
    assert job.failure.code == "setup_failure"
    assert len(bench.all(model.StartWorker)) == 2


def test_the_gate_and_a_pause_never_hold_children():
    bench = Bench(default=PoolSettings(3))
    bench.job("parent")
    bench.queue.add(Place(None, 9))
    bench.queue.paused = True
    bench.job("held")
    bench.submit("parent", "child")
    assert bench.started == ["parent", "child"]
