"""What the stored jobs run. The test puts its own directory in place of SIGNALS."""

import time
from pathlib import Path

from metewand_worker import fan_out

signals = Path("SIGNALS")


def echo(value):
    print("echoing")
    return value


def fibonacci(n):
    return n if n < 2 else sum(fan_out(fibonacci, [n - 1, n - 2]))


def fail():
    print("a try")
    raise KeyError("missing")


def hold(name):
    """Says that it has begun, and returns only after the upgrade."""
    (signals / name).touch()
    while not (signals / "upgraded").exists():
        time.sleep(0.005)
    return name


def generate(context):
    return list(range(context.parameters["count"], 0, -1))


def sort(data, context):
    print("sorting")
    return sorted(data)


def broken(data, context):
    raise ValueError("broken")


def held(data, context):
    hold("run")
    return sorted(data)


def evaluate(data, result, context):
    assert result == sorted(data)
    return {"length": len(result)}
