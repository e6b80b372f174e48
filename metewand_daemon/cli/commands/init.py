"""`metewand init`, and the benchmark that it writes."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import one_line, say
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.run_request import DEFAULT_MANIFEST

_MANIFEST = """\
# Which way of sorting is faster? `metewand plan` shows what this measures,
# and `metewand run` measures it.
version: 1
name: sorting

datasets:
  shuffled:
    function: benchmark.py:generate
    parameters:
      size: {type: integer, minimum: 1, default: 20000}  # or grid: [10000, 100000]

problems:
  sort:
    result: {values: {type: array, items: number}}
    metrics: {misplaced: {type: integer, minimum: 0}}
    evaluator: {function: benchmark.py:evaluate}

implementations:  # the first is the baseline
  builtin: {function: benchmark.py:builtin_sort}
  heap: {function: benchmark.py:heap_sort}

execution-policies:
  default:
    run-order: paired  # the sides take short turns, so that a busy machine favours nobody

experiments:
  - name: comparison
    problem: sort
    datasets: [shuffled]
    implementations: [builtin, heap]
    measurement-repetitions: auto  # until the answer is sure
    seed: 1
"""

_FUNCTIONS = '''\
"""The functions that metewand.yaml names. Only the two sorts are timed."""

import heapq
import random

from metewand_worker import Evaluation


def generate(context):
    rng = random.Random(context.seed)
    return [rng.random() for _ in range(context.parameters["size"])]


def builtin_sort(data, context):
    return {"values": sorted(data)}


def heap_sort(data, context):
    heapq.heapify(data)  # each call has its own copy of the data
    return {"values": [heapq.heappop(data) for _ in range(len(data))]}


def evaluate(data, result, context):
    """A wrong answer fails its attempt, however fast it came."""
    values, expected = result["values"], sorted(data)
    misplaced = abs(len(values) - len(expected))
    misplaced += sum(a != b for a, b in zip(values, expected))
    return Evaluation({"misplaced": misplaced}, "invalid" if misplaced else "reached")
'''

_FILES = {DEFAULT_MANIFEST.name: _MANIFEST, "benchmark.py": _FUNCTIONS}


def init(
    directory: Annotated[
        Path, Argument(metavar="DIR", help="Where to write it. By default, here.")
    ] = Path("."),
    output: OutputOption = OutputFormat.human,
) -> int:
    """Write a starter benchmark. Never overwrites a file."""
    paths = {directory / name: content for name, content in _FILES.items()}
    for path in paths:
        if os.path.lexists(path):
            raise UsageError(
                f"{path} exists, so nothing was written. Name another directory: "
                "`metewand init DIR`."
            )
    if directory.exists() and not directory.is_dir():
        raise UsageError(f"{directory} is a file. Name a directory.")
    directory.mkdir(parents=True, exist_ok=True)
    for path, content in paths.items():
        with path.open("x", encoding="utf-8") as file:
            file.write(content)

    names = [one_line(str(path)) for path in paths]
    output.result({"manifest": names[0], "files": names}, f"Wrote {' and '.join(names)}.")
    if output.is_human:
        change = "" if directory.samefile(".") else f"cd {shlex.quote(str(directory))} && "
        say(f"Next: {one_line(change)}metewand run")
    return 0
