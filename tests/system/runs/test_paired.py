"""Paired order, on real processes."""

import itertools
import statistics
from collections import defaultdict

import psutil

from tests.harness import has_stopped, until
from tests.system.runs.bench import assert_outcomes, experiment
from tests.system.service.work import kill_daemon

PAIRED = {"run_order": "paired"}
TWO_SIZES = {
    "data": {
        "function": "bench.py:generate",
        "parameters": {"n": {"type": "integer", "grid": [1, 2]}},
    }
}


def test_a_rounds_processes_share_a_hash_seed_serve_every_comparison_and_take_turns(bench):
    bench.code("""
        def a(data, context, name="a"):
            note(name, hash=hash("text"))
            time.sleep(0.002)

        def b(data, context):
            a(data, context, "b")
    """)
    bench.manifest(experiment("a b", repetitions=2, policy=PAIRED), datasets=TWO_SIZES)
    attempts = bench.run_cleanly()
    assert [it.measurement_index for it in attempts] == [0] * 4 + [1] * 4
    assert len({it.context.worker_reuse.process for it in attempts}) == 4
    assert {it.context.scheduling.run_order for it in attempts} == {"paired"}

    calls, by_hash = bench.notes(), defaultdict(set)
    for call in calls:
        by_hash[call.hash].add((call.what, call.pid))
    assert [sorted(name for name, _ in it) for it in by_hash.values()] == [["a", "b"]] * 2
    assert len(calls) == sum(it.timing.loops + 1 for it in attempts)  # one is for its memory
    assert all(it.timing.first_call_ns and it.timing.timed_wall_time_ns > 2e6 for it in attempts)
    turns = [len(list(same)) for _, same in itertools.groupby(calls, lambda it: it.pid)]
    assert len(turns) > 20 and statistics.median(turns) <= 4


def test_a_waiting_sides_threads_and_children_are_stopped(bench):
    bench.code("""
        import psutil

        def busy(data, context):
            if not has_happened("child"):
                child = subprocess.Popen(["sleep", "600"], start_new_session=True)
                with open(os.environ["PIDS"], "w") as file:
                    json.dump([os.getpid(), child.pid], file)
                signal_that("child")
            assert psutil.Process().children()[0].status() != "stopped"

        def watching(data, context):
            if has_happened("child"):
                for pid in json.load(open(os.environ["PIDS"])):
                    while psutil.Process(pid).status() != "stopped":
                        time.sleep(0.001)
                signal_that("seen")
    """)
    variables = {"environment-variables": {"PIDS": str(bench.farm.root / "pids")}}
    policy = PAIRED | {"timeout": "60 s"}
    bench.run_cleanly(
        experiment("busy watching", policy=policy), environments={"default": variables}
    )
    assert (bench.farm.root / "seen").exists()


def test_each_side_fails_alone_and_every_call_gets_pristine_data(bench):
    bench.code("""
        import itertools
        numbers = itertools.count()

        def sorts(data, context):
            assert data == [3, 1, 2]
            data.sort()
            return data

        def raises(data, context):
            assert next(numbers) < 5, "in a later turn"

        def crashes(data, context):
            if next(numbers) == 5:
                os.abort()

        def hangs(data, context):
            if next(numbers) == 5:
                time.sleep(600)

        def wrong(data, context):
            return data

        def copies(data, context):
            return sorted(data)

        class Prepared:
            def prepare(self, data, context):
                self.data, self.uses = data, 0

            def execute(self):
                self.uses += 1
                assert self.uses == 1
                return sorted(self.data)

        def judge(data, result, context):
            from metewand_worker import Evaluation
            return Evaluation({}, "reached" if result == [1, 2, 3] else "invalid")
    """)
    policy = PAIRED | {"timeout": "2 s"}
    attempts = bench.run(
        experiment("sorts copies Prepared raises crashes hangs wrong", policy=policy),
        evaluator="judge",
    )
    expected = {
        "sorts": None,
        "copies": None,
        "Prepared": None,
        "raises": ("implementation_failure", "in a later turn"),
        "crashes": ("implementation_crash", "SIGABRT"),
        "hangs": ("scientific_timeout",),
        "wrong": ("invalid_result",),
    }
    assert_outcomes(attempts, expected)
    assert all(it.timing.copying_ns for it in attempts if not it.failure)  # all, so that it is fair


def test_what_a_class_kept_of_another_comparison_is_freed_off_the_clock(bench):
    bench.code("""
        class Index:
            def __del__(self):
                note("freed", inside=sys._getframe(1).f_code.co_name)

        class Search:
            def prepare(self, data, context):
                self.index = Index()

            def execute(self):
                time.sleep(0.05)
    """)
    bench.manifest(experiment("Search", policy=PAIRED), datasets=TWO_SIZES)
    bench.run_cleanly()
    assert "run" in {it.inside for it in bench.notes()}


def test_a_paired_run_survives_sigkill_and_leaves_no_stopped_process(bench):
    bench.code("""
        import threading

        def threaded(data, context):
            if threading.active_count() == 1:
                threading.Thread(target=threading.Event().wait, daemon=True).start()
                subprocess.Popen(["sleep", "600"], start_new_session=True)

        def stalls(data, context, calls=[]):
            calls.append(None)
            if len(calls) == 3 and has_happened("second round") and not has_happened("restarted"):
                note("stalled")
                wait_until("never")
            return "stalls"

        def judge(data, result, context):
            if result == "stalls":
                signal_that("second round")
    """)
    sequential = experiment("idle", name="first")
    bench.manifest(
        experiment("threaded stalls", repetitions=3, policy=PAIRED), sequential, evaluator="judge"
    )
    job = bench.start()
    until(lambda: bench.notes("stalled"))
    kept, processes = list(job.records()), bench.farm.workers()
    until(lambda: sum(it.status() == psutil.STATUS_STOPPED for it in processes) == 2)
    kill_daemon(bench.farm)
    assert all(has_stopped(it.pid) for it in processes)

    bench.signal_that("restarted")
    job = bench.farm.client().job(job.id)
    attempts = job.result()
    assert len(kept) == 3 and list(job.records())[:3] == kept
    rounds = [(it.experiment, it.measurement_index, it.retry_index) for it in attempts]
    assert rounds == [("first", 0, 0), *[("main", n, int(n == 1)) for n in (0, 0, 1, 1, 2, 2)]]
    assert job.wait().progress.total == 7
