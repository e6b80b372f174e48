"""Runs a pyperf script, with a `Runner` that hands over each benchmark and starts no process.

A benchmark is measured while the script is inside the call that declares it, since it may depend on
a loop's variable or an open file. For one that the script has passed, the script runs again.
"""

import os
import runpy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import pyperf

from metewand_worker.loading.importer import format_traceback
from metewand_worker.loading.suite import Suite
from metewand_worker.measuring.failures import OrderFailed
from metewand_worker.suites.model import Benchmark, Listing, Query
from metewand_worker.suites.orders import Orders, missing
from metewand_worker.suites.timer import Timer

_NO_COMMANDS = "bench_command is not supported: use `metewand time`"


def list_benchmarks(query: Query) -> Listing:
    [script], found = query.suite.paths, list[Benchmark]()
    _run(script, lambda task: found.append(Benchmark(task.name, script)))
    return Listing(os.path.dirname(script), found)


def serve(suite: Suite, orders: Orders) -> None:
    [script], has_measured = suite.paths, False

    def offer(task: Any) -> None:
        nonlocal has_measured
        while orders.wanted() == task.name:
            orders.measure(partial(_time, task))
            has_measured = True
        if orders.wanted() is None:
            sys.exit()

    while True:
        has_measured, why = False, ""
        try:
            _run(script, offer)
        except (Exception, SystemExit) as error:
            why = format_traceback(error)
        if (name := orders.wanted()) and not has_measured:
            orders.fail(missing(name, why))
        if orders.wanted() is None:
            return


def _time(task: Any, timer: Timer) -> None:
    if type(task).__name__ == "BenchCommandTask":
        raise OrderFailed("skipped", _NO_COMMANDS)
    timer.time(partial(task.task_func, task), task.inner_loops or 1)
    timer.weigh(partial(task.task_func, task, 1))


def _run(script: str, on_benchmark: Callable[[Any], None]) -> None:
    """Runs a script as `python SCRIPT` would. In a package, its relative imports work too."""
    names = set()

    def take(runner: object, task: Any) -> None:
        if task.name in names:
            raise ValueError(f"The script has two benchmarks named {task.name!r}.")
        names.add(task.name)
        on_benchmark(task)

    pyperf.Runner._main = take  # where each of its `bench_` methods ends
    pyperf.Runner._created.clear()
    sys.argv[:] = [script]
    home = top = os.path.dirname(script)
    while os.path.exists(f"{top}/__init__.py"):
        top = os.path.dirname(top)
    sys.path[:] = dict.fromkeys([home, *sys.path, top])
    module = os.path.relpath(script, top).removesuffix(".py").replace("/", ".")
    with open(script, "rb") as file:
        is_relative = top != home and b"from ." in file.read()
    try:
        if is_relative:
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(script, run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise
