"""A daemon that is suspended, short of processes or has a bug blames no job and strands none."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.harness import until
from tests.system.pools.tools import holder, release, start, write_manifest
from tests.system.runs.bench import Bench, experiment


def patched(source):
    """The `metewand` program, after some code has had its way with it."""
    return [sys.executable, "-c", f"{source}\nfrom metewand_daemon.cli import main; main()"]


def outlast(seconds, farm, name):
    """Suspends the daemon, lets the held work end, and wakes it once the limit has long passed."""
    worker, daemon = psutil.Process(holder(name)), farm.pid
    os.kill(daemon, signal.SIGSTOP)
    try:
        release(name)
        farm.cli(seconds * 1.5, program=["sleep"])
        assert worker.is_running()
    finally:
        os.kill(daemon, signal.SIGCONT)


def test_work_that_ended_in_time_does_not_time_out_because_the_daemon_was_suspended(farm):
    client = start(farm)
    task = client.submit("work.py:hold_then", "task", "count", 3, timeout=2)
    outlast(2, farm, "task")
    assert task.wait().failure is None

    with open("work.py", "a") as file:
        file.write("\ndef held(data, c):\n    os.chdir(c.parameters['project']); hold('run')\n")
    write_manifest(farm, "held", "{timeout: 2s}")
    with open("metewand.yaml", "a") as file:
        file.write("worker-timeouts: {execute: 2s}\n")
    run = client.run()
    outlast(2, farm, "run")
    assert run.wait().failure is None


REFUSES_PROCESSES = """
import errno, os
from metewand_daemon.supervisor.processes import spawner, warden
send = spawner.Spawner.send

def send_unless_too_many(self, order, descriptors=()):
    if "command" in order and len(self._running) > int(open("allowed").read()):
        list(map(os.close, descriptors))
        refusal = warden.refusal(order["name"], OSError(errno.EAGAIN, "No more processes"))
        self.loop.call_soon(self._handle, refusal)
    else:
        send(self, order, descriptors)

spawner.Spawner.send = send_unless_too_many
"""


def test_jobs_wait_while_the_system_refuses_every_process_and_then_go_on(farm):
    client = start(farm, 4)
    Path("allowed").write_text("0")
    farm.serve(program=patched(REFUSES_PROCESSES))
    job = client.submit("work.py:count", 3)
    until(lambda: "refuses more processes" in job.info().waiting_for)
    Path("allowed.new").write_text("1")
    Path("allowed.new").rename("allowed")
    job.result()
    assert client.exec(["true"]).result() == 0  # for which the one idle worker makes way


@pytest.mark.parametrize("part", ["worker_group.WorkerGroup", "batch_driver.BatchDriver"])
def test_a_job_whose_clean_up_raises_fails_and_lets_go_of_the_machine(farm, part):
    client = start(farm)
    bug = f"""
from metewand_daemon.supervisor.runs import batch_driver, worker_group
def close(self): raise OSError(5, "Input/output error")
{part}.close = close
"""
    farm.serve(program=patched(bug))
    write_manifest(farm, "echo")
    run, following = client.run(), client.exec(["true"])
    assert "Input/output error" in run.wait().failure.message
    assert following.result() == 0


def test_a_full_disk_in_one_of_several_lanes_is_no_internal_error(farm):
    full = """
from metewand_daemon.supervisor.runs.lane import LaneProcesses
async def measure(*_): raise OSError(28, "No space left on device")
LaneProcesses.measure = measure
"""
    farm.serve(program=patched(full))
    bench = Bench(farm)
    bench.code()
    run = bench.start(experiment("idle", repetitions=2, policy={"max_concurrency": 2}))
    assert run.wait().failure.code == "storage_failure"
