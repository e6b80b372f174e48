"""Runs a suite for pytest-benchmark or pytest-codspeed, as a plugin in the project's own pytest."""

import contextlib
import dis
import inspect
import os
import tempfile
import traceback
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import runtestprotocol
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

from metewand_worker.loading.finders import OWN_DIRECTORY
from metewand_worker.loading.importer import in_user_terms
from metewand_worker.loading.suite import Suite
from metewand_worker.measuring.failures import OrderFailed
from metewand_worker.suites.model import Benchmark, Listing, Query
from metewand_worker.suites.orders import Orders, missing
from metewand_worker.suites.pytest_fixture import BenchmarkFixture
from metewand_worker.suites.pytest_settings import NAMES, run_pytest
from metewand_worker.suites.timer import Timer


def list_benchmarks(query: Query) -> Listing | None:
    """Returns None if pytest ends before it has collected anything. It has then said why."""
    lister, keyword = _Lister(query), ["-k", query.keyword] if query.keyword else []
    with tempfile.TemporaryDirectory() as scratch:
        run_pytest([*keyword, *query.suite.paths], lister, scratch)
    return lister.listing


def serve(suite: Suite, orders: Orders) -> None:
    with tempfile.TemporaryDirectory() as scratch, open(f"{scratch}/stderr", "w+") as said:
        with contextlib.redirect_stderr(said):
            run_pytest(
                ["-k", "", f"--rootdir={suite.root}", *suite.paths], _OrderServer(orders), scratch
            )
        said.seek(0)
        raise missing("the suite", said.read())


class _Plugin:
    """Picks out the benchmarks among the tests, and runs one."""

    def __init__(self) -> None:
        self._errors: dict[str, str] = {}  # by the node that failed to collect
        self._skips: dict[str, str] = {}
        self._fixture: BenchmarkFixture

    @pytest.fixture
    def benchmark(self) -> BenchmarkFixture:
        return self._fixture

    @pytest.fixture
    def codspeed_benchmark(self) -> BenchmarkFixture:
        return self._fixture

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors[report.nodeid] = report.longreprtext
        elif report.skipped:
            self._skips[report.nodeid] = _reason_for_skip(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [
            it for it in items if _has_fixture(it) or any(map(it.get_closest_marker, NAMES))
        ]
        self._collected = len(items)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None]:
        """Times the whole of a test that has only the marker."""
        with pytest.MonkeyPatch.context() as patch:
            if _has_fixture(item):
                pass
            elif type(item) is pytest.Function and not inspect.iscoroutinefunction(item.obj):
                patch.setattr(item, "obj", partial(self._fixture, item.obj))
            else:  # only unittest, or a plugin for async tests, knows how to call it
                patch.setattr(item, "runtest", partial(self._fixture, item.runtest))
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> None:
        """Leaves the frames of our timing out of a failure's traceback."""
        for entry in call.excinfo.traceback if call.excinfo else ():
            if str(entry.path).startswith(f"{OWN_DIRECTORY}/"):
                entry.frame.f_globals["__tracebackhide__"] = True

    def _run(self, item: Any, timer: Timer | None) -> OrderFailed | None:
        """Runs a test. The fixtures of its class, module and session stay, for the next to use."""
        self._fixture = BenchmarkFixture(item, _options_of(item), timer)
        try:
            item.session._setupstate.teardown_exact(item)
        except (Exception, pytest.fail.Exception):  # which is not this test's fault
            traceback.print_exc()
        for report in runtestprotocol(item, log=False, nextitem=item.parent):
            if report.skipped:
                return OrderFailed("skipped", _reason_for_skip(report))
            if report.failed:
                crash = getattr(report.longrepr, "reprcrash", None)
                message = crash.message if crash else report.longreprtext
                story = [
                    report.longreprtext,
                    *(f"{it[0]}:\n{it[1][-4000:]}" for it in report.sections),
                ]
                texts = map(in_user_terms, (message, "\n".join(story)))
                return OrderFailed("implementation_failure", *texts)
        return None


