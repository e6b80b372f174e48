"""CPython's own tests of executors pass on ours, where the interpreter comes with them."""

import multiprocessing
import sys
import unittest

import pytest

from metewand_daemon import Executor
from tests.harness import Farm

contract = pytest.importorskip("test.test_concurrent_futures.executor")
as_completed = pytest.importorskip("test.test_concurrent_futures.test_as_completed")
shutdown = pytest.importorskip("test.test_concurrent_futures.test_shutdown")
wait = pytest.importorskip("test.test_concurrent_futures.test_wait")


@pytest.fixture(scope="module")
def shared_farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("cpython"))
    yield farm
    farm.close()


@pytest.fixture(scope="module")
def manager():
    with multiprocessing.get_context("spawn").Manager() as manager:
        yield manager


class OnTheDaemon(unittest.TestCase):
    executor_type = Executor
    worker_count = 5

    @pytest.fixture(autouse=True)
    def surroundings(self, shared_farm, manager, monkeypatch):
        for name, value in shared_farm.variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(shared_farm.project)
        monkeypatch.setattr(shutdown, "assert_python_ok", run_with_our_executor(shared_farm))
        self.create_event = manager.Event
        with Executor(self.worker_count) as self.executor:
            yield


def run_with_our_executor(farm):
    """Runs their scripts with the one import changed."""

    def run(option, script):
        script = script.replace("from concurrent.futures import", "from metewand_daemon import")
        done = farm.cli(option, script, program=[sys.executable], text=False)
        return done.returncode, done.stdout, done.stderr

    return run


class TestExecutor(contract.ExecutorTest, OnTheDaemon):
    pass


class TestWait(wait.WaitTests, OnTheDaemon):
    pass


class TestAsCompleted(as_completed.AsCompletedTests, OnTheDaemon):
    pass


class TestShutdown(shutdown.ExecutorShutdownTest, OnTheDaemon):
    pass
