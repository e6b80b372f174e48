"""Ending an implementation's process when it passes a limit of time or memory."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence

from metewand_daemon.supervisor.deadlines import Deadline, Limit
from metewand_daemon.supervisor.processes.workers import Worker
from metewand_daemon.supervisor.runs.controls import Controls
from metewand_worker import descendants
from metewand_worker.link.shared_status import Phase
from metewand_worker.outcomes import Failure

# `timeout` is about the work, but must not let a hang in an import or a reset go on for ever.
MIN_SECONDS_OFF_THE_CLOCK = 10.0
MEMORY_SAMPLE_SECONDS = 0.02

_HOW_SUITES_SET_IT = " pytest's `timeout` marker allows more, as does asv's `timeout` attribute."


def phase_limit(timeouts: Mapping[str, float], phase: str) -> Limit | None:
    """Gives what `worker-timeouts` allows under the name `phase`."""
    seconds = timeouts.get(phase)
    if not seconds:
        return None
    message = f"It took longer than `worker-timeouts.{phase}`, {seconds:g} s."
    return seconds, Failure("phase_timeout", message)


class Limits:
    """The time limits of one policy."""

    def __init__(self, controls: Controls, timeouts: Mapping[str, float], of_suite: bool) -> None:
        self.memory = controls.memory
        self.work: Limit | None = None
        if controls.timeout:
            message = f"The attempt passed its `timeout` of {controls.timeout:g} s."
            message += _HOW_SUITES_SET_IT * of_suite
            self.work = controls.timeout, Failure("scientific_timeout", message)

        def off_the_clock(phase: str, doing: str) -> Limit | None:
            if phase in timeouts or not controls.timeout:
                return phase_limit(timeouts, phase)
            seconds = max(controls.timeout, MIN_SECONDS_OFF_THE_CLOCK)
            message = (
                f"{doing} took longer than {seconds:g} s. `worker-timeouts.{phase}` allows more."
            )
            return seconds, Failure("phase_timeout", message)

        self.reset = off_the_clock("reset", "The reset")
        self.phases: dict[int, Limit | None] = {
            Phase.SET_UP: off_the_clock("prepare", "Loading the code and the data"),
            Phase.PREPARE: phase_limit(timeouts, "prepare"),
            Phase.EXECUTE: phase_limit(timeouts, "execute"),
            Phase.CONVERT: off_the_clock("execute", "Converting the result"),
        }


@contextlib.contextmanager
def bounded(worker: Worker, limit: Limit | None) -> Iterator[None]:
    """Kills the worker if the block takes longer than the limit."""
    deadline = limit and Deadline(limit[0], lambda: worker.kill_with(limit[1]))
    try:
        yield
    finally:
        if deadline:
            deadline.cancel()


@contextlib.contextmanager
def phases_bounded(worker: Worker, limits: Limits) -> Iterator[None]:
    """Bounds each phase of a measurement.

    A measuring worker sends nothing, so we wake when a limit could pass, and read its status.
    """
    ordered_ns = time.monotonic_ns()
    alarm: Deadline | None = None

    def look() -> None:
        nonlocal alarm
        if worker.process.ended.done():
            return
        reading, now_ns = worker.read_status(), time.monotonic_ns()
        phase, since_ns = reading.phase, reading.phase_started_ns
        if since_ns < ordered_ns:
            phase, since_ns = Phase.SET_UP, ordered_ns
        running = [(limits.phases[phase], since_ns)]
        if phase in (Phase.PREPARE, Phase.EXECUTE):
            running.append((limits.work, reading.work_started_ns))
        ahead = [limits.phases[later] for later in Phase if later > phase]
        ahead += [limits.work] if phase == Phase.SET_UP else []
        waits = [max(limit[0], 0.01) for limit in ahead if limit]
        for limit, started_ns in running:
            if limit and (left := limit[0] - (now_ns - started_ns) / 1e9) <= 0:
                worker.kill_with(limit[1])
                return
            waits += [left] if limit else []
        if waits:
            alarm = Deadline(min(waits), look, steps=1)

    if limits.work or any(limits.phases.values()):
        look()
    try:
        yield
    finally:
        if alarm:
            alarm.cancel()


@contextlib.contextmanager
def memory_bounded(
    workers: Sequence[Worker], limit: int | None, is_command: bool
) -> Iterator[None]:
    """Bounds the workers and their descendants together. A command's worker is not its memory."""
    later = asyncio.get_running_loop().call_later
    alarm: asyncio.TimerHandle | None

    def sample(limit: int) -> None:
        nonlocal alarm
        own = {worker.process.pid for worker in workers if worker.process.pid}
        pids = descendants.below(own) | (set() if is_command else own)
        # Resident sizes count a shared page once for each process, so they only raise suspicion.
        if _sum_of(pids, "rss") > limit and (len(pids) == 1 or _sum_of(pids, "pss") > limit):
            for worker in workers:
                worker.kill_with(over_memory(limit))
        else:
            alarm = later(MEMORY_SAMPLE_SECONDS, sample, limit)

    alarm = later(MEMORY_SAMPLE_SECONDS, sample, limit) if limit else None
    try:
        yield
    finally:
        if alarm:
            alarm.cancel()


def over_memory(limit: int) -> Failure:
    return Failure("memory_limit", f"It used more than its `memory` of {limit / 2**20:,.0f} MiB.")


def _sum_of(pids: set[int], measure: str) -> int:
    import psutil

    total = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            total += (
                process.memory_info().rss if measure == "rss" else process.memory_full_info().pss
            )
    return total
