"""The soak's daemons, what it has found, and the checks that apply whenever a daemon has gone."""

import contextlib
import ctypes
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Self, get_args

import psutil

from metewand_daemon import Client, DaemonUnavailable

MANIFEST, WORKLOAD = "project/metewand.yaml", "project/workload.py"  # in a rig's root
PATIENCE_SECONDS = 120
TIMEOUT_SECONDS = 1.5  # of tasks, as of attempts in the manifest. All of them take far less

Finding = Literal["lost", "doubled", "left", "wrong"]

_SET_CHILD_SUBREAPER = 36


def wait_until(condition: Callable[[], object], seconds: float = PATIENCE_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Stuck for {seconds} s.")
        time.sleep(0.01)


class Rig:
    """Runs a daemon in a directory of its own, and collects what the audit finds."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.state = root / "state"
        self.scratch = self.state / "metewand-scratch"
        self.machine_lock = root / "machine.lock"
        self.findings: dict[Finding, list[str]] = {kind: [] for kind in get_args(Finding)}
        self.client = Client(state_dir=self.state, start=False)
        self.state.mkdir(parents=True)
        (self.state / "config.toml").write_text("pools.default.size = 2")
        (root / MANIFEST).parent.mkdir()
        for copy in (root / MANIFEST, root / WORKLOAD):
            text = Path(__file__).with_name(copy.name).read_text()
            copy.write_text(text.replace('"THE RIG\'S ROOT"', repr(str(root))))
        for number in "123":
            (root / MANIFEST).with_name(f"{number}.number").write_text(number)
        # So that an orphan can't hide below init.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def __enter__(self) -> Self:
        self.start_daemon()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if error:
                print(self.end_of_log(), self.findings, file=sys.stderr)
            else:
                self._stop_and_check()
        finally:
            self.client.close()
            while children := psutil.Process().children():
                _kill(children)

    def expect(self, condition: object, kind: Finding, otherwise: str) -> None:
        if not condition:
            self.findings[kind].append(otherwise)

    def serve(self, state: Path) -> psutil.Popen:
        """Launches a daemon, and returns once it serves `state` or has exited."""
        environment = os.environ | {
            "METEWAND_STATE_DIR": str(state),
            "METEWAND_SOCKET": "",
            "METEWAND_MACHINE_LOCK": str(self.machine_lock),
        }
        command = [sys.executable, "-m", "metewand_daemon", "daemon", "serve"]
        with self._log.open("a") as log:
            daemon = psutil.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT)
        wait_until(lambda: daemon.poll() is not None or serving_pid(state) == daemon.pid)
        return daemon

    def start_daemon(self) -> None:
        self.client.close()
        self.daemon = self.serve(self.state)
        if self.daemon.poll() is not None:
            raise RuntimeError("The daemon did not start.")

    def kill_daemon(self, daemon: psutil.Popen) -> None:
        wardens = []
        with contextlib.suppress(psutil.NoSuchProcess):
            wardens = daemon.children()
            daemon.kill()
        daemon.wait()
        psutil.wait_procs(wardens, PATIENCE_SECONDS)
        self._expect_no_orphan()

    def end_of_log(self) -> str:
        return self._log.read_text()[-4000:]

    @property
    def _log(self) -> Path:
        return self.root / "log"

    def _expect_no_orphan(self) -> None:
        """Finds them by session: clients and daemons are in ours, and what daemons start is not."""
        left = [it for it in psutil.Process().children() if os.getsid(it.pid) != os.getsid(0)]
        self.expect(not left, "left", f"Processes outlived the daemon: {left}")
        _kill(left)

    def _stop_and_check(self) -> None:
        self.client.stop_daemon()
        self.expect(self.daemon.wait() == 0, "wrong", "The daemon's exit status was not 0.")
        self._expect_no_orphan()
        files = [*self.state.glob("*.sock"), *self.state.glob(self.scratch.name)]
        self.expect(not files, "left", f"Files outlived the daemon: {files}")
        with contextlib.closing(sqlite3.connect(self.state / "store.sqlite3")) as store:
            verdict = store.execute("PRAGMA integrity_check").fetchall()
        self.expect(verdict == [("ok",)], "lost", f"The store is damaged: {verdict}")
        log = self._log.read_text()
        self.expect("Traceback" not in log, "wrong", log[log.find("Traceback") :][:2000])


def serving_pid(state: Path) -> int | None:
    """The daemon that a new client reaches, if any."""
    with contextlib.suppress(DaemonUnavailable), Client(state / "daemon.sock") as client:
        return client.connect().welcome.pid
    return None


def _kill(children: list[psutil.Process]) -> None:
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
        child.wait()
