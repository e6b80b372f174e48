"""Noticing that a call returned while a thread was still doing its work.

A thread works if it computes, sleeps or waits for a disk. It is idle if it waits for a lock or a
socket, as a pool's does. Only Python's threads count, since those of BLAS and OpenMP spin idly.
"""

import os
import threading
from contextlib import suppress
from time import sleep

from metewand_worker import process_stat
from metewand_worker.clocks import Clock
from metewand_worker.measuring.resource_usage import contents_of

# A pool's thread needs a moment to get back to its queue.
_LEEWAY_NS, _LEEWAY_SHARE = 2_000_000, 0.05
_POLL_NS = 500_000


def other_threads() -> set[int]:
    """Returns the kernel's ids of all Python's threads but this one."""
    if threading.active_count() == 1:
        return set()
    return {it.native_id or 0 for it in threading.enumerate()} - {threading.get_native_id()}


def are_working(threads: set[int], after_ns: int = 0) -> bool:
    """Watches them until all are idle, or have worked for too long after a call of `after_ns`."""
    unwatched = dict.fromkeys(set(map(int, os.listdir("/proc/self/task"))) - threads, 0)

    def cpu_ns() -> int:
        """Subtracts the others' time from the process's, since a thread's clock ends with it."""
        for thread in unwatched:
            with suppress(OSError):
                unwatched[thread] = Clock.by_id_ns((~thread << 3) | 6)  # pthread_getcpuclockid(3)
        return Clock.cpu_ns() - sum(unwatched.values())

    limit = cpu_ns() + max(_LEEWAY_NS, after_ns * _LEEWAY_SHARE)
    while True:
        sleep(_POLL_NS / 1e9)  # first, since a thread that was just woken may still show as idle
        states = set(map(_state_of, threads))
        limit -= _POLL_NS * (b"D" in states)
        if (is_over := cpu_ns() > limit) or not states & {b"R", b"D"}:
            return is_over


def _state_of(thread: int) -> bytes:
    """Returns the kernel's letter: R if it can run, and D for a disk, and here for a sleep too."""
    state, *_ = process_stat.fields(contents_of(f"/proc/self/task/{thread}/stat")) or [b""]
    # In this order, or a thread that falls asleep between the two would pass for idle.
    return b"D" if b"nanosleep" in contents_of(f"/proc/self/task/{thread}/wchan") else state
