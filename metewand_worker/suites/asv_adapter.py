"""Runs an asv suite through asv-runner, which finds the benchmarks, sets them up and calls them."""

import contextlib
import hashlib
import itertools
import math
import os
import pickle
import shutil
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from asv_runner import discovery
from asv_runner.benchmarks.mark import SkipNotImplemented

from metewand_worker.loading.suite import Suite
from metewand_worker.measuring.failures import OrderFailed, blamed_on
from metewand_worker.suites.model import Benchmark, Listing, Query
from metewand_worker.suites.orders import Orders, missing
from metewand_worker.suites.timer import Timer


def list_benchmarks(query: Query) -> Listing:
    root, found, skipped = query.suite.root, {}, 0
    discovery.update_sys_path(root)
    for path in query.suite.paths:
        for benchmark in discovery.disc_benchmarks(_module_at(path, root)):
            file = benchmark._attr_sources[-1].__file__
            for name, values in zip(
                _names(benchmark), itertools.product(*benchmark._params), strict=True
            ):
                if values in benchmark._skip_tuples:
                    skipped += 1
                else:
                    found[name] = Benchmark(name, file, timeout=benchmark.timeout)
    return Listing(root, [*found.values()], skipped=skipped)


def serve(suite: Suite, orders: Orders) -> None:
    discovery.update_sys_path(suite.root)
    for path in suite.paths:
        with contextlib.suppress(Exception):  # its own benchmarks will say what is wrong
            import_module(_module_at(path, suite.root))
    while name := orders.wanted():
        orders.measure(partial(_run, suite, name))


def _module_at(path: str, root: str) -> str:
    relative = os.path.relpath(path, os.path.dirname(root))
    return relative.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _names(benchmark: Any) -> Iterator[str]:
    """Names each choice of a benchmark's parameters."""
    for values in itertools.product(*benchmark.params):
        yield f"{benchmark.name}({', '.join(values)})" if values else benchmark.name


def _run(suite: Suite, name: str, timer: Timer) -> None:
    with blamed_on("setup_failure"):
        benchmark = discovery.get_benchmark_from_name(suite.root, name.partition("(")[0])
    if name not in (names := [*_names(benchmark)]):
        raise missing(name)
    benchmark.set_param_idx(names.index(name))
    os.chdir(suite.directory)
    try:
        if benchmark.setup_cache_key is not None:
            with timer.status.paused():
                benchmark.set_cache(_enter_cache(benchmark, suite.root))
        if benchmark.do_setup():
            raise OrderFailed("skipped", "its setup raised NotImplementedError")
        try:
            _measure(benchmark, timer)
        finally:
            benchmark.do_teardown()
    except SkipNotImplemented as skip:
        raise OrderFailed("skipped", str(skip) or "it raised SkipNotImplemented") from None


def _measure(benchmark: Any, timer: Timer) -> None:
    def take_turns(sampler: Any, *_: object, number: int, **__: object) -> tuple[list[float], int]:
        """Takes the place of asv's own repeats. Each sample begins with the set-up."""
        if number:
            timer.time(lambda count: sum(sampler.timeit(number) for _ in range(count)), number)
        else:
            timer.time(sampler.timeit)
        if timer.wants_weighing and hasattr(benchmark, "timer"):
            benchmark.redo_setup()
            timer.weigh(partial(benchmark.func, *benchmark._build_params()))
        return [], 1

    if hasattr(benchmark, "benchmark_timing"):
        benchmark.benchmark_timing, timer.pauses_gc = take_turns, True
        if benchmark._setups and hasattr(benchmark, "timer"):  # which a `timeraw_` lacks
            benchmark.redo_setup = timer.chore()(benchmark.redo_setup)
        benchmark.do_run()
        return
    value = benchmark.do_run()
    if benchmark.type == "peakmemory":  # asv's figure would cover the benchmarks before this one
        value = timer.usage.peak_rss_bytes()
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise OrderFailed("invalid_result", f"It returned {value!r}, which is no number.") from None
    if not math.isfinite(number):
        raise OrderFailed("skipped", f"it returned {number}")
    timer.record(number, benchmark.unit)


def _enter_cache(benchmark: Any, root: str) -> Any:
    """Goes to the directory of a `setup_cache`, and returns its result. Later rounds reuse both."""
    key = hashlib.sha256(benchmark.setup_cache_key.encode()).hexdigest()
    directory = Path(root, ".setup_cache", key)
    result = directory / "cache.pickle"
    if not result.exists():
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        os.chdir(directory)
        (unfinished := directory / "cache.part").write_bytes(
            pickle.dumps(benchmark.do_setup_cache())
        )
        unfinished.rename(result)
    os.chdir(directory)
    return pickle.loads(result.read_bytes())
