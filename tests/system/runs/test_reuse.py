"""A process's life: fresh starts, reuse, warm-ups and resets."""

from tests.harness import is_gone, until
from tests.system.runs.bench import assert_outcomes, experiment

REUSE = {"worker_reuse": True}


def test_warm_ups_are_evaluated_and_reset_and_repeat_for_each_specification(bench):
    bench.code("""
        class Solver:
            def __init__(self):
                note("new")
            def prepare(self, data, context):
                note("prepare", seed=context.seed)
                self.data = data
            def execute(self):
                note("execute")
                self.data.sort()
                return iter(self.data)
            def result(self, output):
                note("result")
                return list(output)
            def reset(self):
                note("reset")

        def judge(data, result, context):
            note("evaluate")
            assert (data, result) == ([3, 1, 2], [1, 2, 3])
            data.clear()
    """)
    policy = REUSE | {"warmup_runs": 2}
    attempts = bench.run_cleanly(
        experiment("Solver", repetitions=2, policy=policy, implementation_repetitions=2),
        evaluator="judge",
    )
    use = ["prepare", "execute", "result", "evaluate", "reset"]
    assert [note.what for note in bench.notes()] == ["new", *use * 8][:-1]
    first, second = attempts[0].seed, attempts[2].seed
    assert first != second
    assert [note.seed for note in bench.notes("prepare")] == [first] * 4 + [second] * 4
    reuse = [each.context.worker_reuse for each in attempts]
    assert [[it.warmup_index for it in each.warmups] for each in reuse] == [[0, 1], []] * 2
    assert len({each.process for each in reuse}) == 1
    assert len({it.slot for each in reuse for it in each.warmups}) == 4
    assert bench.notes("evaluate")[0].pid != bench.notes("execute")[0].pid


def test_every_use_gets_pristine_data_parameters_and_process_state(bench, tmp_path):
    precious = tmp_path / "precious"
    precious.mkdir()
    (precious / "file").touch()
    bench.code(f"""
        import tempfile
        os.environ["SET_BY_IMPORT"] = "yes"

        def untidy(data, context):
            home = os.environ["HOME"]
            assert os.getcwd() == home == tempfile.gettempdir() and os.listdir() == []
            assert (data, context.parameters, context.semantics) == ([3, 1, 2], {{}}, {{}})
            assert "LEFT" not in os.environ and os.environ["SET_BY_IMPORT"]
            note("cpus", cpus=sorted(os.sched_getaffinity(0)))
            print("said")
            data.sort()
            context.parameters["left"] = context.semantics["left"] = 1
            os.makedirs("locked/deep")
            os.symlink({str(precious)!r}, "locked/link")
            os.chmod("locked", 0)
            os.environ["LEFT"] = "1"
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            os.chdir("/")
            sys.stdout.close()

        def swaps_its_home(data, context):
            os.rmdir(home := os.environ["HOME"])
            os.symlink({str(precious)!r}, home)

        def judge(data, result, context):
            assert os.environ["SET_BY_IMPORT"]
    """)
    attempts = bench.run(
        experiment("untidy swaps_its_home", repetitions=2, policy=REUSE), evaluator="judge"
    )
    assert [each.failure for each in attempts[:3]] == [None] * 3
    assert "private directory" in attempts[3].failure.message
    assert bench.notes()[0].cpus == bench.notes()[1].cpus
    assert bench.output_of(attempts[1]) == b"said\n"
    assert (precious / "file").exists()


def test_a_failed_warm_up_or_reset_fails_one_attempt_and_replaces_the_process(bench):
    bench.code("""
        def once(name):
            if not has_happened(name):
                signal_that(name)
                raise OSError(name)

        def warms_badly(data, context):
            once("cold")

        class ResetsBadly:
            def execute(self):
                self.result = [1]  # an attribute, and no method
            def reset(self):
                once("stuck")
    """)
    policy = REUSE | {"warmup_runs": 1}
    attempts = bench.run(experiment("warms_badly ResetsBadly", repetitions=2, policy=policy))
    assert [each.failure and each.failure.message for each in attempts] == [
        "In warm-up 0: OSError: cold",
        None,
        "reset() raised OSError: stuck",
        None,
    ]
    reuse = [each.context.worker_reuse for each in attempts]
    assert [each.warmups[0].status for each in reuse] == ["failed", *["accepted"] * 3]
    assert len({each.process for each in reuse}) == 4


def test_a_worker_or_evaluator_killed_while_idle_costs_at_most_one_attempt(bench):
    bench.code("def judge(data, result, context): pass")
    bench.manifest(experiment("idle", repetitions=3, policy=REUSE), evaluator="judge")
    bench.job = bench.client.run(attached=True)
    for event in bench.job.events():
        if (event.event, event.position) == ("attempt_started", 1):
            for worker in bench.farm.workers():
                worker.kill()
            until(lambda: not bench.farm.workers())
    first, second, third = bench.finish()
    assert_outcomes([first, third], {"idle": None})
    assert_outcomes([second], {"idle": ("implementation_crash", "SIGKILL")})


