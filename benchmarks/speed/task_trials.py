"""Tasks on two workers. Each trial gives its figures by name."""

import concurrent.futures
import contextlib
import multiprocessing
import statistics
import time
from pathlib import Path

import psutil

from benchmarks.speed import work
from benchmarks.speed.rig import WORKERS, own_daemon, seconds

TASKS = 10_000
OBJECTS = 2000
IDLE_SECONDS = 2


def metewand():
    with own_daemon() as client, client.executor() as pool:
        daemon = psutil.Process(client.connect().welcome.pid)
        figures = _through(pool.submit, lambda: [daemon, *daemon.children(recursive=True)])
        figures |= _mapped(pool) | _pickled(pool)
        figures["durable"] = TASKS / seconds(
            lambda: list(client.results(client.submit_many(work.nothing, range(TASKS))))
        )
        figures["fan_out"] = _median_seconds(lambda: client.submit(work.count_leaves, 8).result())
        steps = int(200_000 * work.LEAF_SECONDS / _median_seconds(lambda: work.spin(200_000)))
        serial = seconds(lambda: [work.spin(steps) for _ in range(256)])
        figures["nested_work"] = seconds(lambda: client.submit(work.spin_tree, 8, steps).result())
        return {"metewand": figures, "ideal": {"nested_work": serial / WORKERS}}


def process_pool_executor():
    with concurrent.futures.ProcessPoolExecutor(WORKERS) as pool:
        return {"ProcessPoolExecutor": _through(pool.submit, _this_family) | _mapped(pool)}


def multiprocessing_pool():
    class Future:
        def __init__(self, function, *arguments):
            self.result = pool.apply_async(function, arguments).get

    with multiprocessing.Pool(WORKERS) as pool:
        return {"Pool": _through(Future, _this_family)}


def loky():
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(WORKERS) as pool:
        return {"loky": _through(pool.submit, _this_family) | _pickled(pool)}


def dask():
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    )
    with cluster, Client(cluster) as client:

        def submit(function, *arguments):
            return client.submit(function, *arguments, pure=False)

        figures = _through(submit, _this_family, round_trips=100, tasks=1000, with_array=False)
        figures["durable"] = figures["throughput"]
        figures["fan_out"] = seconds(lambda: submit(work.count_leaves_on_dask, 8).result())
        return {"Dask": figures}


def _through(submit, family, round_trips=3000, tasks=TASKS, with_array=True):
    def all_at_once(count):
        for future in [submit(work.nothing) for _ in range(count)]:
            future.result()

    for future in [submit(time.sleep, 0.2) for _ in range(WORKERS)]:
        future.result()
    all_at_once(200)
    figures = _idle(family())
    trips = seconds(lambda: [submit(work.nothing).result() for _ in range(round_trips)])
    figures["round_trip"] = trips / round_trips
    figures["throughput"] = tasks / seconds(all_at_once, tasks)
    if with_array:
        import numpy

        array = numpy.random.default_rng(0).random(100_000_000 // 8)
        submit(work.echo, array[:1]).result()
        figures["array"] = _median_seconds(lambda: submit(work.echo, array).result())
    return figures


def _mapped(pool):
    return {"map": TASKS / seconds(lambda: list(pool.map(work.echo, range(TASKS))))}


def _pickled(pool):
    def there_and_back(orders):
        futures = [pool.submit(work.echo, order) for order in orders]
        assert [future.result() for future in futures] == orders

    orders = [work.Order(n, f"customer {n}", [1.5] * 10) for n in range(OBJECTS)]
    there_and_back(orders[:20])
    return {"pickled": OBJECTS / seconds(there_and_back, orders)}


def _median_seconds(action):
    return statistics.median(seconds(action) for _ in range(3))


def _this_family():
    """The peers' coordinators live in the user's process, so that counts as theirs."""
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def _idle(processes):
    time.sleep(1.5)  # for what the last task set in motion
    before = _switches(processes)
    time.sleep(IDLE_SECONDS)
    return {
        "wake_ups": (_switches(processes) - before) / IDLE_SECONDS,
        "memory": sum(process.memory_info().rss for process in processes),
    }


def _switches(processes):
    """Of every thread but this one."""
    total = 0
    for process in processes:
        for thread in Path(f"/proc/{process.pid}/task").iterdir():
            if int(thread.name) != psutil.Process().pid:
                with contextlib.suppress(OSError):
                    lines = (thread / "status").read_text().splitlines()
                    total += sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)
    return total
