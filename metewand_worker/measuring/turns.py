"""A worker's side of paired order: making a few calls whenever it is told that it is its turn."""

import math
import os
import sys
from collections.abc import Callable

from msgspec.structs import astuple, replace

from metewand_worker.link.messages import Order, TakeTurn, TurnTaken
from metewand_worker.link.shared_status import Phase, SharedStatus
from metewand_worker.measuring.resource_usage import ResourceUsage
from metewand_worker.measuring.stopwatch import Span
from metewand_worker.outcomes import Noise

# Work off the clock, such as copying the data for each call, may take this many times the calls.
_CHORES_ALLOWED = 4


class Turns:
    """Takes the turns of one attempt, and adds up their calls, their time and their noise."""

    def __init__(
        self, exchange: Callable[[TurnTaken], Order], status: SharedStatus, usage: ResourceUsage
    ) -> None:
        self._exchange = exchange
        self._status = status
        self._usage = usage
        self.calls = 0
        self.span = Span()
        self.noise: Noise | None = None
        self.are_over = False
        self.needs_copies, self.most_copies = False, 1  # as it tells the supervisor
        self.copies = 0  # to make at a time, as it is told
        self.most_chores_ns = math.inf  # after which they are over, unless the calls took longer
        self._turn_ns = self._chores_ns = 0

    def take(self, make_calls: Callable[[int], Span], most: int = sys.maxsize) -> None:
        """Has `make_calls` time the calls of each turn. The first call has been made before.

        After `most` calls it returns within its turn, and may be called again to go on.
        """
        while most:
            if self._chores_ns > max(self.most_chores_ns, self.span.wall_ns):
                self.are_over = True
                return
            report = TurnTaken(self._turn_ns, _has_company(), self.needs_copies, self.most_copies)
            order = self._exchange(report)
            self._status.begin_work(Phase.EXECUTE)
            if not isinstance(order, TakeTurn):
                self.are_over = True
                return
            self.copies = order.copies
            self._usage.restart_window()
            span = make_calls(calls := min(order.calls, most))
            noise = self._usage.noise()
            self.calls, most = self.calls + calls, most - calls
            self.span = self.span.plus(span)
            self.noise = _sum(self.noise, noise) if self.noise else noise
            self._chores_ns += max(0, noise.window_ns - span.wall_ns)
            self._turn_ns = _pace(span, noise) * order.calls // calls

    def profile(self, inner_loops: int = 1) -> bytes | None:
        """Returns the attempt's metrics, if its turns were profiled."""
        return None


def _pace(span: Span, noise: Noise) -> int:
    """Returns a turn's length without its wait for a CPU, so that load costs it no calls."""
    waited = noise.run_queue_wait_ns or 0
    own = max(span.wall_ns - waited, min(span))
    return max(own, (noise.window_ns - waited - own) // _CHORES_ALLOWED)


def _sum(one: Noise, other: Noise) -> Noise:
    def add(first: int | None, second: int | None) -> int | None:
        return None if first is None or second is None else first + second

    return replace(Noise(*map(add, astuple(one), astuple(other))), cpus=one.cpus)  # type: ignore[arg-type]


def _has_company() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return len(os.listdir("/proc/self/task")) > 1
    return True
