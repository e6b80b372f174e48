"""Everything but wall time that is read around a timed region, all of it off the clock."""

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from metewand_worker import descendants, process_stat
from metewand_worker.clocks import Clock
from metewand_worker.outcomes import Noise

_TICK_NS = 1_000_000_000 // os.sysconf("SC_CLK_TCK")
_DELEGATED_NS, _DELEGATED_SHARE = 2_000_000, 0.25  # less can't have been held up by much


class ResourceUsage:
    """What is used from now on by this process, those below it, and its lane's helpers."""

    def __init__(self, helper_pids: list[int]) -> None:
        self._helpers = helper_pids
        self._cpus = {b"cpu%d" % number for number in os.sched_getaffinity(0)}
        for pid in (os.getpid(), *helper_pids, *_descendants()):
            forget_peak(pid)
        self._own_peak = self._own_sleeps = 0
        self._ended_before = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.others_cpu_ns()
        self.restart_window()

    def restart_window(self) -> None:
        """Makes `noise` count from now, with no scan of /proc, which would slow what comes next."""
        self._before = self._read(self._others_last_seen_ns)

    def others_cpu_ns(self) -> int:
        """Returns the CPU time so far of all but this process."""
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        living = sum(map(_cpu_ns_of, [*self._helpers, *_descendants()]))
        self._others_last_seen_ns = living + round((children.ru_utime + children.ru_stime) * 1e9)
        return self._others_last_seen_ns

    @contextmanager
    def peak_ignored(self) -> Iterator[None]:
        """Keeps the memory that our own chores take out of the peak."""
        self._own_peak = max(self._own_peak, _peak_of(os.getpid()))
        yield
        forget_peak(os.getpid())

    @contextmanager
    def sleeps_ignored(self) -> Iterator[None]:
        """Keeps our own waiting out of the voluntary switches, which tell if the work slept."""
        counted = _sleeps() - self._own_sleeps
        yield
        self._own_sleeps = _sleeps() - counted

    def peak_rss_bytes(self) -> int | None:
        """Returns the largest process's peak, since forks share memory, plus each helper's."""
        largest = max(self._own_peak, *map(_peak_of, [os.getpid(), *_descendants()]))
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        if ended != self._ended_before and ended.ru_maxrss * 1024 > largest:
            # The kernel keeps one peak for all the children that ever ended, and can't forget it.
            if ended.ru_maxrss == self._ended_before.ru_maxrss:
                return None
            largest = ended.ru_maxrss * 1024
        return largest + sum(map(_peak_of, self._helpers)) or None

    def noise(self) -> Noise:
        """Returns what else has happened on our CPUs."""
        now = self._read(self.others_cpu_ns())
        window, voluntary, involuntary, ran, waited, busy, stolen, ours = (
            after - before for after, before in zip(now, self._before, strict=True)
        )
        return Noise(
            window_ns=window,
            cpus=len(self._cpus),
            voluntary_switches=voluntary,
            involuntary_switches=involuntary,
            run_queue_wait_ns=known_wait_ns(window, ours, ran, waited),
            other_load_ns=busy - ours,
            steal_ns=stolen,
        )

    def _read(self, others_cpu_ns: int) -> tuple[int, ...]:
        own = resource.getrusage(resource.RUSAGE_SELF)  # which also brings `schedstat` up to date
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        busy = stolen = 0
        for line in contents_of("/proc/stat").partition(b"\nintr")[0].splitlines()[1:]:
            name, user, nice, system, _idle, _iowait, irq, softirq, steal, *_ = line.split()
            if name in self._cpus:
                busy += int(user) + int(nice) + int(system) + int(irq) + int(softirq)
                stolen += int(steal)
        return (
            Clock.wall_ns(),
            _sleeps() - self._own_sleeps + children.ru_nvcsw,
            own.ru_nivcsw + children.ru_nivcsw,
            *scheduled_ns(os.getpid()),
            busy * _TICK_NS,
            stolen * _TICK_NS,
            Clock.cpu_ns() + others_cpu_ns,
        )


def scheduled_ns(pid: int) -> list[int]:
    """Returns how long a process's main thread has run, and how long it has waited for a CPU."""
    return [int(it) for it in contents_of(f"/proc/{pid}/schedstat").split()[:2]] or [0, 0]


def known_wait_ns(wall: int, cpu: int, ran: int, waited: int) -> int | None:
    """Returns a main thread's wait, unless it slept while others, whose waits are lost, ran."""
    delegated = min(wall - ran - waited, cpu - ran)
    is_known = ran and delegated <= max(_DELEGATED_NS, (ran + waited) * _DELEGATED_SHARE)
    return waited if is_known else None


def _sleeps() -> int:
    """Counts only this thread's, since idle threads wake whenever their process is continued."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _descendants() -> set[int]:
    return descendants.below({os.getpid()})


def _cpu_ns_of(pid: int) -> int:
    """Returns a process's CPU time, with that of the children that it has waited for."""
    with suppress(OSError):
        waited_for = process_stat.fields(contents_of(f"/proc/{pid}/stat"))[13:15]
        own = Clock.by_id_ns((~pid << 3) | 2)  # as clock_getcpuclockid(3) does
        return own + sum(map(int, waited_for)) * _TICK_NS
    return 0


def forget_peak(pid: int) -> None:
    """Resets a process's peak memory, so that a reused one doesn't report an earlier attempt's."""
    with suppress(OSError), open(f"/proc/{pid}/clear_refs", "wb", 0) as file:
        file.write(b"5")


def _peak_of(pid: int) -> int:
    kibibytes = contents_of(f"/proc/{pid}/status").partition(b"VmHWM:")[2].split(None, 1)
    return int(kibibytes[0]) * 1024 if kibibytes else 0


def contents_of(path: str) -> bytes:
    """Reads a file in /proc, with fewer system calls than `open` makes."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 1 << 16)
        finally:
            os.close(descriptor)
    except OSError:  # its process has ended
        return b""
