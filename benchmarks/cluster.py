"""What a cluster costs: `python -m benchmarks.cluster`. Every machine is on 127.0.0.1.

Sleeping implementations let four machines share this one's CPUs.
"""

import json
import statistics
import time
from pathlib import Path

import psutil

from benchmarks.speed.rig import own_daemon, seconds
from tests.dask_cluster import DaskCluster

MACHINES = 4
BLOCKS, SLEEP_SECONDS = 120, 1.0

_FUNCTIONS = f"""
import time

def sleep(data, context):
    time.sleep({SLEEP_SECONDS})

def nothing(data, context):
    pass

def work(data, context):
    return sum(range(1_000_000))
"""


def write_benchmark(function, blocks, implementations=("a", "b"), **policy):
    Path("functions.py").write_text(_FUNCTIONS)
    experiment = {"name": "e", "problem": "p", "datasets": ["d"]}
    manifest = {
        "version": 1,
        "name": function,
        "datasets": {"d": {"function": "metewand_worker.measuring.workloads:no_data"}},
        "problems": {"p": {}},
        "implementations": {it: {"function": f"functions.py:{function}"} for it in implementations},
        "execution-policies": {
            "default": {"run-order": "randomized", "worker-reuse": True} | policy
        },
        "experiments": [
            experiment | {"implementations": implementations, "measurement-repetitions": blocks}
        ],
    }
    Path("metewand.yaml").write_text(json.dumps(manifest))


def efficiency(client, address):
    write_benchmark("sleep", BLOCKS)
    took = seconds(lambda: client.run(cluster=address).result())
    ideal = 2 * BLOCKS * SLEEP_SECONDS / MACHINES
    print(f"{MACHINES} machines: {took:.1f} s for {ideal:.0f} s of sleep each, {ideal / took:.0%}")


def central_cost(client, cluster):
    """The CPU time of the three processes that every attempt passes through."""
    daemon = psutil.Process(client.connect().welcome.pid)
    (warden,) = daemon.children()
    scheduler = psutil.Process(cluster.scheduler.pid)

    def used():
        reaped = warden.cpu_times()
        return {
            "daemon": sum(daemon.cpu_times()[:2]),
            "coordinator": reaped.children_user + reaped.children_system,
            "scheduler": sum(scheduler.cpu_times()[:2]),
        }

    def cost(slots):
        write_benchmark("nothing", slots, ["a"])
        before = used()
        assert client.run(cluster=cluster.address).wait().state == "succeeded"
        return {name: after - before[name] for name, after in used().items()}

    few, many = cost(2000), cost(42_000)
    for name in few:
        print(f"{name}: {(many[name] - few[name]) / 40_000 * 1e6:.0f} µs of CPU for each attempt")


def effect_of_dask(client, cluster, cpus):
    """The same work on one machine, by turns through Dask and with Dask's processes stopped."""
    dask = [psutil.Process(it.pid) for it in (cluster.scheduler, cluster.machines[0].worker)]
    write_benchmark("work", 100, ["a"], cpus=cpus)
    found = {"without Dask": [], "with Dask": []}
    for _ in range(5):
        found["with Dask"] += client.run(cluster=cluster.address).result()
        for process in dask:
            process.suspend()
        found["without Dask"] += client.run().result()
        for process in dask:
            process.resume()
    for name, attempts in found.items():
        times = [each.timing.timed_wall_time_ns / 1e6 for each in attempts]
        switches = statistics.mean(each.context.noise.involuntary_switches for each in attempts)
        print(
            f"cpus: {cpus}, {name}: median {statistics.median(times):.2f} ms, 95th percentile "
            f"{statistics.quantiles(times, n=20)[-1]:.2f} ms, {switches:.2f} preemptions"
        )


def main():
    with own_daemon() as client:
        cluster = DaskCluster(Path("cluster").absolute())
        try:
            cluster.add_machine().wait_until_joined()
            for cpus in (1, len(client.connect().welcome.cpus)):
                effect_of_dask(client, cluster, cpus)
            for _ in range(MACHINES - 1):
                cluster.add_machine().wait_until_joined()
            time.sleep(1)
            efficiency(client, cluster.address)
            central_cost(client, cluster)
        finally:
            cluster.close()


if __name__ == "__main__":
    main()
