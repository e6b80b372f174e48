"""Quick calls go to a worker in batches, and behave as if they went one by one."""

import os
from concurrent import futures
from concurrent.futures.process import BrokenProcessPool

import psutil
import pytest

from tests.harness import until
from tests.system.pools.tools import holder, notes, release, start

STEP = "steps.py:step"
STEPS = """
    import os, subprocess
    import work

    def step(name, action=None, *arguments):
        with open(os.environ["NOTES"], "a") as notes:
            notes.write(f"{name}\\n")
        return eval(action)(*arguments) if action else name
"""


@pytest.fixture
def warm(farm):
    """Makes an executor, and the means to queue steps amid twenty quick ones on each side."""

    def make(size, settings=""):
        client = start(farm, size)
        farm.configure(f"{settings}\n[pools.default]\nsize = {size}")
        farm.write("steps.py", STEPS)
        pool = client.executor(env={"NOTES": str(farm.project / "notes")})

        def amid_quick_ones(*steps):
            list(pool.map(STEP, range(300)))
            os.remove("notes")
            client.pause()
            rows = [*[()] * 20, *steps, *[()] * 20]
            calls = [pool.submit(STEP, number, *row) for number, row in enumerate(rows)]
            client.unpause()
            return calls[:20], calls[20:-20], calls[-20:]

        return pool, amid_quick_ones

    return make


def results(calls):
    return [call.result() for call in calls]


def each_ran_once(count):
    return sorted(map(int, notes())) == list(range(count))


def test_quick_calls_share_orders_and_are_all_counted(farm):
    client = start(farm, size=1)
    with client.executor() as pool:
        worker = psutil.Process(pool.submit(os.getpid).result())
        reads = worker.io_counters().read_count
        client.pause()
        numbers = pool.map(abs, range(3000))
        assert client.overview().queued_count == farm.gauges().queued_jobs == 3000
        client.unpause()
        assert list(numbers) == list(range(3000))
        assert worker.io_counters().read_count - reads < 1000
    assert farm.gauges().completed_tasks == 3001


def test_a_crash_or_an_exception_fails_one_call_and_nothing_runs_twice(warm):
    _, amid_quick_ones = warm(1)
    before, (crash, _, error, _, large, _, tree), after = amid_quick_ones(
        ("os._exit", 1), (), ("int", "x"), (), ("bytes", 50_000), (), ("work.count", 3)
    )
    assert results(before + after) == [*range(20), *range(27, 47)]
    assert isinstance(crash.exception(), BrokenProcessPool)
    assert type(error.exception()) is ValueError
    assert (len(large.result()), tree.result()) == (50_000, 8)
    assert notes() == [str(number) for number in range(47)]


def test_a_slow_call_holds_up_no_result_and_those_behind_it_can_be_cancelled(warm):
    pool, amid_quick_ones = warm(1)
    before, (slow,), after = amid_quick_ones(("work.hold", "slow"))
    holder("slow")
    assert slow.running() and not slow.cancel() and not after[0].running()
    assert all(call.cancel() for call in after[::2])
    assert results(before) == list(range(20))
    release("slow")
    pool.shutdown()
    assert notes() == [str(number) for number in (*range(21), *range(22, 41, 2))]


def test_slow_calls_behind_quick_ones_spread_over_the_workers(warm):
    _, amid_quick_ones = warm(3)
    before, slow, after = amid_quick_ones(*(("work.hold", name) for name in "abc"))
    assert len(set(map(holder, "abc"))) == 3
    assert results(before) == list(range(20))
    release(*"abc")
    futures.wait(slow + after)
    assert each_ran_once(43)


def test_a_call_inherits_nothing_and_its_output_comes_before_its_result(warm, farm, capsys):
    _, amid_quick_ones = warm(1)
    _, (said, *rest, held), after = amid_quick_ones(
        ("work.say", "hello"),
        ("os.chdir", "/"),
        ("os.getcwd",),
        ("os.environ.setdefault", "LEFT", "1"),
        ("os.getenv", "LEFT"),
        ("lambda: subprocess.Popen(['sleep', '600']).pid",),
        ("work.hold", "held"),
    )
    assert said.result() == capsys.readouterr().out == "hello"
    *seen, child = results(rest)
    assert seen == [None, str(farm.project), "1", None] and not psutil.pid_exists(child)
    release("held")
    futures.wait([held, *after])
    assert each_ran_once(47)


def test_a_time_limit_fails_only_the_call_that_passes_it(warm):
    _, amid_quick_ones = warm(1, 'max_job_time = "2 s"')
    before, (endless,), after = amid_quick_ones(("work.hold", "endless"))
    assert "max_job_time" in str(endless.exception())
    assert results(before + after) == [*range(20), *range(21, 41)] and each_ran_once(41)


def test_calls_that_come_back_from_a_batch_stay_ahead_of_a_later_command(warm, farm):
    _, amid_quick_ones = warm(2)
    amid_quick_ones(("work.hold", "a"), ("work.hold", "b"))
    holder("a"), holder("b")
    command = farm.client().exec(["sh", "-c", "echo command >> notes"])
    until(lambda: len(notes()) + farm.gauges().queued_jobs == 42)  # a worker may have run ahead
    release(*"ab")
    command.result()
    assert notes().index("command") == 42
