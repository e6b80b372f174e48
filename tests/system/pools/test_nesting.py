"""The reclaiming wait, on real workers."""

import os
from pathlib import Path

import psutil
import pytest

from metewand_daemon import JobFailed
from metewand_daemon.errors import UsageError
from tests.harness import is_gone, until
from tests.system.pools.tools import holder, notes, release, start, write_manifest


def tasks_counted(farm, *pools):
    return sum(
        it.completed_tasks + it.reclaimed + it.caller_run_fallbacks + it.refused_to_nest
        for it in map(farm.gauges, pools)
    )


def test_one_worker_finishes_a_nested_job_with_twenty_others_queued(farm):
    client = start(farm, size=1)
    nested = client.submit("work.py:hold_then", "root", "count", 3)
    others = client.submit_many("work.py:echo", range(20))
    holder("root")
    assert (farm.gauges().queued_jobs, farm.gauges().queue_capacity_remaining) == (20, 1024)
    release("root")
    assert list(client.results([nested, *others])) == [8, *range(20)]
    gauges = farm.gauges()
    assert (gauges.completed_tasks, gauges.reclaimed, gauges.caller_run_fallbacks) == (21, 14, 0)
    assert "is full" not in farm.log


@pytest.mark.parametrize("queue", [1024, 1])
def test_every_worker_of_two_pools_fans_out_into_the_other_and_each_task_runs_once(farm, queue):
    client = start(farm, 2, f"queue = {queue}\n[pools.io]\nsize = 2\nqueue = {queue}")
    pools = ["default", "io"]
    roots = {f"r{n}": pools[n % 2] for n in range(4)}
    jobs = [
        client.submit("work.py:hold_then", name, "noted_tree", name, 4, pools[::step], pool=pool)
        for (name, pool), step in zip(roots.items(), [-1, 1] * 2, strict=True)
    ]
    assert len(set(map(holder, roots))) == 4
    release(*roots)
    assert list(client.results(jobs)) == [121] * 4
    assert len(notes()) == len(set(notes())) == tasks_counted(farm, *pools) == 484
    for pool in pools:
        is_full = farm.gauges(pool).caller_run_fallbacks > 0
        warnings = farm.log.count(f'"{pool}" is full'), farm.log.count(f"pools.{pool}.queue")
        assert is_full == (queue == 1) and warnings == (is_full, is_full)


def test_a_fan_out_of_depth_12_takes_no_more_processes_or_threads_than_one_of_depth_1(farm):
    client = start(farm)
    warm = [client.submit("work.py:hold_then", name, "footprint", 1) for name in "ab"]
    workers = set(map(holder, "ab"))
    release(*"ab")
    threads = max(max(job.result().values()) for job in warm)
    daemon_threads = psutil.Process(farm.pid).num_threads()
    deep = client.submit("work.py:footprint", 12).result()
    assert set(deep) <= workers == {worker.pid for worker in farm.workers()}
    assert max(deep.values()) <= threads
    assert psutil.Process(farm.pid).num_threads() <= daemon_threads
    assert tasks_counted(farm, "default") == 2 * 3 + 2**13 - 1


def test_a_task_behaves_the_same_however_it_comes_to_run(farm):
    more = """
        [pools.one]
        size = 1
        [pools.full]
        size = 1
        queue = 1
        [pools.flat]
        nesting = "refuse"
        queue = "unbounded"
    """
    client = start(farm, 2, more)
    for pool in ("default", "one", "full", "flat"):
        assert client.submit("work.py:share_a_list", 3, pool=pool).result() == ([[1]] * 3, [])
        assert client.submit("work.py:catch_at_wait", 3, pool=pool).result() == 3
    assert farm.gauges("one").reclaimed == 6
    assert farm.gauges("full").caller_run_fallbacks == 4
    flat = farm.gauges("flat")
    assert (flat.refused_to_nest, flat.size, flat.queue_capacity_remaining) == (6, 1, -1)
    assert flat.max_size == max(2, len(os.sched_getaffinity(0)))
    with pytest.raises(ValueError, match="invalid literal") as caught:
        client.submit("work.py:elsewhere", "int_of", "x").result()
    assert "in int_of" in str(caught.value.__cause__)
    assert f'{farm.project}/work.py", line' in str(caught.value.__cause__)


