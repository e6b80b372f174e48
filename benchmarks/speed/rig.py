"""What the trials share: a daemon of their own, and a stopwatch."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKERS = 2
BIN = Path(sys.executable).parent


def seconds(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def command_seconds(*words):
    """Output goes to files, as a pipe would have this process compete for a CPU."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        status = subprocess.run(list(map(str, words)), stdout=output, stderr=output).returncode
        took = time.perf_counter() - started
        if status:
            output.seek(0)
            sys.exit(f"{words} exited with {status}:\n{output.read().decode()}")
    return took


def metewand_seconds(*words):
    return command_seconds(BIN / "metewand", *words)


@contextlib.contextmanager
def scratch():
    """A working directory on the home directory's disk, since /tmp may not have to sync."""
    cache = Path.home() / ".cache"
    cache.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as path, contextlib.chdir(path):
        yield Path(path)


@contextlib.contextmanager
def own_daemon():
    """Yields a client. The CLI finds the same daemon."""
    from metewand_daemon import Client

    with scratch() as directory:
        state = directory / "state"
        state.mkdir()
        (state / "config.toml").write_text(f"[pools.default]\nsize = {WORKERS}\n")
        os.environ.pop("METEWAND_SOCKET", None)
        os.environ["METEWAND_STATE_DIR"] = str(state)
        with Client() as client:
            client.connect()
            try:
                yield client
            finally:
                client.stop_daemon()
