import collections
import json
import os
import signal
import socket
import sys

import psutil
import pytest

from metewand_daemon.errors import SetupError
from tests.dask_cluster import DaskCluster
from tests.harness import has_stopped, until
from tests.repositories import commit_all

FUNCTIONS = """
    import os, time
    from pathlib import Path

    def generate(context):
        with open(os.environ["BUILDS"], "a") as builds:
            builds.write("built\\n")
        (context.dataset_dir / "big").write_bytes(bytes(5_000_000))
        return context.parameters["n"], str(context.dataset_dir / "big")

    def solve(data, context):
        print(os.environ.get("WORD", "measuring"))
        here = Path(os.environ["METEWAND_STATE_DIR"])
        (here / "measuring").write_text(str(os.getpid()))
        while (here / "hold").exists():
            time.sleep(0.01)
        time.sleep(0.02)
        n, big = data
        sizes = [os.path.getsize(path) for path in (big, context.dataset_dir / "given.txt")]
        return {"seed": context.seed, "bytes": n + sum(sizes)}

    def evaluate(data, result, context):
        return result
"""


def write_benchmark(farm, order="randomized", python=None, repetitions=5):
    farm.write("functions.py", FUNCTIONS)
    farm.write("given.txt", "1234567")
    farm.write(
        "metewand.yaml",
        f"""
        version: 1
        name: spread
        environments:
          default:
            environment-variables: {{BUILDS: {farm.root}/builds}}
            python: {python or ""}
        datasets:
          d:
            function: functions.py:generate
            files: [given.txt]
            parameters: {{n: {{type: integer, grid: [1, 2]}}}}
        problems:
          p: {{evaluator: {{function: functions.py:evaluate}}}}
        implementations:
          a: {{function: functions.py:solve}}
          b: {{function: functions.py:solve}}
        execution-policies:
          default: {{run-order: {order}, worker-reuse: true}}
        experiments:
          - name: e
            problem: p
            datasets: [d]
            implementations: [a, b]
            measurement-repetitions: {repetitions}
        """,
    )


@pytest.fixture
def cluster(tmp_path):
    cluster = DaskCluster(tmp_path / "cluster")
    yield cluster
    cluster.close()


def essentials(attempts):
    return [(each.slot, each.seed, each.metrics) for each in attempts]


def machines_by_block(attempts):
    blocks = collections.defaultdict(set)
    for attempt in attempts:
        blocks[attempt.context.scheduling.block].add(attempt.context.host.daemon)
    return blocks


def held_in_a_measurement(machine):
    """The pid of the implementation that this machine is in the middle of."""
    mark = machine.state / "measuring"
    return int(until(lambda: mark.exists() and mark.read_text()))


def test_a_cluster_run_is_the_local_run_with_whole_blocks_on_each_machine(farm, cluster):
    machines = [cluster.add_machine(), cluster.add_machine()]
    write_benchmark(farm)
    client = farm.client()
    local = client.run().result()
    (farm.root / "builds").unlink()
    for machine in machines:
        machine.wait_until_joined()

    words = "run", "--cluster", cluster.address, "--env", "WORD=given", "--output", "jsonl"
    lines = farm.cli(*words).stdout.splitlines()

    *events, result = (json.loads(line)["data"] for line in lines)
    job = client.job(result["job"])
    attempts = list(job.attempts())
    assert essentials(attempts) == essentials(local)
    assert {each.metrics["bytes"] for each in attempts} == {5_000_008, 5_000_009}
    assert all(each.metrics["seed"] == each.seed for each in attempts)
    assert (farm.root / "builds").read_text() == "built\n" * 2
    blocks = machines_by_block(attempts)
    assert {len(daemons) for daemons in blocks.values()} == {1}
    assert set.union(*blocks.values()) == {it.client().connect().welcome.daemon for it in machines}
    for kind in ("attempt_started", "attempt_finished"):
        slots = [event["slot"] for event in events if event["event"] == kind]
        assert sorted(slots) == sorted(each.slot for each in local)
    assert [each.data for each in job.output()] == [b"given\n"] * 20
    assert len(result["comparisons"]) == 2
    table = farm.cli("compare").stdout
    assert all(f"/{daemon[:6]}" in table for daemon in set.union(*blocks.values()))
    farm.cli("report", "--destination", "report.html")


def test_a_lost_machines_blocks_run_again_whole_on_one_that_joins_midway(farm, cluster):
    doomed = cluster.add_machine()
    (doomed.state / "hold").touch()
    write_benchmark(farm)
    client = farm.client()
    local = client.run().result()

    job = client.run(cluster=cluster.address)
    held_in_a_measurement(doomed)
    # The coordinating job doesn't hold its own machine.
    assert client.exec(["true"]).result() == 0
    assert [each.job for each in client.overview().running] == [job.id]
    survivor = cluster.add_machine()
    until(lambda: job.info().progress.finished)
    daemon = doomed.pid
    doomed.worker.kill()
    os.kill(daemon, signal.SIGKILL)

    attempts = job.result()
    assert essentials(attempts) == essentials(local)
    assert {each.context.host.daemon for each in attempts} == {
        survivor.client().connect().welcome.daemon
    }
    assert [each.retry_index for each in attempts] == [1, 1] + [0] * 18


