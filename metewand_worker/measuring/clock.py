"""The timed region. Nothing of ours stands between a reading of the clock and the user's call."""

from collections.abc import Callable
from itertools import repeat
from time import monotonic_ns, process_time_ns
from typing import Any, NamedTuple

from metewand_worker.measuring.resource_usage import ResourceUsage
from metewand_worker.tasks.frames import Frame


class Span(NamedTuple):
    started_ns: int
    wall_ns: int
    cpu_ns: int


def time_calls(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    loops: int,
    frame: Frame,
    resources: ResourceUsage,
) -> tuple[Any, Span]:
    """The last call's output, and what all the calls took, with any children they submitted."""
    now, cpu_now = monotonic_ns, process_time_ns
    others_before = resources.others_cpu_ns()
    if loops == 1:
        cpu_started = cpu_now()
        started = now()
        output = function(*arguments)
        ended = now()
    else:
        rounds = repeat(None, loops)
        cpu_started = cpu_now()
        started = now()
        for _ in rounds:
            output = function(*arguments)
        ended = now()
    if frame.unfinished:
        frame.wait_for_the_rest()
        ended = now()
    # A child that nobody waits for takes its time with it.
    cpu = cpu_now() - cpu_started + max(0, resources.others_cpu_ns() - others_before)
    return output, Span(started, ended - started, cpu)


def rehearse(frame: Frame, resources: ResourceUsage) -> None:
    """Brings the timing code back into the CPU's caches, which reading /proc has just used."""
    time_calls(_nothing, (None, None), 1, frame, resources)


def _nothing(data: object, context: object) -> None:
    pass
