"""Whole commands, from their start to their exit: a script with an executor, and `time`."""

import shutil
import statistics
import sys
from pathlib import Path

from benchmarks.speed.rig import WORKERS, command_seconds, metewand_seconds, own_daemon

_SCRIPT = """
{imports}

def square(n):
    return n * n

if __name__ == "__main__":
    with {executor} as pool:
        assert list(pool.map(square, range(4))) == [0, 1, 4, 9]
"""
_OURS = _SCRIPT.format(
    imports="from metewand_daemon import Executor", executor=f"Executor({WORKERS})"
)
_THEIRS = _SCRIPT.format(
    imports="from concurrent.futures import ProcessPoolExecutor\nimport multiprocessing",
    executor=f'ProcessPoolExecutor({WORKERS}, multiprocessing.get_context("spawn"))',
)
_REPEATS = 3


def scripts():
    def run(name):
        return command_seconds(sys.executable, f"project/{name}.py")

    with own_daemon() as client:
        Path("project").mkdir()
        Path("project/ours.py").write_text(_OURS)
        Path("project/theirs.py").write_text(_THEIRS)
        cold, warm, theirs = [], [], []
        for _ in range(_REPEATS):
            client.stop_daemon()
            cold.append(run("ours"))
            theirs.append(run("theirs"))
            warm.append(run("ours"))
    return {
        "metewand": {"script": statistics.median(warm), "cold_script": statistics.median(cold)},
        "ProcessPoolExecutor": dict.fromkeys(("script", "cold_script"), statistics.median(theirs)),
    }


def commands():
    words = "--runs", 100, "sleep 0.01", "sleep 0.010"
    with own_daemon():
        figures = {"metewand": {"time": metewand_seconds("time", *words)}}
    if shutil.which("hyperfine"):
        figures["hyperfine"] = {"time": command_seconds("hyperfine", "-N", *words)}
    return figures
