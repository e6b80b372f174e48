"""Keeping Dask, which wakes often, off the CPUs that are measured."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence

from metewand_daemon.planning.manifest import ExecutionPolicy


def spare_cpus(cpus: Sequence[int], policies: Iterable[ExecutionPolicy]) -> list[int]:
    """`cpus` are a daemon's, in the order in which it gives them to lanes."""
    used = max(policy.max_concurrency * (policy.cpus or 1) for policy in policies)
    return list(cpus[used:][-1:])


@contextlib.contextmanager
def confined(pids: Iterable[int], cpus: Sequence[int]) -> Iterator[None]:
    """Every thread of these processes, and those that they start meanwhile. No CPUs, no change."""
    before = {pid: os.sched_getaffinity(pid) for pid in pids} if cpus else {}
    for pid in before:
        pin(pid, cpus)
    try:
        yield
    finally:
        for pid, allowed in before.items():
            pin(pid, allowed)


def pin(pid: int, cpus: Iterable[int]) -> None:
    with contextlib.suppress(OSError):  # it may have ended, or be confined elsewhere by a cpuset
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cpus)