def test_without_reuse_each_slot_is_a_newly_executed_interpreter(bench):
    bench.code("""
        note("imported")
        calls = []

        def counts(data, context):
            calls.append(1)
            note("ran", calls=len(calls), salt=hash("salt"))
    """)
    attempts = bench.run_cleanly(experiment("counts", repetitions=10))
    runs = bench.notes("ran")
    assert {note.calls for note in runs} == {1}
    assert len({note.salt for note in runs}) == 10  # forks would share one
    assert len({each.context.worker_reuse.process for each in attempts}) == 10
    # A process that was started ahead of its turn runs none of the user's code until then.
    assert [note.what for note in bench.notes()[1:]] == ["imported", "ran"] * 10


def test_nothing_else_starts_runs_or_is_written_during_a_serial_measurement(bench):
    bench.code("""
        import psutil

        def others():
            me = psutil.Process()
            return {it.pid: it.cpu_times()[:2] for it in me.parent().children() if it != me}

        def store():
            files = os.scandir(os.environ["STATE"])
            return {it.name: it.stat().st_mtime_ns for it in files if "-wal" in it.name}

        def watchful(data, context):
            note("begin")
            before, written = others(), store()
            time.sleep(0.05)
            after = others()
            assert written and store() == written
            assert after.keys() == before.keys()
            # Going to sleep after a reply may just tip both counts into their next tick.
            assert all(sum(after[pid]) - sum(before[pid]) < 0.025 for pid in before)
            note("end", others=len(before))

        def judge(data, result, context):
            note("evaluating")
            burn(0.03)
            note("evaluated")
    """)
    variables = {"STATE": str(bench.farm.state)}
    bench.run_cleanly(
        experiment("watchful", repetitions=10),
        evaluator="judge",
        environments={"default": {"environment-variables": variables}},
    )
    assert [note.what for note in bench.notes()] == ["begin", "end", "evaluating", "evaluated"] * 10
    assert max(note.others for note in bench.notes("end")) > 1  # so there were spares to watch


def test_background_processes_end_with_their_worker_even_after_setsid(bench):
    bench.code("""
        import atexit

        def leaves_processes(data, context):
            script = "setsid sleep 600 & echo $!"
            shell = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE)
            note("left", child=int(shell.stdout.readline()))
            atexit.register(note, "exited")

        def held(data, context):
            note("held")
            wait_until("looked")

        def never_exits(data, context):
            atexit.register(time.sleep, 600)
    """)
    bench.start(
        experiment("leaves_processes never_exits held"), worker_timeouts={"shutdown": "1 s"}
    )
    until(lambda: bench.notes("held"))
    assert is_gone(bench.notes("left")[0].child)
    assert len(bench.notes("exited")) == 1
    bench.signal_that("looked")
    assert [each.status for each in bench.finish()] == ["accepted"] * 3


def test_cancelling_ends_the_whole_tree_and_keeps_what_was_said(bench):
    bench.code("""
        def hangs(data, context):
            print("so far")
            note("left", child=subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
            time.sleep(600)
    """)
    job = bench.start(experiment("idle hangs"))
    (note,) = until(bench.notes)
    assert job.cancel().state == "cancelled"
    assert is_gone(note.pid) and is_gone(note.child)
    assert [each.implementation for each in job.attempts()] == ["idle"]
    assert [piece.data for piece in job.output()] == [b"so far\n"]


def test_a_replaced_process_does_not_write_into_its_successors_output(bench):
    bench.code("""
        def parting(data, context):
            import atexit
            atexit.register(print, "goodbye")
    """)
    _, successor = bench.run_cleanly(experiment("parting idle", policy=REUSE))
    assert bench.output_of(successor) == b""


def test_a_worker_exits_in_good_order_without_waiting_for_stray_threads(bench):
    bench.code("""
        import atexit, concurrent.futures, threading
        atexit.register(note, "exited")  # after the handler that waits for child processes

        def generate(context):
            global left_open
            left_open = open(context.dataset_dir / "text", "w")
            left_open.write("buffered")

        def untidy(data, context):
            global executor
            assert (context.dataset_dir / "text").read_text() == "buffered"
            executor = concurrent.futures.ProcessPoolExecutor(1)
            executor.submit(abs, 1).result()
            threading.Thread(target=time.sleep, args=[600]).start()
    """)
    bench.run_cleanly(experiment("untidy"), worker_timeouts={"shutdown": "10 min"})
    assert len(bench.notes("exited")) == 2