def test_a_gate_until_sure_ships_whole_rounds_and_outlives_its_daemon(farm, cluster):
    cluster.add_machine()
    write_benchmark(farm, order="paired", repetitions="auto")
    manifest = farm.project / "metewand.yaml"
    manifest.write_text(manifest.read_text().replace("grid: [1, 2]", "default: 1"))
    commit_all(farm.project)
    farm.write("functions.py", FUNCTIONS.replace("sleep(0.02)", "sleep(0.05)"))
    client = farm.client()
    request = {"against": "HEAD", "fail_if_slower": "5%", "implementations": ["a"]}
    job = client.run(cluster=cluster.address, **request)
    until(lambda: job.info().progress.finished)
    kept = list(job.attempts())

    daemon = farm.pid
    os.kill(daemon, signal.SIGKILL)
    until(lambda: has_stopped(daemon))
    job = farm.client().job(job.id)

    attempts = job.result()
    assert attempts[: len(kept)] == kept
    assert [each.measurement_index for each in attempts] == [n // 2 for n in range(len(attempts))]
    assert {each.implementation for each in attempts} == {"a", "a@HEAD"}
    assert job.info().progress.total == len(attempts)
    ends = [each.position for each in job.events() if each.event == "attempt_finished"]
    assert ends == list(range(len(attempts)))
    assert job.verdicts().gate.outcome == "fail"


def test_a_run_outlives_a_moment_without_any_machine(farm, cluster):
    machine = cluster.add_machine()
    (machine.state / "hold").touch()
    write_benchmark(farm)
    job = farm.client().run(cluster=cluster.address)
    held_in_a_measurement(machine)

    machine.worker.kill()
    (machine.state / "hold").unlink()
    machine.join(cluster.address)

    assert [each.retry_index for each in job.result(60)] == [1, 1] + [0] * 18


def test_interrupting_stops_the_machines_and_resuming_measures_only_what_is_missing(farm, cluster):
    stuck, working = cluster.add_machine(), cluster.add_machine()
    (stuck.state / "hold").touch()
    write_benchmark(farm)
    stuck.wait_until_joined()
    working.wait_until_joined()
    job = farm.client().run(cluster=cluster.address)
    implementation = held_in_a_measurement(stuck)
    until(lambda: job.info().progress.finished == 18)
    kept = {each.slot: each for each in job.attempts()}
    if len(os.sched_getaffinity(0)) > 1:
        assert len(psutil.Process(stuck.worker.pid).cpu_affinity()) == 1
        assert len(psutil.Process(implementation).cpu_affinity()) > 1

    assert job.interrupt().state == "interrupted"
    until(lambda: has_stopped(implementation))
    (stuck.state / "hold").unlink()
    job.resume()

    attempts = job.result()
    assert len({each.slot for each in attempts}) == len(attempts) == 20
    assert [each for each in attempts if each.slot in kept] == list(kept.values())


def test_a_machine_whose_daemon_is_down_costs_the_run_nothing(farm, cluster):
    cluster.add_machine(METEWAND_SOCKET=str(farm.root / "nobody.sock"))
    write_benchmark(farm)
    job = farm.client().run(cluster=cluster.address)
    until(lambda: b"No daemon is running" in b"".join(each.data for each in job.output()))
    cluster.add_machine()

    assert [each.retry_index for each in job.result()] == [0] * 20


def test_a_machine_whose_queue_stands_still_gives_its_unit_to_an_idle_one(farm, cluster):
    busy = cluster.add_machine()
    busy.cli("pause")
    write_benchmark(farm)
    job = farm.client().run(cluster=cluster.address)
    until(lambda: busy.jobs("queued"))
    cluster.add_machine()

    assert [each.retry_index for each in job.result(60)] == [0] * 20


def test_losing_the_scheduler_stops_the_machines_and_says_how_to_go_on(farm, cluster):
    machine = cluster.add_machine()
    (machine.state / "hold").touch()
    write_benchmark(farm)
    job = farm.client().run(cluster=cluster.address)
    implementation = held_in_a_measurement(machine)

    cluster.scheduler.kill()

    info = job.wait()
    assert info.state == "interrupted" and "went away. Once it is back" in info.failure.message
    until(lambda: has_stopped(implementation))


def test_a_run_that_no_machine_can_set_up_says_why_and_where(farm, cluster):
    python = farm.write(
        "python", f'#!/bin/sh\n[ "$METEWAND_STATE_DIR" = {farm.state} ] || exit 9\n'
    )
    python.write_text(python.read_text() + f'exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    write_benchmark(farm, python=python)
    cluster.add_machine()

    with pytest.raises(SetupError, match=r"tcp://127\.0\.0\.1.*exited with status 9"):
        farm.client().run(cluster=cluster.address).result()


def test_sequential_order_is_refused_with_the_reason_before_anything_starts(farm):
    write_benchmark(farm, order="sequential")
    refusal = farm.cli("run", "--cluster", "tcp://127.0.0.1:1", status=2)
    assert "compare machines, not implementations" in " ".join(refusal.stderr.split())
    assert farm.pid is None


def test_a_scheduler_that_is_not_there_leaves_the_run_resumable(farm):
    write_benchmark(farm)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        quick = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "0.5s"}
        refusal = farm.cli("run", "--cluster", address, status=4, env=quick)
    assert "Can't reach a Dask scheduler" in refusal.stderr
    assert farm.json("status")["state"] == "interrupted"
