"""Reads which CPUs this process may use, how they differ, and how much of their time it gets."""

import math
import os
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath

from msgspec import Struct

SYSFS_CPUS = "sys/devices/system/cpu"

# Cores of one design differ a little in their top clock rate.
_SAME_KIND_RATIO = 0.9


class Cpus(Struct, frozen=True):
    kinds: dict[int, int]  # of each CPU, in the order of preference; 0 is the fastest kind
    quota: float = math.inf  # the CPUs' worth of time that the cgroups allow

    @property
    def usable(self) -> list[int]:
        """The best CPUs, and no more of them than the quota can keep busy."""
        return list(self.kinds)[: math.ceil(min(self.quota, len(self.kinds)))]


def read_cpus(root: Path = Path("/"), allowed: Collection[int] = ()) -> Cpus:
    """Ranks the `allowed` CPUs, or this process's, by the `sys` and `proc` under `root`.

    The fastest kind goes first. Within a kind, one thread of each core goes before any second
    thread, and CPU 0, which the kernel favours, goes after the other first threads.
    """
    kinds = _kinds(root, allowed or os.sched_getaffinity(0))
    threads: Counter[str] = Counter()
    ranks = {}
    for cpu in sorted(kinds, reverse=True):
        core = read_setting(root / f"{SYSFS_CPUS}/cpu{cpu}/topology/thread_siblings_list")
        threads[core or str(cpu)] += 1
        ranks[cpu] = kinds[cpu], threads[core or str(cpu)]
    order = sorted(ranks, key=ranks.__getitem__)
    return Cpus({cpu: kinds[cpu] for cpu in order}, min(_quotas(root), default=math.inf))


def read_setting(path: Path) -> str:
    """Reads one of the kernel's files, or gives "" if it can't be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:  # absent, closed to this user, or of a CPU that is offline
        return ""


def _kinds(root: Path, cpus: Collection[int]) -> dict[int, int]:
    """Groups CPUs of about one speed, and numbers the groups from the fastest."""
    # Intel lists its efficiency cores, whose clock rates need not give them away.
    spans = [
        span.split("-") for span in read_setting(root / "sys/devices/cpu_atom/cpus").split(",")
    ]
    efficient = {cpu for it in spans if it[0] for cpu in range(int(it[0]), int(it[-1]) + 1)}

    def figure(cpu: int, name: str) -> int:
        return int(read_setting(root / f"{SYSFS_CPUS}/cpu{cpu}/{name}") or 1)

    # Where the kernel knows the capacities they include the clock rates. Otherwise they are equal.
    is_rated = len({figure(cpu, "cpu_capacity") for cpu in cpus}) > 1
    source = "cpu_capacity" if is_rated else "cpufreq/cpuinfo_max_freq"
    speeds = {cpu: figure(cpu, source) / (2 if cpu in efficient else 1) for cpu in cpus}
    kinds, kind, best = {}, 0, max(speeds.values())
    for cpu in sorted(speeds, key=speeds.__getitem__, reverse=True):
        if speeds[cpu] < best * _SAME_KIND_RATIO:
            kind, best = kind + 1, speeds[cpu]
        kinds[cpu] = kind
    return kinds


def _quotas(root: Path) -> Iterator[float]:
    """Yields the quota of each cgroup, from this process's own up to the top, that has one.

    A container may see only the lower end of its path, mounted as the top.
    """
    for line in read_setting(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2
            top, names = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            top, names = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = PurePath(path.lstrip("/"))
        for group in own, *own.parents:
            match " ".join(read_setting(top / group / name) for name in names).split():
                case [time, period] if time.isdigit():  # "max" and "-1" mean no limit
                    yield int(time) / int(period)
