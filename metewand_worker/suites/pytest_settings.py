"""Starts pytest with the project's settings, but for those that would defeat a measurement.

pytest-benchmark and pytest-codspeed are not loaded. What a project says to them is accepted,
whether they are installed or not.
"""

import re
import sys
from collections.abc import Generator, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

import pytest

from metewand_worker.suites.pytest_fixture import BenchmarkFixture

NAMES = "benchmark", "codspeed_benchmark"  # of fixtures and of markers

_FLAGS = "disable enable only skip disable-gc autosave save-data verbose quiet"
_WITH_VALUES = (
    "min-time max-time min-rounds precision confidence timer calibration-precision warmup "
    "warmup-iterations save json compare compare-fail cprofile cprofile-loops cprofile-top "
    "cprofile-dump sort group-by columns name time-unit histogram storage netrc"
)
_OF_CODSPEED = "mode warmup-time max-time max-rounds"

# By the names of options, whichever plugins there are.
_FORCED = {
    **dict.fromkeys(("benchmark_enable", "benchmark_only", "codspeed", "no_cov"), True),
    **dict.fromkeys(("benchmark_disable", "benchmark_skip", "randomly_reorganize"), False),
    **dict.fromkeys(("usepdb", "trace", "looponfail", "collectonly", "doctestmodules"), False),
    **dict.fromkeys(("numprocesses", "maxfail", "reruns", "randomly_seed"), 0),
    **dict.fromkeys(("xmlpath", "htmlpath", "report_log"), None),
    "continue_on_collection_errors": True,
    "color": "no",
    "tbstyle": "short",
    "showlocals": False,
}


def run_pytest(arguments: Sequence[str], plugin: object, scratch: str) -> None:
    """Runs pytest with its cache and temporary files in `scratch`, which no other process has."""
    _supply_modules()
    # A plugin is not loaded if another already has its name.
    placeholders = ModuleType("benchmark"), ModuleType("codspeed")
    settings = f"cache_dir={scratch}/cache", "faulthandler_timeout=0", "required_plugins="
    ours = [f"--basetemp={scratch}/tmp", "-qq", *(f"--override-ini={it}" for it in settings)]
    pytest.main([*ours, *arguments], plugins=[*placeholders, _Settings(), plugin])


def _supply_modules() -> None:
    """Lets tests import the fixture's class, for their annotations, from an absent plugin."""
    for package in ("pytest_benchmark", "pytest_codspeed"):
        if not find_spec(package):
            module = module_from_spec(ModuleSpec(package, None))
            vars(module).update(BenchmarkFixture=BenchmarkFixture, fixture=module, plugin=module)
            for name in (package, f"{package}.fixture", f"{package}.plugin"):
                sys.modules[name] = module


class _Settings:
    def pytest_addoption(self, parser: pytest.Parser) -> None:
        for flag in (*(f"benchmark-{it}" for it in _FLAGS.split()), "codspeed"):
            parser.addoption(f"--{flag}", action="store_true")
        for tool, names in ("benchmark", _WITH_VALUES), ("codspeed", _OF_CODSPEED):
            for name in names.split():
                parser.addoption(f"--{tool}-{name}", nargs="?")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, parser: Any
    ) -> Generator[None]:
        early_config.known_args_namespace.no_cov = True  # pytest-cov would start in this hook
        if not early_config.pluginmanager.has_plugin("xdist"):
            parser.getgroup("xdist")._addoption("-n", "--numprocesses", "--dist")
        if not early_config.pluginmanager.has_plugin("timeout"):
            parser.addini("timeout", "The seconds that a benchmark may take.")
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None]:
        vars(config.option).update(_FORCED)
        if re.search(r"\bnot\s+\w*benchmark", config.option.markexpr):
            config.option.markexpr = ""  # which kept them out of the project's ordinary tests
        yield

    def pytest_configure(self, config: pytest.Config) -> None:
        for marker in (*NAMES, "timeout"):
            config.addinivalue_line("markers", marker)

    def pytest_plugin_registered(self, plugin: object, manager: Any) -> None:
        for hook in manager.get_hookcallers(plugin) or ():
            if hook.name.startswith("pytest_benchmark_"):
                for implementation in hook.get_hookimpls():
                    implementation.optionalhook = True

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        """Leaves the limit to the daemon, which doesn't count the wait for another's turn."""
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self) -> tuple[str, str, str]:
        return "", "", ""
