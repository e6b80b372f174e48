"""What the soak's workers run."""

import fcntl
import os
import subprocess
import time
from pathlib import Path

from metewand_worker import fan_out

ROOT = Path("THE RIG'S ROOT")  # filled in when the rig copies this file


def numbers(context):
    return [1, 2, 3]


def add_up(data, context):
    """Adds up the data or whatever files there are, so a deleted one gives a wrong total."""
    with open(ROOT / "measuring", "a") as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            _note("overlaps", os.getpid())
        time.sleep(0.02)
    in_files = [int(path.read_text()) for path in Path(context.dataset_dir).glob("*")]
    return {"total": sum(data or in_files)}


def evaluate(data, result, context):
    return {"error": abs(result["total"] - 6)}


def square(number):
    return number * number


def leaves(depth):
    time.sleep(0.005)
    return sum(fan_out(leaves, [depth - 1] * 2)) if depth else 1


def quick(name):
    """Notes its start, and takes next to no time."""
    _note("starts", name)
    return name


def untidy(name):
    """Notes its start, and leaves a process in a session of its own."""
    _note("starts", name)
    subprocess.Popen(["sleep", "3600"], start_new_session=True)
    time.sleep(0.1)
    return name


def _note(file_name, line):
    with open(ROOT / file_name, "a") as file:
        file.write(f"{line}\n")