def test_the_rules_for_parents_and_children_on_one_worker(farm):
    client = start(farm, size=1)

    def run(name, *args):
        return client.submit(f"work.py:{name}", *args).result(timeout=60)

    assert run("forget", "note", "forgotten") == "returned"
    with pytest.raises(KeyError, match="parent"):
        run("raise_before_child_ends")
    assert notes() == ["forgotten", "child"]
    with pytest.raises(ValueError, match="invalid literal"):
        run("forget", "int_of", "x")

    assert run("chain", 100) == 100
    with pytest.raises(RecursionError, match="more than 100 deep"):
        run("chain", 101)
    assert run("headroom_below", 900) == run("headroom_below", 0) >= run("headroom") > 900
    assert run("submit_at_the_limit") == "fits"
    assert "only on the task's own thread" in run("from_a_thread")[0]
    assert run("submit_lambda") == 1
    with pytest.raises(ValueError, match=r'no pool "nope". The daemon has: default'):
        run("submit_to", "nope")
    large = os.urandom(300_000)
    assert run("reclaimed", "echo", large) == large
    until(lambda: not list(farm.state.rglob("value*")))

    for how in ("result", "events", "executor"):
        with pytest.raises(UsageError, match="fan_out"):
            run("wait_for_own_daemon", how)
    assert run("wait_for_own_daemon", "no") == ""
    until(lambda: notes().count("from inside") == 3)


def test_a_crash_a_timeout_or_a_cancellation_ends_the_whole_tree_and_nothing_else(farm):
    client = start(farm, size=3)
    bystander = client.submit("work.py:hold", "bystander")
    holder("bystander")
    with pytest.raises(JobFailed, match="SIGKILL while it ran hold_then"):
        client.submit("work.py:elsewhere", "die", "kill").result()
    assert [worker.pid for worker in farm.workers()] == [holder("bystander")]

    Path("child.pid").unlink()
    job = client.submit("work.py:elsewhere", "hold", "inner")
    child = holder("inner")
    assert job.cancel().state == "cancelled"
    assert is_gone(child) and len(farm.workers()) == 1
    with pytest.raises(JobFailed, match="cancelled"):
        job.result()

    with pytest.raises(JobFailed, match=r"timeout of 1 s. It was running .*hog"):
        client.submit("work.py:reclaimed", "hog", 60, timeout=1).result()
    release("bystander")
    assert bystander.result() == "bystander"
    assert (farm.gauges().active, farm.gauges().queue_depth) == (0, 0)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="a helper needs a second CPU")
def test_a_benchmarks_fan_out_goes_to_its_lanes_helpers_and_never_to_a_pool(farm):
    client = start(farm)
    release("helper")
    client.run(write_manifest(farm, "lane_fan_out", "{cpus: 2}")).result()
    parent, helper, leaves = notes()[0].split()
    assert parent != helper and leaves == "16"
    client.run(write_manifest(farm, "lane_fan_out")).result()
    parent, helper, leaves = notes()[1].split()
    assert parent == helper and leaves == "16"
    assert farm.gauges().size == tasks_counted(farm, "default") == 0

    job = client.run(write_manifest(farm, "lane_fan_out", "{cpus: 2}", pool="true"))
    assert job.wait().state == "failed"
    assert b"can't name a pool" in next(job.records())


@pytest.mark.parametrize("size", [1, 2])
def test_a_fan_out_many_times_wider_than_the_queue_gives_every_result_in_order(farm, size):
    client = start(farm, size)
    assert client.submit("work.py:wide", 3000).result() == list(range(3000))
    assert tasks_counted(farm, "default") == 3001
