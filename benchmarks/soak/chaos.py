"""Faults at seeded moments, while clients keep the daemon busy."""

import contextlib
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

from benchmarks.soak import audit
from benchmarks.soak.rig import MANIFEST, TIMEOUT_SECONDS, Rig, serving_pid, wait_until
from metewand_daemon import Client, Job

_CLIENTS = 3
_LONGEST_PAUSE_SECONDS = 0.25
_MENDING_SECONDS = 5
_EXIT_ALREADY_RUNNING = 4

# Each round has these in a new order. The slow ones come once.
_ROUND = (
    *("kill_worker", "kill_client", "kill_daemon", "delete_scratch") * 2,
    *("delete_locks", "delete_machine_lock", "delete_sockets", "suspend_daemon"),
)


def run(rig: Rig, count: int, seed: int) -> dict[str, Any]:
    order = [attempt.slot for attempt in rig.client.run(rig.root / MANIFEST).result()]
    chance, inflicted = random.Random(seed), Counter[str]()
    with contextlib.closing(Faults(rig, chance)) as faults:
        while inflicted.total() < count:
            for name in chance.sample(_ROUND, len(_ROUND))[: count - inflicted.total()]:
                time.sleep(chance.uniform(0, _LONGEST_PAUSE_SECONDS))
                getattr(faults, name)()
                faults.restart_if_gone(name)
                inflicted[name] += 1
    return {"faults": audit.with_total(inflicted)} | audit.run(rig, order, inflicted)


class Faults:
    """Each kind of fault, and the clients and the neighbouring daemon that live through them."""

    def __init__(self, rig: Rig, chance: random.Random) -> None:
        self._rig = rig
        self._chance = chance
        self._neighbour_daemon = rig.serve(rig.root / "neighbour")
        self._neighbour = Client(state_dir=rig.root / "neighbour", start=False)
        self._neighbours_jobs: list[Job] = []
        self._clients = [self._start_client() for _ in range(_CLIENTS)]
        wait_until(lambda: len(rig.client.jobs()) > _CLIENTS)

    def close(self) -> None:
        while self._clients:
            self._end_client()
        for job in self._neighbours_jobs:
            is_alone = audit.wait_for(job).state == "succeeded"
            self._rig.expect(is_alone, "doubled", "A neighbour's command met a measurement.")
        self._neighbour.stop_daemon()
        self._neighbour_daemon.wait()

    def restart_if_gone(self, fault: str) -> None:
        if (status := self._rig.daemon.poll()) is not None:
            finding = f"The daemon exited with {status} at {fault}:\n{self._rig.end_of_log()}"
            self._rig.expect(False, "wrong", finding)
            self.kill_daemon()

    def kill_daemon(self) -> None:
        self._rig.kill_daemon(self._rig.daemon)
        self._rig.start_daemon()

    def kill_worker(self) -> None:
        pick = self._chance.randrange(1000)

        def hit() -> bool:
            with contextlib.suppress(psutil.NoSuchProcess):
                wardens = self._rig.daemon.children()
                if workers := [worker for warden in wardens for worker in warden.children()]:
                    workers[pick % len(workers)].kill()
                    return True
            return self._rig.daemon.poll() is not None

        wait_until(hit)

    def kill_client(self) -> None:
        self._end_client()
        self._clients.append(self._start_client())
        self._rig.client.unpause()  # it may have paused the queue

    def suspend_daemon(self) -> None:
        """Stops the daemon for longer than any timeout, while its workers go on."""
        self._rig.daemon.suspend()
        time.sleep(TIMEOUT_SECONDS + 0.1)
        self._rig.daemon.resume()

    def delete_locks(self) -> None:
        """Deletes the lock files, and perhaps the sockets, and then starts a second daemon."""
        rig = self._rig
        for pattern in ["*.lock", "started-tasks", "*.sock"][: self._chance.randint(1, 3)]:
            _delete(*rig.state.glob(pattern))
        rival = rig.serve(rig.state)
        is_refused = rival.poll() == _EXIT_ALREADY_RUNNING
        rig.expect(is_refused, "doubled", "A second daemon opened the store.")
        if not is_refused:
            time.sleep(_MENDING_SECONDS)  # so that the audit sees what comes of it
            rig.kill_daemon(rival)
            self.kill_daemon()

    def delete_machine_lock(self) -> None:
        """Deletes it, and has another daemon run a command that fails if it meets a measurement."""
        rig = self._rig
        _delete(*rig.root.glob(f"{rig.machine_lock.name}*"))
        command = ["flock", "--nonblock", str(rig.root / "measuring"), "sleep", "0.1"]
        self._neighbours_jobs.append(self._neighbour.exec(command))

    def delete_sockets(self) -> None:
        _delete(self._rig.state / "daemon.sock", self._rig.scratch / "workers.sock")
        try:
            wait_until(lambda: serving_pid(self._rig.state), _MENDING_SECONDS)
        except TimeoutError:
            self._rig.expect(False, "lost", "No client can reach the daemon.")
            self.kill_daemon()

    def delete_scratch(self) -> None:
        """Deletes the scratch directory, or one file or directory in it."""
        kind, pick = self._chance.choice(["", "*", "**/*", "**/*.py"]), self._chance.random()
        found = []
        with contextlib.suppress(FileNotFoundError):
            found = sorted(self._rig.scratch.glob(kind)) if kind else []
        found = [path for path in found if "home" not in path.parts[-2:]]  # a job's own business
        _delete(found[int(pick * len(found))] if found else self._rig.scratch)

    def _start_client(self) -> subprocess.Popen[bytes]:
        arguments = [str(self._rig.root), str(self._chance.randrange(2**32))]
        command = [sys.executable, "-m", "benchmarks.soak.submitter", *arguments]
        return subprocess.Popen(command, cwd=Path(__file__).parents[2])

    def _end_client(self) -> None:
        client = self._clients.pop(0)
        client.kill()
        self._rig.expect(client.wait() == -9, "wrong", "A client ended by itself.")


def _delete(*paths: Path) -> None:
    """Deletes what it can of each, read-only or not, while the daemon goes on making files."""
    for path in paths:
        with contextlib.suppress(OSError):
            for directory in (path.parent, *path.glob("**/")):
                directory.chmod(0o700)
        shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):
            path.unlink()
