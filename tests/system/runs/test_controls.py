"""`cpus`, `threads`, `memory` and `enforcement`, and the helpers that `cpus` gives a lane."""

import os

import pytest

from metewand_daemon.errors import SetupError
from tests.system.runs.bench import assert_outcomes, experiment

CPUS = len(os.sched_getaffinity(0))
needs_two_cpus = pytest.mark.skipif(CPUS < 2, reason="needs two CPUs")


@needs_two_cpus
def test_each_lane_is_pinned_to_its_own_cpus_and_the_record_says_when_it_is_not(bench):
    bench.code("""
        def looks(data, context):
            return {"cpus": sorted(os.sched_getaffinity(0))}

        def judge(data, result, context):
            return result
    """)
    first, second, crowded, free = bench.run_cleanly(
        experiment("looks", "apart", 2, {"cpus": 1, "max_concurrency": 1000}),
        experiment("looks", "greedy", 1, {"cpus": CPUS + 1, "network": True}),
        experiment("looks", "free"),
        evaluator="judge",
    )
    assert first.metrics != second.metrics
    for attempt in first, second:
        assert len(attempt.metrics["cpus"]) == 1
        assert attempt.metrics["cpus"] == attempt.context.pinned_cpus
        assert attempt.context.controls["cpus"] == "enforced"
    assert crowded.context.controls == {"cpus": "best_effort", "threads": "enforced"}
    assert (free.context.controls, free.context.pinned_cpus) == ({"network": "unsupported"}, None)


def test_blas_has_as_many_threads_as_threads_or_else_cpus_says(bench, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    bench.code("""
        def looks(data, context):
            import numpy, threadpoolctl
            note("saw", threads=[pool["num_threads"] for pool in threadpoolctl.threadpool_info()])
    """)
    attempts = bench.run_cleanly(
        experiment("looks", "threads", policy={"threads": 1}),
        experiment("looks", "cpus", policy={"cpus": 1}),
    )
    assert [set(note.threads) for note in bench.notes()] == [{1}, {1}]
    assert [each.context.controls["threads"] for each in attempts] == ["enforced"] * 2


def test_memory_bounds_the_whole_process_tree(bench):
    bench.code("""
        def grows(data, context):
            for _ in range(200):
                data.append(b"x" * (5 << 20))
                time.sleep(0.002)
            time.sleep(600)

        def spikes(data, context):
            b"x" * (110 << 20)

        def delegates(data, context):
            script = "import time; kept = b'x' * (60 << 20); time.sleep(600)"
            for _ in range(2):
                subprocess.Popen([sys.executable, "-c", script], start_new_session=True)
            time.sleep(600)
    """)
    over = "memory_limit", "100 MiB"
    attempts = bench.run(experiment("grows spikes delegates idle", policy={"memory": "100 MiB"}))
    assert_outcomes(attempts, {"grows": over, "spikes": over, "delegates": over, "idle": None})
    assert {each.context.controls["memory"] for each in attempts} == {"best_effort"}


def test_required_enforcement_refuses_a_run_that_cannot_have_a_control(bench):
    bench.code()
    required = {"enforcement": "required", "network": True}
    for control, value in ("memory", "1 GiB"), ("cpus", CPUS + 1), ("network", False):
        with pytest.raises(SetupError, match=f"`{control}`"):
            bench.start(experiment("idle", policy=required | {control: value}))
    (attempt,) = bench.run_cleanly(
        experiment("idle", policy=required | {"cpus": 1, "timeout": "1 min"})
    )
    assert attempt.context.controls == dict.fromkeys(["timeout", "cpus", "threads"], "enforced")


FAN_OUT = """
    from metewand_worker import fan_out, submit
    os.environ["SET_BY_IMPORT"] = "yes"

    def meet(pair):
        # Neither of two calls ends before the other has begun, so they are in two processes.
        mine, other = pair
        assert os.environ["SET_BY_IMPORT"]
        note("met", found=os.listdir())
        open("litter", "w").close()
        print(mine[0], end="")
        signal_that(mine)
        wait_until(other)
        burn(0.1)

    def together(function):
        a, b = (f"{side}{time.monotonic_ns()}" for side in "ab")
        fan_out(function, [(a, b), (b, a)])

    def parallel(data, context):
        note("root")
        together(meet)
"""


@needs_two_cpus
def test_helpers_count_in_cpu_time_and_are_reset_and_replaced_with_their_lane(bench):
    bench.code(FAN_OUT + "\n    twin = parallel")
    policy = {"cpus": 2, "worker_reuse": True}
    attempts = bench.run_cleanly(experiment("parallel twin", repetitions=2, policy=policy))
    assert all(200e6 <= each.timing.cpu_time_ns < 300e6 for each in attempts)
    met = bench.notes("met")
    assert [note.found for note in met] == [[]] * 8
    first, second, third, fourth = ({met[at].pid, met[at + 1].pid} for at in (0, 2, 4, 6))
    assert len(first) == 2 and first == second and third == fourth and not first & third
    for attempt in attempts:
        assert sorted(bench.output_of(attempt)) == sorted(b"ab")


@needs_two_cpus
def test_a_helpers_fault_fails_its_attempt_and_the_next_has_new_helpers(bench):
    bench.code(
        FAN_OUT
        + """
    def in_helper(pair):
        meet(pair)
        if "FAULT" not in globals():
            exec(open(os.environ["FAULT_FILE"]).read())

    def faulty(data, context):
        global FAULT
        FAULT = context.parameters["fault"]
        with open(os.environ["FAULT_FILE"], "w") as file:
            file.write(FAULT)
        together(in_helper)

    def names_a_pool(data, context):
        submit(burn, 0, pool="default")
    """
    )
    faults = {
        "dies": ("os.kill(os.getpid(), 9)", "implementation_crash", "helpers", "SIGKILL"),
        "raises": ("1 / 0", "implementation_failure", "ZeroDivisionError"),
        "grows": ("kept = b'x' * (200 << 20); time.sleep(600)", "memory_limit"),
        "hangs": ("time.sleep(600)", "scientific_timeout"),
    }
    attempts = bench.run(
        experiment(
            "dies raises grows names_a_pool parallel", policy={"cpus": 2, "memory": "150MiB"}
        ),
        experiment("hangs", "timed", policy={"cpus": 2, "timeout": "500 ms"}),
        environments={
            "default": {"environment-variables": {"FAULT_FILE": str(bench.farm.root / "fault")}}
        },
        implementations={
            name: {
                "function": "bench.py:faulty",
                "parameters": {"fault": {"type": "string", "default": fault[0]}},
            }
            for name, fault in faults.items()
        },
    )
    expected = {"names_a_pool": ("implementation_failure", "name a pool"), "parallel": None}
    assert_outcomes(attempts, expected | {name: fault[1:] for name, fault in faults.items()})


def test_without_cpus_a_fan_out_runs_inline(bench):
    bench.code("""
        from metewand_worker import fan_out

        def pid(_):
            return os.getpid()

        def inline(data, context):
            assert fan_out(pid, range(3)) == [os.getpid()] * 3

        def names_a_pool(data, context):
            fan_out(pid, [0], pool="default")
    """)
    expected = {"inline": None, "names_a_pool": ("implementation_failure", "name a pool")}
    assert_outcomes(bench.run(experiment("inline names_a_pool")), expected)
