"""What the soak's workers run."""

import subprocess
import time

from metewand_worker import fan_out


def numbers(context):
    return [context.seed32 % 1000, 1, 2]


def add_up(data, context):
    time.sleep(0.02)
    return {"total": sum(data)}


def evaluate(data, result, context):
    return {"error": abs(result["total"] - sum(data))}


def square(number):
    return number * number


def leaves(depth):
    time.sleep(0.005)
    return sum(fan_out(leaves, [depth - 1] * 2)) if depth else 1


def mark(path):
    """Leaves a trace of each start, and a process that has left its session."""
    with open(path, "a") as file:
        file.write(".")
    subprocess.Popen(["sleep", "3600"], start_new_session=True)
    time.sleep(0.1)
    return path


def tick(order):
    """Adds a name to a file, and takes next to no time."""
    path, name = order.rsplit(maxsplit=1)
    with open(path, "a") as file:
        file.write(f"{name}\n")
    return order
