"""What is on the clock. Upper bounds come from the functions' own readings, never from speed."""

import subprocess

from tests.system.runs.bench import ALL_SCOPES, experiment


def test_each_timing_scope_counts_its_own_phases_and_no_others(bench):
    bench.code("""
        note("importing")
        burn(0.05)

        class Solver:
            def __init__(self):
                note("made")
            def prepare(self, data, context):
                burn(0.04)
                note("prepared")
            def execute(self):
                burn(0.02)
                time.sleep(0.03)
            def result(self, output):
                note("converting")
                burn(0.05)
    """)
    attempts = bench.run_cleanly(
        *(experiment("Solver", scope, policy={"timing_scope": scope}) for scope in ALL_SCOPES)
    )
    both, alone, cold = (each.timing for each in attempts)
    made, prepared, converting = (
        [note.at * 1e9 for note in bench.notes(what)] for what in ("made", "prepared", "converting")
    )
    for timing, since, until in zip((both, alone, cold), prepared, converting, strict=True):
        assert 50e6 <= timing.implementation_time_ns <= until - since
    assert both.implementation_time_ns + 40e6 <= both.timed_wall_time_ns <= converting[0] - made[0]
    assert alone.timed_wall_time_ns == alone.implementation_time_ns
    assert cold.implementation_time_ns + 90e6 <= cold.timed_wall_time_ns
    assert cold.timed_wall_time_ns <= converting[2] - converting[1]
    assert 60e6 <= both.cpu_time_ns < 90e6
    assert 20e6 <= alone.cpu_time_ns < 50e6
    assert cold.cpu_time_ns > 110e6


def test_a_cold_start_is_one_call_in_a_process_started_for_that_attempt(bench):
    bench.code("""
        def ran(data, context):
            note("ran")
    """)
    cold = {"timing_scope": "cold_end_to_end"}
    attempts = bench.run_cleanly(
        experiment("looped", "cold", 3, cold),
        implementations={
            "looped": {"function": "bench.py:ran", "loops": "auto"},
        },
    )
    assert len(bench.notes()) == 3
    for attempt in attempts:
        whole = attempt.context.finished_at - attempt.context.started_at
        assert attempt.timing.timed_wall_time_ns < whole * 1e9
        assert attempt.timing.loops == 1


def test_loops_time_many_calls_on_the_same_data_and_report_one(bench):
    bench.code("""
        def fixed(data, context):
            data.append(0)
            burn(0.01)
            return len(data) - 3

        def tiny(data, context):
            context.seed32 += 1
            return context.seed32 - context.seed % 2**32

        class Prepared:
            def prepare(self, data, context):
                self.calls = 0
                burn(0.04)
            def execute(self):
                self.calls += 1
                return self.calls

        def broken(data, context):
            raise ValueError

        def judge(data, result, context):
            return {"calls": result}
    """)
    loops = {"fixed": 5, "tiny": "auto", "Prepared": 100, "broken": "auto"}
    attempts = bench.run(
        experiment(" ".join(loops), repetitions=2),
        evaluator="judge",
        implementations={name: {"loops": count} for name, count in loops.items()},
    )
    fixed, _, tiny, tiny_again, prepared, _, broken, _ = attempts
    assert all(each.metrics["calls"] == each.timing.loops for each in attempts[:6])
    assert fixed.timing.loops == 5 and 10e6 <= fixed.timing.cpu_time_ns < 20e6
    calibrated = bench.job.details().setup.loops[tiny.candidate]
    assert tiny.timing.loops == tiny_again.timing.loops == calibrated > 100
    assert prepared.timing.timed_wall_time_ns >= 40e6  # `prepare` is called once, and counts whole
    assert broken.failure.code == "implementation_failure"


def test_peak_memory_and_noise_belong_to_one_attempt_even_in_a_kept_process(bench):
    bench.code("""
        def uses(data, context):
            if context.parameters["greedy"]:
                b"x" * (100 << 20)
                for _ in range(20):
                    time.sleep(0.001)
    """)
    greedy, modest = bench.run_cleanly(
        experiment("uses", policy={"worker_reuse": True}),
        implementations={
            "uses": {"parameters": {"greedy": {"type": "boolean", "grid": [True, False]}}}
        },
    )
    assert greedy.timing.peak_rss_bytes > 100 << 20 > modest.timing.peak_rss_bytes
    noise = greedy.context.noise
    assert noise.voluntary_switches >= 15 > modest.context.noise.voluntary_switches
    assert noise.window_ns >= greedy.timing.timed_wall_time_ns
    assert noise.cpus == greedy.context.host.cpu_count


def test_a_rival_on_the_same_cpu_shows_as_noise(bench):
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as rival:
        try:
            bench.code(f"""
                def crowded(data, context):
                    os.sched_setaffinity({rival.pid}, os.sched_getaffinity(0))
                    burn(0.2)
            """)
            (attempt,) = bench.run_cleanly(experiment("crowded", policy={"cpus": 1}))
        finally:
            rival.kill()
    noise = attempt.context.noise
    assert noise.cpus == 1 and noise.involuntary_switches > 0 and noise.steal_ns >= 0
    assert noise.other_load_ns > 50e6
    assert noise.run_queue_wait_ns is None or noise.run_queue_wait_ns > 50e6


def test_a_functions_subprocesses_count_whether_or_not_they_have_ended(bench):
    bench.code("""
        from concurrent.futures import ProcessPoolExecutor

        def work(mebibytes):
            b"x" * (mebibytes << 20)
            burn(0.1)

        class Pooled:
            def prepare(self, data, context):
                self.pool = ProcessPoolExecutor(1)
            def execute(self):
                self.pool.submit(work, 100).result()

        def waits(data, context):
            with ProcessPoolExecutor(1) as pool:
                pool.submit(work, context.parameters["size"]).result()
    """)
    pooled, large, small = bench.run_cleanly(
        experiment("Pooled waits", policy={"worker_reuse": True}),
        implementations={"waits": {"parameters": {"size": {"type": "integer", "grid": [100, 1]}}}},
    )
    assert all(each.timing.cpu_time_ns >= 100e6 for each in (pooled, large, small))
    assert all(each.timing.peak_rss_bytes > 100 << 20 for each in (pooled, large))
    assert small.timing.peak_rss_bytes is None  # hidden by the earlier child's