class _Lister(_Plugin):
    def __init__(self, query: Query) -> None:
        super().__init__()
        self._query = query
        self.listing: Listing | None = None

    def pytest_configure(self, config: pytest.Config) -> None:
        for file in self._query.more_files:
            config.addinivalue_line("python_files", os.path.basename(file))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        root, items = session.config.rootpath, session.items
        found = [
            Benchmark(it.nodeid, str(it.path), self._group_of(it), _timeout_of(it))
            for it in items
            if not _is_marked_not_to_run(it)
        ]
        errors = [text for node, text in self._errors.items() if _may_hold_benchmarks(root, node)]
        skipped = len(items) - len(found) + len(self._skips)
        self.listing = Listing(
            str(root), found, self._collected - len(items), skipped, "\n".join(errors) or None
        )
        return True

    def _group_of(self, item: Any) -> str | None:
        """Returns a test's group. One that may set `benchmark.group` itself is run to find out."""
        group = _options_of(item).get("group")
        code = getattr(inspect.unwrap(getattr(item, "function", print)), "__code__", None)
        if self._query.needs_groups and _has_fixture(item) and code and _sets_group(code):
            self._run(item, None)
            group = self._fixture.group
        return None if group is None else str(group)


class _OrderServer(_Plugin):
    def __init__(self, orders: Orders) -> None:
        super().__init__()
        self._orders = orders

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {item.nodeid: item for item in session.items}
        while name := self._orders.wanted():
            if name in items:
                self._orders.measure(partial(self._measure, items[name]))
            elif reason := _for_parent_of(name, self._skips):
                self._orders.fail(OrderFailed("skipped", reason))
            else:
                self._orders.fail(missing(name, _for_parent_of(name, self._errors)))
        return True

    def _measure(self, item: pytest.Item, timer: Timer) -> None:
        failed = self._run(item, timer)
        while not failed and timer.wants_more:
            failed = self._run(item, timer)
        if failed and self._fixture.left_rounds_out:  # its assertions may count on all of them
            failed = self._run(item, None)
        if failed:
            raise failed
        timer.extra_info = self._fixture.extra_info


def _has_fixture(item: pytest.Item) -> bool:
    return any(name in NAMES for name in getattr(item, "fixturenames", ()))


def _options_of(item: pytest.Item) -> dict[str, Any]:
    marker = next(filter(None, map(item.get_closest_marker, NAMES)), None)
    return dict(marker.kwargs) if marker else {}


def _sets_group(code: Any) -> bool:
    steps = dis.get_instructions(code) if "group" in code.co_names else ()
    return any((it.opname, it.argval) == ("STORE_ATTR", "group") for it in steps)


def _timeout_of(item: pytest.Item) -> float | None:
    """Returns the limit that pytest-timeout would set."""
    config, marker = item.config, item.get_closest_marker("timeout")
    own = [*marker.args[:1], marker.kwargs.get("timeout")] if marker else []
    common = (
        config.getoption("timeout", None),
        os.getenv("PYTEST_TIMEOUT"),
        config.getini("timeout"),
    )
    return next((float(it) for it in (*own, *common) if it not in (None, "")), None)


def _is_marked_not_to_run(item: pytest.Item) -> bool:
    with contextlib.suppress(Exception, pytest.fail.Exception):  # which running it will report
        xfail = evaluate_xfail_marks(item)
        return bool(evaluate_skip_marks(item) or (xfail and not xfail.run))
    return False


def _may_hold_benchmarks(root: Path, node: str) -> bool:
    """Tells the suite's files from ordinary tests beside them, whose errors don't matter."""
    file = root / node.partition("::")[0]
    return not file.is_file() or b"bench" in (os.fsencode(node) + file.read_bytes()).lower()


def _reason_for_skip(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail: {report.wasxfail}".removesuffix(": ")
    return str(report.longrepr[2]).removeprefix("Skipped: ")


def _for_parent_of(name: str, texts: dict[str, str]) -> str:
    """Returns what is said of the directory, file or class that a test belongs to."""
    said = (text for node, text in texts.items() if name.startswith((f"{node}/", f"{node}::")))
    return next(said, texts.get("", texts.get(".", "")))
