"""The joblib backend runs nested `Parallel`s on one pool's workers."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from joblib import Parallel, delayed, parallel_config

from metewand_daemon import register_joblib
from metewand_daemon.client import tasks
from tests.system.pools.tools import start

EXAMPLE = Path(__file__).parents[3] / "examples/nested_search/nested_search.py"


def test_the_nested_search_gives_lokys_scores_on_the_pools_own_processes(farm):
    client = start(farm, size=2)
    client.connect()
    seen = set()
    ours = farm.popen(EXAMPLE, program=[sys.executable])
    while True:
        seen.update(worker.pid for worker in farm.workers())
        try:
            scores, complaints = ours.communicate(timeout=0.05)
            break
        except subprocess.TimeoutExpired:
            pass
    assert scores == farm.cli(EXAMPLE, "loky", program=[sys.executable]).stdout, complaints
    assert len(scores.split()) == 5 and 1 <= len(seen) <= 2
    gauges = farm.gauges()
    assert gauges.reclaimed and gauges.completed_tasks + gauges.reclaimed > 5 * 4


def test_nested_generators_and_errors_work_on_a_pool_of_one(farm, monkeypatch):
    monkeypatch.setattr(tasks, "added_options", ())
    client = start(farm, size=1)
    register_joblib()

    def inverses(numbers, **options):
        return sorted(Parallel(**options)(delayed(lambda n: 1 / n)(n) for n in numbers))

    def recovers():
        with pytest.raises(ZeroDivisionError):
            inverses([1, 0, 0, 2])
        return inverses([2, 1], backend="metewand", n_jobs=2)

    def in_a_plain_task():
        def pids():
            return Parallel(2)(delayed(os.getpid)() for _ in "ab")

        with ThreadPoolExecutor(1) as thread:
            return pids() + thread.submit(pids).result(), os.getpid()

    with parallel_config(backend="metewand", n_jobs=2), Parallel() as parallel:
        with pytest.raises(ZeroDivisionError):
            parallel(delayed(inverses)([n]) for n in range(9))
        kinds = "list", "generator", "generator_unordered"
        results = parallel(delayed(inverses)(range(1, 50), return_as=kind) for kind in kinds)
        assert results == [[1 / n for n in range(49, 0, -1)]] * 3
        assert parallel([delayed(recovers)()]) == [[0.5, 1]]
        assert list(Parallel(return_as="generator")(delayed(abs)(-n) for n in (1, 2))) == [1, 2]
    assert farm.gauges().reclaimed > 9
    children, parent = client.submit(in_a_plain_task).result()
    assert children == [parent] * 4
