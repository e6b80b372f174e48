"""What is on the clock. Upper bounds come from the functions' own readings, never from speed."""

import subprocess

from tests.system.runs.bench import ALL_SCOPES, assert_outcomes, experiment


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


def test_loops_time_many_calls_and_report_one(bench):
    bench.code("""
        def fixed(data, context):
            context.seed32 += 1
            burn(0.01)
            return context.seed32 - context.seed % 2**32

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
                    rivals_clock = (~{rival.pid} << 3) | 2
                    enough = time.clock_gettime(rivals_clock) + 0.2
                    while time.clock_gettime(rivals_clock) < enough:
                        pass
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
    assert pooled.context.noise.run_queue_wait_ns is None  # its child's can't be read
    assert small.timing.peak_rss_bytes is None  # hidden by the earlier child's


def test_the_first_call_is_timed_apart_from_the_loops(bench):
    bench.code("""
        import functools

        @functools.cache
        def compile_once():
            burn(0.1)

        def compiles(data, context):
            compile_once()

        def compiles_and_is_slow(data, context):
            compile_once()
            burn(0.012)

        single = compiles
    """)
    loops = {"compiles": 4, "compiles_and_is_slow": "auto", "single": 1}
    fixed, automatic, single, warm = bench.run_cleanly(
        experiment(" ".join(loops)),
        experiment("compiles", "warm", policy={"warmup_runs": 1, "worker_reuse": True}),
        implementations={name: {"loops": count} for name, count in loops.items()},
    )
    for attempt in (fixed, automatic):
        assert attempt.timing.first_call_ns >= 100e6 and attempt.timing.cpu_time_ns < 24e6
    assert single.timing.first_call_ns is None and single.timing.cpu_time_ns >= 100e6
    assert warm.context.worker_reuse.warmups[0].first_call_ns >= 100e6
    assert warm.timing.first_call_ns is not None


def test_every_call_of_a_loop_gets_pristine_inputs_which_are_copied_off_the_clock(bench):
    bench.code("""
        import collections

        def use_up(items):
            assert list(items) == [3, 1, 2]
            items[0] = 0

        def reads(data, context):
            return sorted(data)

        def sorts(data, context):
            use_up(data)

        async def sorts_later(data, context):
            use_up(data)

        def edits_its_context(data, context):
            assert context.semantics == {}
            context.semantics["seen"] = True

        calls = []

        def starts_to_sort(data, context):
            calls.append(1)
            if len(calls) > 2:
                data.append(0)
            assert len(calls) <= 5 or len(data) == 4

        class Stores:
            is_reset = True
            def prepare(self, data, context):
                assert self.is_reset
                self.data, self.is_reset = data, False
                burn(0.02)
            def execute(self):
                use_up(self.data)
            def reset(self):
                self.is_reset = True

        class Derives:
            __slots__ = ["table"]
            def prepare(self, data, context):
                self.table = collections.defaultdict(lambda: 0, items=list(data))
            def execute(self):
                use_up(self.table["items"])

        class Rebinds:
            def prepare(self, data, context):
                self.data = data
            def execute(self):
                assert self.data == [3, 1, 2]
                self.data = sorted(self.data)

        class Consumes:
            def prepare(self, data, context):
                self.items = (item for item in data)
            def execute(self):
                assert list(self.items) == [3, 1, 2]

        class Drains:
            def prepare(self, data, context):
                self.queue = __import__("queue").Queue()
                self.queue.put(data)
            def execute(self):
                self.queue.get_nowait()

        class Nests:
            def prepare(self, data, context):
                self.parts = {"items": (item for item in data)}
            def execute(self):
                assert list(self.parts["items"]) == [3, 1, 2]

        class HoldsAPool:
            def prepare(self, data, context):
                self.pool = __import__("concurrent.futures").futures.ThreadPoolExecutor(1)
            def execute(self):
                self.pool.submit(abs, 1).result()

        class HoldsALock:
            def prepare(self, data, context):
                self.lock, self.data = __import__("threading").Lock(), data
            def execute(self):
                return sorted(self.data)
    """)
    copied = "sorts sorts_later edits_its_context starts_to_sort Stores Derives Rebinds Consumes"
    copied += " Drains Nests"
    names = f"{copied} reads HoldsAPool HoldsALock"
    attempts = bench.run_cleanly(
        experiment(names), implementations={name: {"loops": 5} for name in names.split()}
    )
    timings = {each.implementation: each.timing for each in attempts}
    assert [name for name in timings if timings[name].copying_ns] == copied.split()
    assert timings["Stores"].copying_ns >= 20e6
    assert timings["Stores"].cpu_time_ns < 30e6  # one `prepare`, and none in `execute`'s share


def test_copies_of_a_large_array_count_against_neither_the_peak_nor_the_timeout(bench):
    bench.code("""
        import numpy

        def generate(context):
            return numpy.ones((2000, 2000), order="F")

        def once(data, context):
            assert data[-1, -1] == 1
            data[-1, -1] = 0
            return data

        many = automatic = once

        class SlowToPrepare:
            def prepare(self, data, context):
                self.data = data
                time.sleep(0.1)
            def execute(self):
                once(self.data, None)
    """)
    loops = {"many": 8, "automatic": "auto", "SlowToPrepare": 12}
    once, many, automatic, _ = bench.run_cleanly(
        experiment("once many automatic"),
        experiment("SlowToPrepare", "limited", policy={"timeout": "1s"}),
        implementations={name: {"loops": count} for name, count in loops.items()},
    )
    assert many.timing.peak_rss_bytes < once.timing.peak_rss_bytes + 16e6
    assert 2 <= automatic.timing.loops < 1000


def test_work_that_a_function_returns_undone_is_done_on_the_clock(bench):
    bench.code("""
        import asyncio, concurrent.futures, types

        def work(_=None):
            time.sleep(0.02)
            return 1

        async def coroutine(data, context):
            await asyncio.sleep(0.021)
            return [1]

        def generator(data, context):
            yield work()

        async def async_generator(data, context):
            yield work()

        class Awaitable:
            def __await__(self):
                return coroutine(0, 0).__await__()

        @types.coroutine
        def old_style(data, context):
            return (yield from coroutine(0, 0))

        async def forgets_a_task(data, context):
            asyncio.create_task(coroutine(0, 0))
            return [1]

        async def returns_a_map(data, context):
            return map(work, [0])

        wrapped = lambda data, context: coroutine(data, context)
        awaitable = lambda data, context: Awaitable()
        mapped = lambda data, context: map(work, [0])
        future = lambda *_: concurrent.futures.ThreadPoolExecutor().submit(lambda: [work()])

        def judge(data, result, context):
            assert result == [1]
    """)
    names = "coroutine generator async_generator old_style forgets_a_task returns_a_map wrapped"
    names += " awaitable mapped future"
    attempts = bench.run_cleanly(experiment(names), evaluator="judge")
    looped = "wrapped generator async_generator forgets_a_task"
    attempts += bench.run_cleanly(
        experiment(looped), implementations={name: {"loops": 4} for name in looped.split()}
    )
    for attempt in attempts:
        assert attempt.timing.implementation_time_ns >= 20e6, attempt.implementation
        assert (attempt.timing.first_call_ns or 20e6) >= 20e6, attempt.implementation


def test_every_method_and_kind_of_function_may_be_a_coroutine_or_a_generator(bench):
    bench.code("""
        import asyncio

        async def generate(context):
            yield 3
            yield 4

        class Client:
            async def prepare(self, data, context):
                await asyncio.sleep(0.021)
                self.data, self.questions, self.answers = data, asyncio.Queue(), asyncio.Queue()
                self.server = asyncio.create_task(self.serve())
            async def serve(self):
                while True:
                    await self.answers.put(2 * await self.questions.get())
            async def execute(self):
                for number in self.data:
                    await self.questions.put(number)
                    yield await self.answers.get()
            async def result(self, output):
                return sum(output)
            def reset(self):
                yield self.server.cancel()
                note("reset")

        async def judge(data, result, context):
            return {"total": result}
    """)
    attempts = bench.run_cleanly(
        experiment("Client", repetitions=2, policy={"worker_reuse": True}), evaluator="judge"
    )
    assert [each.metrics for each in attempts] == [{"total": 14}] * 2
    assert len(bench.notes("reset")) == 1
    timing = attempts[0].timing
    assert timing.timed_wall_time_ns - timing.implementation_time_ns >= 20e6


def test_a_result_that_nobody_reads_may_be_anything_but_unfinished_work(bench):
    bench.code("""
        import asyncio, collections, dataclasses, threading

        @dataclasses.dataclass
        class Model:
            parts: object

        def anything(data, context):
            data.append(data)
            return Model([{1}, collections.Counter("aa"), data, open(os.devnull), threading.Lock()])

        async def finished_tasks(data, context):
            return await asyncio.wait([asyncio.create_task(asyncio.sleep(0))])

        def hides_a_map(data, context):
            return {"parts": [Model(map(abs, data))]}

        def leaves_a_thread(data, context):
            thread = threading.Thread(target=threading.Event().wait, daemon=True)
            thread.start()
            return thread

        async def leaves_a_task(data, context):
            sys.modules["metewand_worker.measuring.event_loop"]._PATIENCE_SECONDS = 0.05
            asyncio.create_task(asyncio.Event().wait())

        async def fails():
            raise KeyError("unseen")

        async def forgets_a_failure(data, context):
            asyncio.create_task(fails())
    """)
    expected = {
        "anything": None,
        "finished_tasks": None,
        "hides_a_map": ("implementation_failure", "unfinished map"),
        "leaves_a_thread": ("implementation_failure", "unfinished Thread"),
        "leaves_a_task": ("implementation_failure", "asyncio task for Event.wait"),
        "forgets_a_failure": ("implementation_failure", "unseen"),
    }
    assert_outcomes(bench.run(experiment(" ".join(expected))), expected)


def test_a_call_that_leaves_a_thread_working_gets_no_verdict_but_an_idle_pool_is_fine(bench):
    bench.code("""
        import asyncio, threading
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(2)

        def start(work):
            sys.setswitchinterval(0.0002)  # or each of the worker's reads waits 5 ms
            threading.Thread(target=work, args=[60], daemon=True).start()

        computes = lambda *_: start(burn)
        sleeps = looped = lambda *_: start(time.sleep)
        waits = lambda *_: sum(pool.map(abs, range(9)))

        async def delegates(data, context):
            await asyncio.to_thread(burn, 0.001)

        class Submits:
            def prepare(self, data, context):
                waits()
            def execute(self):
                pool.submit(time.sleep, 0.5)  # which its process waits for, as it exits

        class HasBackground:
            def prepare(self, data, context):
                start(burn), start(time.sleep)
            execute = waits
    """)
    working = ["computes", "sleeps", "looped", "Submits"]
    attempts = bench.run_cleanly(
        experiment(" ".join(["waits", "delegates", "HasBackground", *working])),
        experiment("Submits", "warm", policy={"warmup_runs": 1}),
        implementations={"looped": {"loops": 3}},
    )
    flagged = [each.implementation for each in attempts if each.timing.left_thread_working]
    assert flagged == [*working, "Submits"]
    for one in bench.job.verdicts().comparisons:
        codes = [reason.code for reason in one.reasons]
        assert ("thread_left_working" in codes) == (one.implementation in working)


def test_code_that_replaces_the_clock_everywhere_gets_the_true_time_and_its_time_limit(bench):
    bench.code("""
        def freeze():
            "As freezegun does, and for the CPU's clocks too."
            real = [it for name, it in vars(time).items() if name.endswith("_ns")]
            for module in list(sys.modules.values()):
                for name, value in list(vars(module).items()):
                    if any(value is it for it in real):
                        setattr(module, name, lambda *_: 10**18)

        class Frozen:
            def prepare(self, data, context):
                freeze()
            def execute(self):
                burn(0.03)

        class Stuck(Frozen):
            def execute(self):
                wait_until("never")
    """)
    frozen, stuck = bench.run(
        experiment("Frozen"),
        experiment("Stuck", "limited", policy={"timeout": "0.2s"}),
    )
    assert 30e6 <= frozen.timing.implementation_time_ns <= frozen.context.noise.window_ns
    assert frozen.timing.cpu_time_ns >= 30e6
    assert stuck.failure.code == "scientific_timeout"
