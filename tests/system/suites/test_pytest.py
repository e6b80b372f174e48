"""Suites for pytest-benchmark, which is installed here, and pytest-codspeed, which is not."""

SETTINGS = """
[pytest]
addopts = -x -n auto --benchmark-disable --benchmark-sort name --codspeed-mode=walltime
    --strict-markers -m "not benchmark"
filterwarnings = error
pythonpath = .
"""

CONFTEST = """
import pathlib, pytest
from notes import note

def pytest_benchmark_update_json(output_json):
    raise AssertionError

@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    note("session begins")
    yield tmp_path_factory.mktemp("kept")
    note("session ends")

@pytest.fixture(scope="module")
def words():
    note("module")
    return pathlib.Path("data/words.txt").read_text().split()

@pytest.fixture
def timed(benchmark):
    return benchmark
"""

CONVENTIONS = """
import asyncio, os, time, unittest, pytest
from pytest_codspeed import BenchmarkFixture

@pytest.mark.benchmark(group="sorting")
@pytest.mark.parametrize("reverse", [False, True])
def test_sorted(benchmark, words, reverse):
    with open("made.txt", "x"):  # while its rival is alive
        assert benchmark(sorted, words, reverse=reverse)[0] == "ba"[not reverse]
    os.remove("made.txt")
    benchmark.extra_info["words"] = len(words)

def test_decorator(codspeed_benchmark: BenchmarkFixture, scratch, words):
    @codspeed_benchmark
    def lazy():
        return iter(words)

    assert list(lazy) == words and scratch.is_dir()

def test_pedantic(benchmark, scratch, words):
    benchmark.group = "sorting"
    steps = []

    def setup():
        time.sleep(0.002)
        return ([1],), {}

    assert benchmark.pedantic(list.pop, setup=setup, teardown=steps.append, rounds=200) == 1
    assert steps == [[]] * 200 and benchmark.stats["mean"] > 0

def test_iterations(timed):
    stack = [0] * 12
    timed.pedantic(stack.pop, rounds=2, iterations=4, warmup_rounds=1)

@pytest.mark.benchmark
def test_whole(words):
    b"x" * (50 << 20)
    time.sleep(0.02)

@pytest.mark.codspeed_benchmark
class TestCase(unittest.TestCase):
    def test_whole(self):
        time.sleep(0.02)

def test_ordinary():
    os._exit(1)

@pytest.mark.skipif("True", reason="never")
def test_marked(benchmark):
    os._exit(1)

def test_skips(benchmark):
    pytest.skip("no GPU")

def test_async(benchmark):
    benchmark(asyncio.sleep, 1)

@pytest.mark.xfail(reason="known")
def test_xfails(benchmark):
    benchmark(lambda: 1 / 0)
"""

BROKEN = """
import os, time, pytest

def test_asserts(benchmark):
    assert benchmark(int) == 1

def test_raises(benchmark):
    benchmark(lambda: 1 / 0)

def test_crashes(benchmark):
    benchmark(os._exit, 3)

@pytest.mark.timeout(0.2)
def test_hangs(benchmark):
    benchmark(time.sleep, 1000)

def test_works(benchmark):
    benchmark(time.sleep, 0.02)
"""


def test_a_suite_is_found_and_runs_as_under_its_own_tool(farm, measure, log):
    farm.write("pytest.ini", SETTINGS)
    farm.write("data/words.txt", "b a")
    farm.write("bench/conftest.py", CONFTEST)
    farm.write("bench/bench_all.py", CONVENTIONS)
    farm.write("bench/test_absent.py", "import pytest\npytest.importorskip('no_such_module')")

    found = {name.removeprefix("bench/bench_all.py::"): it for name, it in measure().items()}

    skipped = {name: found.pop(name)[0] for name in ("test_skips", "test_xfails", "test_async")}
    assert [(it.status, it.failure.message) for it in skipped.values()] == [
        ("skipped", "no GPU"),
        ("skipped", "expected to fail: known"),
        ("skipped", "benchmark() doesn't await, so it would time none of a coroutine's work"),
    ]
    rivals = {"test_sorted[False]", "test_sorted[True]", "test_pedantic"}
    alone = {"test_decorator", "test_iterations", "test_whole", "TestCase::test_whole"}
    assert set(found) == rivals | alone
    assert all([it.status for it in each] == ["accepted"] * 2 for each in found.values())
    assert {name for name, it in found.items() if it[0].experiment == "sorting"} == rivals
    assert len({it[0].experiment for it in found.values()}) == 1 + len(alone)
    assert found["test_sorted[True]"][0].metrics == {"words": 2}
    assert found["test_whole"][0].timing.memory_bytes > 40 << 20
    assert found["test_pedantic"][0].timing.memory_bytes < 40 << 20
    assert found["test_iterations"][0].timing.loops % 4 == 1
    assert min(it.timing.timed_wall_time_ns for it in found["test_pedantic"]) < 2e6
    for name in ("test_whole", "TestCase::test_whole"):
        assert found[name][0].timing.timed_wall_time_ns >= 2e7
    processes = {it.context.worker_reuse.process for each in found.values() for it in each}
    assert len(processes) == 2 * len(rivals)
    assert log().count("module") <= len(processes) + 1  # and once to learn a test's group
    assert 0 < log().count("session begins") == log().count("session ends") <= 5
    assert not (farm.project / ".pytest_cache").exists()


def test_a_broken_benchmark_fails_alone(farm, measure):
    farm.write("test_broken.py", BROKEN)

    found = {
        name.partition("::")[2]: it[0]
        for name, it in measure("test_broken.py", status=5, rounds=1).items()
    }

    assert {name: it.failure and it.failure.code for name, it in found.items()} == {
        "test_asserts": "implementation_failure",
        "test_raises": "implementation_failure",
        "test_crashes": "implementation_crash",
        "test_hangs": "scientific_timeout",
        "test_works": None,
    }
    assert "`timeout` marker" in found["test_hangs"].failure.message
    assert "assert 0 == 1" in found["test_asserts"].failure.message
    assert "test_broken.py:8" in found["test_raises"].failure.traceback
    assert "metewand_worker" not in found["test_raises"].failure.traceback
    assert len({it.context.worker_reuse.process for it in found.values()}) <= 3


def test_plan_lists_what_is_selected_and_bad_input_is_refused_before_measuring(farm):
    farm.write("tests/test_some.py", BROKEN)
    farm.write("tests/test_unrelated.py", "import no_such_module")
    farm.write("plain/test_plain.py", "def test_plain(): pass")
    farm.write("bad/check.py", "import no_such_module\ndef test_it(benchmark): pass")

    listed = farm.cli("plan", "-k", "timeout or works")
    assert listed.stdout.split() == [f"tests/test_some.py::test_{it}" for it in ("hangs", "works")]
    assert "Found benchmarks in" in listed.stderr
    for words, status, said in [
        (["tests", "-k", "absent"], 2, '-k "absent" selects none of the 5 benchmarks in tests'),
        (["plain"], 2, "plain has no benchmarks"),
        (["tests", "--against=main", "--repetitions=2"], 2, "could give no verdict"),
        (["bad"], 4, "ModuleNotFoundError: No module named 'no_such_module'"),
    ]:
        assert said in farm.cli("run", *words, status=status).stderr
    assert farm.json("jobs")["jobs"] == []
