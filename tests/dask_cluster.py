"""A real Dask scheduler and bench machines, each a worker with its own daemon, on 127.0.0.1."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.harness import Farm, until

_DASK = [sys.executable, "-m", "dask"]
_ONLY_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Machine(Farm):
    def join(self, address):
        with (self.root / "dask.log").open("a") as log:
            options = ["--nthreads", 1, "--no-nanny", "--local-directory", self.root]
            self.worker = self.popen(
                "worker", address, *_ONLY_LOOPBACK, *options, program=_DASK, stdout=log, stderr=log
            )
        return self

    def wait_until_joined(self):
        until(lambda: "Registered to" in (self.root / "dask.log").read_text())

    def jobs(self, *states):
        return self.client(start=False).jobs(1000, states) if self.pid else []


class DaskCluster:
    def __init__(self, root: Path, options=(), env=None):
        root.mkdir()
        self.machines = []
        self._root = root
        announcement = root / "scheduler.json"
        words = ["scheduler", *_ONLY_LOOPBACK, "--port", "0", "--scheduler-file", announcement]
        with (root / "scheduler.log").open("w") as log:
            self.scheduler = subprocess.Popen(
                [*_DASK, *words, *options], stdout=log, stderr=log, env=os.environ | (env or {})
            )
        until(lambda: announcement.exists() and announcement.read_text().rstrip().endswith("}"))
        self.address = json.loads(announcement.read_text())["address"]

    def add_machine(self, **variables):
        machine = Machine(self._root / f"machine{len(self.machines)}")
        machine.variables |= variables
        self.machines.append(machine)
        return machine.join(self.address)

    def close(self):
        for machine in self.machines:
            machine.worker.kill()
            machine.worker.wait()
        for machine in self.machines:
            machine.close()
        self.scheduler.kill()
        self.scheduler.wait()
