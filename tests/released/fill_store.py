"""Fills a store with jobs of every kind in every state, and prints their ids by name.

The release runs this, so it uses the release's modules, whatever has become of them since.
"""

import json
import sys
import time
from pathlib import Path

from metewand_daemon import Client
from metewand_daemon.client import runs
from metewand_daemon.planning import builtin

signals = Path(sys.argv[1])
VALUE = {"text": "é", "tuple": (1, 2.5), 3: None}
LARGE = bytes(range(256)) * 12_000
farm = Client()
jobs = {}


def in_place(manifest, **options):
    return farm.run(runs.bundle_in_place(manifest, farm.connect()), **options)


def time_run(**options):
    commands = {"true": ["true"], "echo timed": ["echo", "timed"]}
    manifest = builtin.commands_manifest(commands, ["true"], 2, 0, {"HOME": str(Path.home())})
    return in_place(manifest, **options)


def gate_run():
    path = Path("metewand.yaml")
    return farm.run(runs.bundle_file(path, ["gate"], farm.connect, against="HEAD", threshold=99.0))


def one_of_each(state):
    return {
        f"{state} task": farm.submit("work.py:echo", VALUE, label="small", submission_key=state),
        f"{state} large task": farm.submit("work.py:echo", LARGE, priority=1),
        f"{state} fan-out": farm.submit("work.py:fibonacci", 6),
        f"{state} exec": farm.exec(["sh", "-c", "echo out; echo err >&2"], timeout="1 h"),
        f"{state} check": farm.check("metewand.yaml"),
        f"{state} run": farm.run(experiments=["pair"]),
        f"{state} gate": gate_run(),
        f"{state} time": time_run(),
        f"{state} calibration": in_place(builtin.calibration_manifest(1)),
    }


def wait_for(name):
    while not (signals / name).exists():
        time.sleep(0.005)


jobs |= one_of_each("succeeded")
jobs["failed task"] = farm.submit("work.py:fail", retries=2)
jobs["failed exec"] = farm.exec(["sh", "-c", "echo why; exit 3"])
jobs["failed run"] = farm.run(experiments=["failing"])
for job in jobs.values():
    job.wait()

jobs["interrupted run"] = farm.run(experiments=["held"])
wait_for("run")
jobs["cancelled task"] = farm.submit("work.py:echo", 1)
jobs["cancelled task"].cancel()
jobs["interrupted time"] = time_run(attached=True)
jobs["interrupted time"].interrupt()
jobs["interrupted run"].interrupt()

jobs["interrupted task"] = farm.submit("work.py:hold", "task")
jobs["queued retry"] = farm.submit("work.py:hold", "retry", retries=1)
wait_for("task")
wait_for("retry")
farm.pause()
jobs |= one_of_each("queued")
farm.stop_daemon()
print(json.dumps({name: job.id for name, job in jobs.items()}))
