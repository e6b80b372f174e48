ASV = """
import pathlib, time
from asv_runner.benchmarks.mark import SkipNotImplemented, skip_benchmark, skip_for_params
from notes import note

class Lists:
    params = [1, 2, 3], ["a"]
    number = 2

    def setup_cache(self):
        note("cache")
        pathlib.Path("made.txt").write_text("x")
        return 7

    def setup(self, cache, size, letter):
        if size == 2:
            raise NotImplementedError
        time.sleep(0.002)
        self.items = [cache, pathlib.Path("made.txt").read_text()]
        note("setup")

    def teardown(self, *_):
        note("teardown")

    @skip_for_params([(3, "a")])
    def time_pop(self, cache, size, letter):
        assert self.items.pop() in (7, "x")

def time_sleep():
    time.sleep(0.02)

def timeraw_fresh():
    return "assert 'asv_runner' not in sys.modules; time.sleep(0.05)", "import sys, time"

def peakmem_large():
    b"x" * (100 << 20)

def mem_list():
    return [None] * 1000

def track_count():
    return 42

track_count.unit = "objects"

def time_skips():
    raise SkipNotImplemented("no GPU")

@skip_benchmark
def time_marked():
    raise AssertionError

def track_text():
    return "many"
"""

PYPERF = """
import asyncio, time
import pyperf
from helper import PAUSE
from notes import note

async def wait(seconds):
    await asyncio.sleep(seconds)

def pausing(loops, pauses):
    time.sleep(next(pauses, 0))
    started = time.perf_counter()
    time.sleep(loops * PAUSE)
    return time.perf_counter() - started

if __name__ == "__main__":
    note("script")
    runner = pyperf.Runner()
    runner.argparser.add_argument("--each", type=float, default=0.001)
    each = runner.parse_args().each
    for factor in range(1, 7):
        runner.bench_time_func(f"own {factor}", lambda loops: loops * factor * each, inner_loops=2)
    runner.bench_func("func", time.sleep, PAUSE)
    runner.bench_async_func("async", wait, PAUSE)
    runner.timeit("statement", "time.sleep(pause)", f"import time; pause = {PAUSE}")
    runner.bench_time_func("held up once", pausing, iter([0, 0, 0.2]))
    runner.bench_time_func("always sets up", lambda loops: time.sleep(loops / 2e3) or loops / 4e3)
    runner.bench_func("broken", lambda: 1 / 0)
"""


def test_asv_conventions(farm, measure, log):
    farm.write("asv.conf.json", '{\n// "benchmark_dir": "other",\n"benchmark_dir": "speed",}')
    farm.write("speed/__init__.py", "")
    farm.write("speed/all.py", ASV)

    found = {name.removeprefix("all."): it for name, it in measure(status=5).items()}

    assert {name: it[0].status for name, it in found.items()} == {
        **dict.fromkeys(["Lists.time_pop(1, 'a')", "time_sleep", "timeraw_fresh"], "accepted"),
        **dict.fromkeys(["peakmem_large", "mem_list", "track_count"], "accepted"),
        **dict.fromkeys(["Lists.time_pop(2, 'a')", "time_skips"], "skipped"),
        "track_text": "failed",
    }
    timing = {name: it[-1].timing for name, it in found.items()}
    assert min(it.timing.timed_wall_time_ns for it in found["Lists.time_pop(1, 'a')"]) < 1e6
    assert timing["time_sleep"].timed_wall_time_ns >= 2e7
    assert timing["timeraw_fresh"].timed_wall_time_ns >= 5e7
    assert (timing["track_count"].value, timing["track_count"].unit) == (42, "objects")
    assert 8000 <= timing["mem_list"].value < 9000
    assert timing["peakmem_large"].value > 100 << 20 and timing["peakmem_large"].unit == "bytes"
    assert timing["peakmem_large"].timed_wall_time_ns is None
    assert log().count("cache") == 1
    assert log().count("setup") == log().count("teardown") > 4


def test_pyperf_conventions(farm, measure, log):
    farm.write("scripts/helper.py", "PAUSE = 0.02")
    farm.write("scripts/speed.py", PYPERF)

    found = measure("scripts", "-k", "not (OWN and 6)", status=5)

    assert "ZeroDivisionError" in found.pop("broken")[0].failure.message
    assert found.pop("held up once")[0].timing.cpu_time_ns is not None
    assert found.pop("always sets up")[0].timing.cpu_time_ns is None
    times = {name: it[1].timing.timed_wall_time_ns for name, it in found.items()}
    assert all(times.pop(name) >= 2e7 for name in ("func", "async", "statement"))
    assert times == {f"own {factor}": factor * 500_000 for factor in range(1, 6)}
    assert log().count("script") <= 1 + 2 * 2  # to list it, and at most twice a round
