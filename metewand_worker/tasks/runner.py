"""Runs the tasks that the supervisor sends to this worker, also on top of one that waits."""

import _signal  # type: ignore[import-not-found]  # `signal` would add to every worker's start
import _thread
import os
import sys
from typing import Any

from metewand_worker.link.connection import Link
from metewand_worker.link.messages import Finished, Outcome, Resume, RunTask, Submit
from metewand_worker.link.shared_status import SharedStatus
from metewand_worker.loading import importer
from metewand_worker.process_state import ProcessState, has_children
from metewand_worker.tasks.frames import Frame, mark_as_worker


class Runner:
    """Starts each task from the `baseline` state, and gives a waiter its own state back."""

    def __init__(self, link: Link, status: SharedStatus, baseline: ProcessState, pools: list[str]):
        mark_as_worker()
        self._link = link
        self._status = status
        self._baseline = baseline
        self._states = [baseline]  # and then those of the waiters, from the outermost
        self._pools = pools
        self._recursion_limit = sys.getrecursionlimit()

    def run_from_pool(self, order: RunTask) -> Finished:
        """Runs a task on an idle worker."""
        outcome = self._run(order)
        _signal.alarm(0)  # which would go off in another job
        if sys.getrecursionlimit() < self._recursion_limit:  # a module may raise it for good
            sys.setrecursionlimit(self._recursion_limit)
        return Finished(outcome, has_children(), left_threads=_thread._count() > 0)

    def exchange(self, request: Submit) -> Resume:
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
            assert isinstance(order, Resume)
        except BaseException as error:
            # A signal handler raised, say. We no longer know whose turn it is.
            print(importer.format_traceback(error), file=sys.stderr)
            os._exit(70)
        return order

    def _run(self, order: RunTask) -> Outcome:
        def find() -> Any:
            if order.directory:
                os.chdir(order.directory)
            importer.require_current_modules()
            return importer.load(order.function)

        self._status.count_task()
        frame = Frame(self.exchange, order.depth, self._pools)
        return frame.run(find, order.arguments, order.each, order.is_shown)
