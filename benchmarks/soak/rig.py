"""A daemon of the soak's own, and the checks that apply whenever it has gone."""

import contextlib
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import psutil

from metewand_daemon import Client, DaemonUnavailable
from metewand_daemon.supervisor.processes.warden import become_subreaper, kill_leftovers

MANIFEST = Path(__file__).with_name("metewand.yaml")
WORKLOAD = Path(__file__).with_name("workload.py")
PATIENCE_SECONDS = 120


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Stuck for {PATIENCE_SECONDS} s.")
        time.sleep(0.01)


class Rig:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.state = root / "state"
        self.faults: list[str] = []
        self.client = Client(state_dir=self.state, start=False)
        self.state.mkdir(parents=True)
        (self.state / "config.toml").write_text("pools.default.size = 2")
        become_subreaper()  # so that an orphan can't hide below init

    def __enter__(self) -> Self:
        self.start_daemon()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if not error:
                self._stop_and_check()
        finally:
            self.client.close()
            kill_leftovers(spared=())

    def expect(self, condition: object, fault: str) -> None:
        if not condition:
            self.faults.append(fault)

    def start_daemon(self) -> None:
        environment = os.environ | {
            "METEWAND_STATE_DIR": str(self.state),
            "METEWAND_SOCKET": "",
            "METEWAND_MACHINE_LOCK": str(self.root / "machine.lock"),
        }
        command = [sys.executable, "-m", "metewand_daemon", "daemon", "serve"]
        with (self.root / "log").open("a") as log:
            self.daemon = psutil.Popen(
                command, env=environment, stdout=log, stderr=subprocess.STDOUT
            )
        self.client.close()
        wait_until(self._answers)

    def kill_daemon(self) -> None:
        (warden,) = self.daemon.children()
        self.daemon.kill()
        self.daemon.wait()
        warden.wait(PATIENCE_SECONDS)
        self._expect_no_orphan()

    def _answers(self) -> bool:
        if self.daemon.poll() is not None:
            raise RuntimeError(f"The daemon did not start:\n{(self.root / 'log').read_text()}")
        with contextlib.suppress(DaemonUnavailable):
            return bool(self.client.connect())
        return False

    def _expect_no_orphan(self) -> None:
        """Clients and their children are in our session, and all that a daemon starts is not."""
        left = [it for it in psutil.Process().children() if os.getsid(it.pid) != os.getsid(0)]
        self.expect(not left, f"Processes outlived the daemon: {left}")

    def _stop_and_check(self) -> None:
        self.client.stop_daemon()
        self.expect(self.daemon.wait() == 0, "The daemon's exit status was not 0.")
        self._expect_no_orphan()
        with contextlib.closing(sqlite3.connect(self.state / "store.sqlite3")) as store:
            verdict = store.execute("PRAGMA integrity_check").fetchall()
        self.expect(verdict == [("ok",)], f"The store is damaged: {verdict}")
        log = (self.root / "log").read_text()
        self.expect("Traceback" not in log, log[log.find("Traceback") :][:2000])
