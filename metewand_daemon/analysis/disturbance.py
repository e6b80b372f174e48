"""What the machine did to a measurement, by the kernel's account: to one attempt, and to a run."""

from collections.abc import Iterable, Iterator

from metewand_daemon.analysis.units import format_percent
from metewand_daemon.protocol.records import Attempt
from metewand_worker.outcomes import Timing

OTHER_LOAD_LIMIT = 0.20  # of the time of the CPUs that the worker could use
STEAL_LIMIT = 0.03  # likewise
WAIT_LIMIT = 0.05  # of the worker's own time
PARALLEL_ABOVE = 1.1  # CPU time over wall time
TICK_NS = 10_000_000  # the step in which the kernel counts load and steal
MIN_TICKED_NS = 10 * TICK_NS  # less may be rounding
MIN_WAIT_NS = 1_000_000


def timed_calls(timing: Timing) -> int:
    """Return how many calls the time per call is the mean of."""
    return timing.loops - (timing.first_call_ns is not None)


def stall_of(attempt: Attempt, time_ns: float) -> float | None:
    """Return the part of an attempt's time per call for which the machine surely held it up.

    Computing, sleeping and waiting for I/O are the code's own cost, however long they take. None
    means that the kernel gave no account.
    """
    timing, noise = attempt.timing, attempt.context.noise
    wall, cpu = timing.timed_wall_time_ns, timing.cpu_time_ns
    executing = timing.implementation_time_ns
    if not (noise and wall and executing and cpu) or noise.run_queue_wait_ns is None:
        return None
    off_cpu = max(0, time_ns - cpu)
    untimed = noise.window_ns - wall - executing * (timed_calls(timing) - 1)
    if noise.voluntary_switches == 0 and untimed >= 0:  # it never gave up its CPU
        return off_cpu
    # Beyond the other work that ran, it waited for its own threads and children.
    waited = min(noise.run_queue_wait_ns, noise.other_load_ns + TICK_NS * noise.cpus)
    stolen = max(0, noise.steal_ns / noise.cpus - TICK_NS)
    return min(off_cpu, max(0, waited + stolen - max(0, untimed)) / timed_calls(timing))


def load_beside(attempt: Attempt) -> float:
    """Return how many CPUs other work kept busy. It is 0 if the attempt ever slept."""
    noise = attempt.context.noise
    return noise.other_load_ns / noise.window_ns if noise and not noise.voluntary_switches else 0


class _Totals:
    def __init__(self, host: str) -> None:
        self.host = host
        self.window = self.capacity = self.other_load = self.steal = self.wait = 0

    def findings(self) -> Iterator[str]:
        if self.other_load > max(MIN_TICKED_NS, OTHER_LOAD_LIMIT * self.capacity):
            yield f"other work took {_share(self.other_load, self.capacity)} of its CPUs"
        if self.steal > max(MIN_TICKED_NS, STEAL_LIMIT * self.capacity):
            yield f"the hypervisor stole {_share(self.steal, self.capacity)} of its CPUs' time"
        if self.wait > max(MIN_WAIT_NS, WAIT_LIMIT * self.window):
            yield f"workers waited for a CPU {_share(self.wait, self.window)} of the time"


def _share(part: int, whole: int) -> str:
    return format_percent(part / max(part, whole))


def _is_parallel(attempt: Attempt) -> bool:
    cpu, wall = attempt.timing.cpu_time_ns, attempt.timing.timed_wall_time_ns
    return bool(cpu and wall and cpu > PARALLEL_ABOVE * wall)


class NoiseMeter:
    """Sums the attempts' noise by machine. One attempt's figures are too coarse to judge."""

    def __init__(self) -> None:
        self._machines: dict[str, _Totals] = {}

    def watch(self, attempts: Iterable[Attempt]) -> Iterator[Attempt]:
        """Pass the attempts through, so that they need to be read only once."""
        for attempt in attempts:
            self._add(attempt)
            yield attempt

    def _add(self, attempt: Attempt) -> None:
        context = attempt.context
        if (noise := context.noise) is None:
            return
        totals = self._machines.get(context.host.daemon)
        if totals is None:
            totals = self._machines[context.host.daemon] = _Totals(context.host.name)
        # The batch's other attempts are load that the user asked for, unless they had other CPUs.
        peers = context.concurrency.batch_size - 1 if context.concurrency else 0
        if context.pinned_cpus:
            peers = 0
        peer_cpus = peers * (context.execution_policy.get("threads") or 1)
        expected = peer_cpus * noise.window_ns
        totals.window += noise.window_ns
        totals.capacity += noise.window_ns * noise.cpus
        totals.other_load += noise.other_load_ns - expected
        totals.steal += noise.steal_ns
        if not _is_parallel(attempt):  # or it may have waited for its own threads and children
            totals.wait += noise.run_queue_wait_ns or 0

    def disturbances(self) -> list[str]:
        """Return one clause for each machine that was disturbed."""
        return [
            f"on {totals.host}, {' and '.join(findings)}"
            for totals in self._machines.values()
            if (findings := list(totals.findings()))
        ]
