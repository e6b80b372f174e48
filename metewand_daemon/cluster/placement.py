"""Keeps Dask, which wakes often, off the CPUs that are measured."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence

from metewand_daemon.planning.manifest import ExecutionPolicy


def spare_cpus(cpus: Sequence[int], policies: Iterable[ExecutionPolicy]) -> list[int]:
    """Picks one CPU that no lane gets, if any, from a daemon's in their order of preference."""
    used = max(policy.max_concurrency * (policy.cpus or 1) for policy in policies)
    return list(cpus[used:][-1:])


@contextlib.contextmanager
def confined(pids: Iterable[int], cpus: Sequence[int]) -> Iterator[None]:
    """Binds these processes to `cpus` for the length of the block, unless `cpus` is empty."""
    before = {pid: os.sched_getaffinity(pid) for pid in pids} if cpus else {}
    for pid in before:
        _pin(pid, cpus)
    try:
        yield
    finally:
        for pid, allowed in before.items():
            _pin(pid, allowed)


def _pin(pid: int, cpus: Iterable[int]) -> None:
    with contextlib.suppress(OSError):  # it may have ended, or be confined elsewhere by a cpuset
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cpus)
