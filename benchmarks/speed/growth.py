"""How costs grow with size: `python -m benchmarks.speed.growth`."""

import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.speed import work
from benchmarks.speed.rig import metewand_seconds, own_daemon, seconds
from benchmarks.speed.slot_trials import write_benchmark

_CLIENT = """
import sys
from metewand_daemon import Client

with Client() as farm:
    farm.connect()
    print("connected", flush=True)
    sys.stdin.read()
    assert [farm.submit("math:sqrt", n * n).result() for n in range(10)] == list(range(10))
"""
_SUITE = """
import pytest

@pytest.mark.parametrize("n", range({count}))
def test_sum(benchmark, n):
    benchmark(sum, range(50))
"""


def runs(slots):
    with own_daemon():
        write_benchmark(slots)
        figures = {"run": metewand_seconds("run")}
        for format in ("jsonl", "csv"):
            figures[f"export as {format}"] = metewand_seconds("export", "--format", format)
        # A plan lists candidates, so only a grid makes it work for each slot.
        write_benchmark(1)
        grid = f'{{"type": "integer", "grid": {list(range(100))}}}'
        other = f'{{"type": "integer", "grid": {list(range(slots // 100))}}}'
        manifest = Path("metewand.yaml")
        wider = f':nothing", "parameters": {{"a": {grid}, "b": {other}}}'
        manifest.write_text(manifest.read_text().replace(':nothing"', wider))
        return figures | {"plan": metewand_seconds("plan", "--output", "json")}


def jobs(count):
    with own_daemon() as client:
        client.submit(work.nothing).result()
        with_none = _status()
        client.pause()
        queued = []
        figures = {
            "queue jobs": seconds(
                lambda: queued.extend(client.submit_many(work.nothing, range(count)))
            )
        }
        client.unpause()
        figures["run queued jobs"] = seconds(lambda: list(client.results(queued)))
        print(f"status: {with_none:.3f} s with one finished job, {_status():.3f} s with {count:,}")
        client.submit(work.many_children, 2).result()
        figures["a tenth as many children"] = statistics.median(
            seconds(lambda: client.submit(work.many_children, count // 10).result())
            for _ in range(5)
        )
        return figures


def suite(count):
    with own_daemon() as client:
        Path("test_sums.py").write_text(_SUITE.format(count=count))
        took = metewand_seconds("run", "test_sums.py", "--repetitions", 2)
        processes = {it.context.worker_reuse.process for it in client.latest_job().attempts()}
        print(f"Two rounds of {count} benchmarks: {took:.2f} s, in {len(processes)} processes")


def clients(count):
    with own_daemon():
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        crowd = [subprocess.Popen([sys.executable, "-c", _CLIENT], **options) for _ in range(count)]
        for client in crowd:
            client.stdout.readline()
        for client in crowd:
            client.stdin.close()
        served = sum(client.wait() == 0 for client in crowd)
        print(f"{served} of {count} clients, all connected at once, got all ten of their results")


def _status():
    return statistics.median(metewand_seconds("status") for _ in range(15))


def main():
    small, large = (runs(size) | jobs(size) for size in (10_000, 100_000))
    print(f"{'':26}{'10,000':>10}{'100,000':>10}{'growth':>8}")
    for name in small:
        growth = large[name] / small[name]
        print(f"{name:26}{small[name]:>8.2f} s{large[name]:>8.2f} s{growth:>7.1f}×")
    suite(20)
    suite(200)
    clients(100)


if __name__ == "__main__":
    main()
