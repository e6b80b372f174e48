"""Jobs that stop at a known point, so that a test can strike exactly there."""

import contextlib
import os
import signal
import socket
import sqlite3

import psutil

from tests.harness import has_stopped, until

MANIFEST = """
    version: 1
    name: night
    datasets:
      noise: {function: bench.py:generate}
    problems:
      sum:
        result: {first: integer}
        metrics: {first: integer}
        evaluator: {function: bench.py:evaluate}
    implementations:
      a: {function: bench.py:solve}
      b: {function: bench.py:solve}
    execution-policies:
      default: {run-order: randomized, worker-reuse: true, max-concurrency: LANES}
    experiments:
      - {name: all, problem: sum, datasets: [noise], implementations: [a, b],
         measurement-repetitions: 3, seed: 5}
"""

CODE = """
    import os, subprocess, time
    from pathlib import Path

    ROOT = Path(PLACE)

    def note(name):
        with open(ROOT / name, "ab") as file:
            file.write(b".")
            file.flush()
            return file.tell()

    def stall():
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        with open(ROOT / "stalled", "a") as file:
            print(os.getpid(), child.pid, file=file)
        while (ROOT / "hold").exists():
            time.sleep(0.01)

    def generate(context):
        note("generated")
        return [context.seed32]

    def solve(data, context):
        calls = note("calls")
        if (ROOT / "hold").exists() and calls > int((ROOT / "hold").read_text()):
            stall()
        return {"first": data[0]}

    def evaluate(data, result, context):
        return result

    def task():
        calls = note("calls")
        stall()
        return calls

    def echo(value):
        return value

    def blob(size):
        return os.urandom(size)
"""


class Work:
    """A benchmark of six slots, and some tasks, in the farm's project."""

    def __init__(self, farm, lanes=1):
        self.farm = farm
        self.root = farm.root
        farm.write("metewand.yaml", MANIFEST.replace("LANES", str(lanes)))
        farm.write("bench.py", CODE.replace("PLACE", repr(str(farm.root))))

    def hold(self, after=0):
        """Every call after so many stalls, with a descendant in a session of its own."""
        (self.root / "hold").write_text(str(after))

    def release(self):
        (self.root / "hold").unlink()

    def count(self, name):
        path = self.root / name
        return path.stat().st_size if path.exists() else 0

    def stalled(self, calls=1):
        """Waits until so many calls have stalled in all, and returns their processes."""
        path = self.root / "stalled"
        until(lambda: path.exists() and path.read_text().count("\n") >= calls)
        return list(map(int, path.read_text().split()))


def kill_daemon(farm):
    """Returns once the daemon has died, and has seen to it that its processes have too."""
    daemon = psutil.Process(farm.pid)
    family = [daemon, *daemon.children(recursive=True)]
    os.kill(daemon.pid, signal.SIGKILL)
    until(lambda: all(has_stopped(member.pid) for member in family))


def is_sound(database):
    with contextlib.closing(sqlite3.connect(database)) as store:
        return store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def words(text):
    """Undoes the terminal's wrapping."""
    return " ".join(text.split())
