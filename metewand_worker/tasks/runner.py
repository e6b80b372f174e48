"""Runs the tasks that the supervisor sends to this worker, also on top of one that waits."""

import _signal  # type: ignore[import-not-found]  # `signal` would add to every worker's start
import _thread
import functools
import os
import sys
from typing import Any

from metewand_worker.clocks import Clock
from metewand_worker.link.connection import Link
from metewand_worker.link.messages import Continue, Enqueue, Finished, Outcome, RunTask, Threw
from metewand_worker.link.shared_status import SharedStatus
from metewand_worker.loading import importer, initialized
from metewand_worker.loading.sources import PICKLED, FunctionRef
from metewand_worker.process_state import ProcessState, has_children
from metewand_worker.tasks.frames import Frame, mark_as_worker

_STREAMS: tuple[Any, ...] = sys.__stdout__, sys.__stderr__


class Runner:
    """Starts each task from the `baseline` state, and gives a waiter its own state back."""

    def __init__(self, link: Link, status: SharedStatus, baseline: ProcessState, pools: list[str]):
        mark_as_worker()
        self._link = link
        self._status = status
        self._baseline = baseline
        self._states = [baseline]  # and then those of the waiters, from the outermost
        self._pools = pools
        self.directory: str | None = None  # of the last task
        self._recursion_limit = sys.getrecursionlimit()
        self.keeps_processes = False  # since its executor's initializer has started some

    def initialize(self, order: RunTask) -> Threw | None:
        """Calls an executor's initializer, and returns what it raised."""
        assert order.initializer
        function, arguments = order.initializer

        def call(*positional: Any) -> None:
            found = _load(function, order.directory)
            initialized.call(*(positional if function.module == PICKLED else (found, *positional)))

        self._status.count_task()  # so that a crash in it is not tried again for ever
        _buffer_lines()
        outcome = Frame(self.exchange, order.depth, self._pools).run(lambda: call, arguments)
        return Threw(outcome.raised, in_initializer=True) if isinstance(outcome, Threw) else None

    def run_from_pool(self, order: RunTask) -> Finished:
        """Runs a task on an idle worker, and then its followers for as long as that may go on."""
        started, calls, log = Clock.wall_ns(), 1, self._status.result_log
        log.begin()
        outcome = self._run(order)
        left_processes = self._tidy_up()
        for arguments in order.followers:
            if left_processes or type(outcome) is not bytes or not log.add(outcome):
                break
            self._baseline.restore()
            order.arguments = arguments
            outcome, calls = self._call(order), calls + 1
            left_processes = self._tidy_up()
        # Kept processes are suspended for a measurement, as threads are.
        left_threads = self.keeps_processes or _thread._count() > 0
        seconds = (Clock.wall_ns() - started) / 1e9
        return Finished(outcome, left_processes, left_threads, calls, seconds)

    def keep_variable(self, name: bytes, value: bytes | None) -> None:
        """Makes a change to the environment last, in every state that a task may go back to."""
        for state in self._states:
            state.set_variable(name, value)

    def exchange(self, request: Enqueue) -> Continue:
        """Sends a task's request, and runs whatever tasks come before the answer."""
        try:
            order = self._link.exchange(request)
            if isinstance(order, RunTask):
                self._states.append(ProcessState(outer=self._states[-1]))
                while isinstance(order, RunTask):
                    self._baseline.restore()
                    order = self._link.exchange(Finished(self._run(order), False))
                waiter = self._states.pop()
                waiter.restore()
                waiter.close()
            assert isinstance(order, Continue)
        except BaseException as error:
            # A signal handler raised, say. We no longer know whose turn it is.
            print(importer.format_traceback(error), file=sys.stderr)
            os._exit(70)
        return order

    def _run(self, order: RunTask) -> Outcome:
        if not order.initializer:  # which has counted it
            self._status.count_task()
        self.directory = order.directory
        return self._call(order)

    def _call(self, order: RunTask) -> Outcome:
        if order.splits_output:
            _buffer_lines()
        else:
            os.dup2(1, 2)
        frame = Frame(self.exchange, order.depth, self._pools)
        find = functools.partial(_load, order.function, order.directory)
        outcome = frame.run(find, order.arguments, order.each, order.is_shown)
        _flush()
        return outcome

    def _tidy_up(self) -> bool:
        """Undoes what a task must not pass on, and tells whether it has left processes."""
        _signal.alarm(0)  # which would go off in another job
        if sys.getrecursionlimit() < self._recursion_limit:  # a module may raise it for good
            sys.setrecursionlimit(self._recursion_limit)
        return not self.keeps_processes and has_children()


def _load(function: FunctionRef, directory: str | None) -> Any:
    if directory:
        os.chdir(directory)
    importer.require_current_modules()
    return importer.load(function)


def _buffer_lines() -> None:
    """Makes `print` write a line at once, or those of different workers would be torn."""
    for stream in _STREAMS:
        try:
            if stream.write_through:
                stream.reconfigure(line_buffering=True, write_through=False)
        except ValueError:  # a task closed or detached it
            pass


def _flush() -> None:
    for stream in _STREAMS:
        try:  # noqa: SIM105
            stream.flush()
        except (OSError, ValueError):  # the task closed it
            pass
