"""A real daemon in a temporary directory, and the means to use it as a user would."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time

import psutil

from metewand_daemon import Client, DaemonUnavailable

METEWAND = [sys.executable, "-P", "-m", "metewand_daemon"]


def until(condition, seconds=60):
    """Waits for `condition()` to be true, and returns what it gave."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.005)
    return found


def is_gone(pid):
    """Not even a zombie is left."""
    return not psutil.pid_exists(pid)


def has_stopped(pid):
    """For an orphan, whose reaping is up to the machine's init."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Farm:
    """`project` is the user's directory. The daemon starts on demand unless `serve` is called."""

    def __init__(self, root):
        self.root = root
        self.project = root / "project"
        self.state = root / "state"
        self.project.mkdir(parents=True)
        self.state.mkdir(mode=0o700)
        self.variables = {
            "METEWAND_STATE_DIR": str(self.state),
            "METEWAND_MACHINE_LOCK": str(root / "machine.lock"),
            "XDG_CONFIG_HOME": str(root / "config"),
        }
        self._processes = []
        self._clients = []

    @property
    def environment(self):
        return os.environ | self.variables

    def write(self, name, text):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def configure(self, text):
        (self.state / "config.toml").write_text(textwrap.dedent(text))

    def client(self, **options):
        self._clients.append(Client(state_dir=self.state, **options))
        return self._clients[-1]

    def popen(self, *words, env=None, program=METEWAND, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        options.setdefault("cwd", self.project)
        process = subprocess.Popen(
            [*program, *map(str, words)], env=self.environment | (env or {}), **options
        )
        self._processes.append(process)
        return process

    def cli(self, *words, status=0, **options):
        """Runs `metewand`, and checks its exit status unless that is None."""
        process = self.popen(*words, **options)
        out, err = process.communicate()
        assert status is None or process.returncode == status, f"{process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(words, process.returncode, out, err)

    def json(self, *words, **options):
        """The `data` of a command's result."""
        at = 2 if words[0] == "daemon" else 1
        done = self.cli(*words[:at], "--output", "json", *words[at:], **options)
        return json.loads(done.stdout)["data"]

    def serve(self, *words, **options):
        """Starts `daemon serve`, and returns its process once it answers."""
        with (self.state / "daemon.log").open("a") as log:
            daemon = self.popen("daemon", "serve", *words, stdout=log, stderr=log, **options)

        def answers():
            assert daemon.poll() is None, self.log
            return self.pid == daemon.pid

        until(answers)
        return daemon

    @property
    def pid(self):
        """The daemon's, or None."""
        with Client(state_dir=self.state, start=False) as client:
            try:
                return client.connect(for_work=False).welcome.pid
            except DaemonUnavailable:
                return None

    @property
    def log(self):
        path = self.state / "daemon.log"
        return path.read_text() if path.exists() else ""

    def workers(self):
        """Every process below the daemon but its warden."""
        (warden,) = psutil.Process(self.pid).children()
        return warden.children(recursive=True)

    def gauges(self, pool="default"):
        with Client(state_dir=self.state, start=False) as client:
            return next(each for each in client.overview().pools if each.name == pool)

    def close(self):
        for client in self._clients:
            client.close()
        with contextlib.suppress(DaemonUnavailable):
            self.client(start=False).stop_daemon(any_user=True)
        for process in self._processes:
            with process:
                process.kill()
        assert "Traceback" not in self.log, self.log
