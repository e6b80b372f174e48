"""Whatever a function does wrong fails its own attempt, with the right code."""

from tests.harness import is_gone
from tests.system.runs.bench import assert_outcomes, experiment


def run_each(bench, expected, policy=None, **sections):
    attempts = bench.run(experiment(" ".join(expected), policy=policy), **sections)
    assert_outcomes(attempts, expected)
    return {each.implementation: each for each in attempts}


def test_a_function_that_raises_dies_or_returns_nonsense_fails_alone(bench):
    bench.code("""
        def raises(data, context):
            raise KeyError("lost")

        def exits(data, context):
            sys.exit(0)

        class Unprintable(Exception):
            def __str__(self):
                raise TypeError

        def unprintable(data, context):
            raise Unprintable

        def segfaults(data, context):
            import ctypes
            ctypes.string_at(0)

        def killed(data, context):
            os.kill(os.getpid(), signal.SIGKILL)

        def leaves(data, context):
            os._exit(0)

        class DiesReplying:
            def execute(self):
                pass
            def result(self, output):
                os.abort()

        def returns_a_lock(data, context):
            return {"found": __import__("_thread").allocate_lock()}

        def returns_a_cycle(data, context):
            data.append(data)
            return data

        def forks(data, context):
            if child := os.fork():
                os.waitpid(child, 0)

        def speaks_out_of_turn(data, context):
            frame = sys._getframe()
            while "handler" not in frame.f_locals:
                frame = frame.f_back
            frame.f_locals["handler"].link.send("nonsense")
            time.sleep(600)

        class NoExecute:
            pass

        constant = 3

        def judge(data, result, context):
            pass
    """)
    bench.farm.write("bad_import.py", "import no_such_module\ndef solve(data, context): pass")
    bench.farm.write("dying_import.py", "import os\nos._exit(3)\ndef solve(data, context): pass")
    attempts = run_each(
        bench,
        {
            "raises": ("implementation_failure", "KeyError: 'lost'"),
            "exits": ("implementation_failure", "SystemExit"),
            "unprintable": ("implementation_failure", "Unprintable"),
            "segfaults": ("implementation_crash", "SIGSEGV"),
            "killed": ("implementation_crash", "SIGKILL"),
            "leaves": ("implementation_crash", "status 0"),
            "DiesReplying": ("implementation_crash", "SIGABRT"),
            "returns_a_lock": ("invalid_result", "result can't be sent", "lock"),
            "returns_a_cycle": None,
            "forks": None,
            "speaks_out_of_turn": ("protocol_error",),
            "NoExecute": ("setup_failure", "`execute`"),
            "constant": ("setup_failure", "constant"),
            "bad_import": ("setup_failure", "no_such_module"),
            "dying_import": ("implementation_crash", "status 3"),
            "idle": None,
        },
        evaluator="judge",
        implementations={
            name: {"function": f"{name}.py:solve"} for name in ("bad_import", "dying_import")
        },
    )
    traceback = attempts["raises"].failure.traceback
    assert f'File "{bench.farm.project}/bench.py"' in traceback
    assert 'raise KeyError("lost")' in traceback and "metewand_worker" not in traceback
    assert attempts["killed"].timing.timed_wall_time_ns is None
    assert attempts["returns_a_lock"].timing.timed_wall_time_ns > 0
    assert bench.job.info().state == "failed"


def test_verdicts_and_an_evaluators_faults_fail_only_their_attempt(bench):
    expected = {
        "reached": None,
        "not_reached": ("completion_target_not_reached",),
        "invalid": ("invalid_result",),
        "raises": ("evaluator_failure", "ZeroDivisionError"),
        "dies": ("evaluator_failure", "SIGKILL"),
        "plain": None,
        "infinite": ("evaluator_failure", "not finite"),
        "mistyped": ("evaluator_failure", "score"),
        "unheard_of": ("evaluator_failure", "verdict"),
        "misfit": ("invalid_result", "ask"),
    }
    bench.code("""
        from metewand import Evaluation
        import metewand_worker

        def asks(data, context):
            ask = context.parameters["ask"]
            return {"ask": 5 if ask == "misfit" else ask}

        def judge(data, result, context):
            assert Evaluation is metewand_worker.Evaluation
            assert isinstance(context, metewand_worker.Context)
            ask = result["ask"]
            if ask == "raises":
                1 / 0
            if ask == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            scores = {"plain": 1.5, "infinite": float("inf"), "mistyped": "high"}
            return {"score": scores[ask]} if ask in scores else Evaluation({"score": 2}, ask)
    """)
    attempts = run_each(
        bench,
        expected,
        evaluator="judge",
        problem={"result": {"ask": "string"}, "metrics": {"score": "number"}},
        implementations={
            name: {
                "function": "bench.py:asks",
                "parameters": {"ask": {"type": "string", "default": name}},
            }
            for name in expected
        },
    )
    for verdict in "reached", "not_reached", "invalid":
        assert (attempts[verdict].completion, attempts[verdict].metrics) == (verdict, {"score": 2})
    assert attempts["plain"].completion == "not_required"


