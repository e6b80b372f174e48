"""Stopping the processes of a side that waits, so that they take no CPU from the one that runs.

The signals are sent from here and not by the warden, whose SIGSTOP could arrive in a later turn.
"""

import contextlib
import os
import signal
from collections.abc import Iterable

from metewand_daemon.supervisor.processes.workers import Worker
from metewand_worker import descendants


def suspend(workers: Iterable[Worker]) -> set[int]:
    """Stops the workers and all their descendants, and gives the pids for `resume`."""
    own = {it.process.pid for it in workers if it.process.pid and it.process.status is None}
    _signal(own, signal.SIGSTOP)  # first, so that they start no more
    below = descendants.below(own) if own else set()
    _signal(below, signal.SIGSTOP)
    return own | below


def resume(pids: set[int]) -> None:
    _signal(pids, signal.SIGCONT)


def _signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
