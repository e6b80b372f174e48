"""Serves a suite's orders from inside its tool, which is in control until the worker quits."""

import gc
import os
import sys
from collections.abc import Callable
from importlib import import_module

from metewand_worker.link import messages
from metewand_worker.link.connection import Link
from metewand_worker.link.shared_status import Phase, SharedStatus
from metewand_worker.loading import importer
from metewand_worker.loading.suite import Suite
from metewand_worker.measuring.failures import OrderFailed, blamed_on
from metewand_worker.outcomes import Timing
from metewand_worker.suites.timer import Timer


class Orders:
    """Tells an adapter which benchmark is wanted next, and reports how each one went."""

    def __init__(self, link: Link, status: SharedStatus) -> None:
        self._link = link
        self._status = status
        self._report: messages.Report | None = messages.Done()  # which answers `Load`
        self._order: messages.Measure | None = None

    def wanted(self) -> str | None:
        """Returns the benchmark to measure, waiting for the order if need be. None means quit."""
        if self._report is not None:
            if isinstance(self._report, messages.Done):
                gc.freeze()  # what was loaded stays, so no later collection needs to visit it
            order, self._report = self._link.exchange(self._report), None
            self._order = order if isinstance(order, messages.Measure) else None
            self._status.begin_work(Phase.PREPARE)
        return self._order.benchmark if self._order else None

    def measure(self, run: Callable[[Timer], None]) -> None:
        """Has `run` set the wanted benchmark up, pass it to the timer, and tear it down."""
        assert self._order
        try:
            with blamed_on("implementation_failure"):
                run(timer := Timer(self._link, self._status, self._order))
                self._report = timer.report()
        except OrderFailed as failed:
            self.fail(failed)

    def fail(self, failed: OrderFailed) -> None:
        self._report = messages.Failed(failed.failure, Timing())


def serve_suite(suite: Suite, link: Link, status: SharedStatus) -> None:
    """Loads a suite from its checkout, and measures its benchmarks until it is told to quit."""
    orders, top = Orders(link, status), importer.checkout_directory()
    paths = tuple(top + path for path in suite.paths)
    suite = Suite(suite.kind, top + suite.directory, top + suite.root, paths)
    try:
        with blamed_on("setup_failure"):
            os.makedirs(suite.directory, exist_ok=True)
            os.chdir(suite.directory)
            os.environ["PWD"] = suite.directory
            sys.path.append(suite.directory)
            import_module(suite.adapter).serve(suite, orders)
    except OrderFailed as failed:
        while orders.wanted():
            orders.fail(failed)


def missing(name: str, why: str = "") -> OrderFailed:
    """Makes the failure of a benchmark that the suite doesn't have on this code."""
    why = importer.in_user_terms(why).strip()
    cause = why.rpartition("\n")[2].removeprefix("E ").strip() or "the suite doesn't have it here."
    return OrderFailed("setup_failure", f"Can't load {name}: {cause}", why or None)
