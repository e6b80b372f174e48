"""The order in which lanes are given CPUs."""

import os
from pathlib import Path


def usable_cpus() -> list[int]:
    """One thread of each core before any second thread, and CPU 0, which the kernel uses, last."""
    cpus = sorted(os.sched_getaffinity(0), reverse=True)
    threads_seen: dict[str, int] = {}
    ranks = {}
    for cpu in cpus:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        core = siblings.read_text() if siblings.exists() else str(cpu)
        ranks[cpu] = threads_seen[core] = threads_seen.get(core, 0) + 1
    return sorted(cpus, key=ranks.__getitem__)