def test_a_timeout_ends_even_c_code_and_its_descendants_but_counts_only_the_work(bench):
    bench.code("""
        def holds_the_gil(data, context):
            import ctypes
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM):
                signal.signal(number, signal.SIG_IGN)
            note("left", child=subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
            ctypes.PyDLL(None).sleep(600)

        class Halves:
            def prepare(self, data, context):
                time.sleep(0.6)
            def execute(self):
                time.sleep(0.6)

        class SlowOffTheClock:
            def __init__(self):
                time.sleep(1.1)
            def execute(self):
                pass
    """)
    attempts = run_each(
        bench,
        {
            "holds_the_gil": ("scientific_timeout", "1 s"),
            "Halves": ("scientific_timeout",),
            "SlowOffTheClock": None,
        },
        {"timeout": "1 s", "max_concurrency": 3},
    )
    assert is_gone(bench.notes()[0].child)
    assert attempts["Halves"].context.controls["timeout"] == "enforced"


def test_each_phase_has_its_own_timeout(bench):
    bench.code("""
        class Quick:
            def execute(self):
                pass

        def hang(*arguments):
            time.sleep(600)

        class Prepare(Quick):
            prepare = hang

        class Execute(Quick):
            execute = hang

        class Reset(Quick):
            reset = hang

        def evaluate(data, context):
            return "hang"

        def judge(data, result, context):
            if result:
                hang()
    """)
    phases = ["Prepare", "Execute", "Reset", "evaluate"]
    run_each(
        bench,
        {name: ("phase_timeout", f"worker-timeouts.{name.lower()}") for name in phases},
        {"warmup_runs": 1, "max_concurrency": 4},
        evaluator="judge",
        worker_timeouts={name.lower(): "1.5 s" for name in phases},
    )


def test_a_dataset_that_is_not_built_fails_the_job_before_any_attempt(bench):
    for body, timeouts, words in [
        ("print('why'); raise OSError('no data')", {}, "OSError: no data"),
        ("import threading; return threading.Lock()", {}, "data can't be sent"),
        ("time.sleep(600)", {"materialize": "200 ms"}, "worker-timeouts.materialize"),
        ("pass", {"hello": "1 ms"}, "`hello`"),
    ]:
        bench.code(f"def generate(context): {body}")
        job = bench.start(experiment("idle"), worker_timeouts=timeouts)
        failure = job.wait().failure
        assert failure.code == "setup_failure" and words in failure.message
        assert list(job.attempts()) == bench.farm.workers() == []
        assert [piece.data for piece in job.output()] == [b"why\n"] * ("why" in body)


def test_output_is_bounded_and_kept_to_the_last_byte_and_stdin_is_empty(bench):
    bench.code("""
        def floods(data, context):
            print("first")
            for _ in range(30):
                os.write(2, b"x" * 1_000_000)
            print("last")

        def crashes(data, context):
            import ctypes
            os.write(1, b"\\xff\\xfe")
            print("python", end="")
            ctypes.CDLL(None).printf(b" and C")
            os.kill(os.getpid(), signal.SIGKILL)

        def reads(data, context):
            print(repr(sys.stdin.read()))

        def judge(data, result, context):
            print("judged")
    """)
    attempts = bench.run(experiment("floods crashes reads"), evaluator="judge")
    flood, crash, read = map(bench.output_of, attempts)
    assert flood.startswith(b"first\nx") and flood.endswith(b"xlast\njudged\n")
    assert b"bytes left out" in flood and len(flood) < 2**20 + 100
    assert (crash, read) == (b"\xff\xfepython and C", b"''\njudged\n")
