"""What `measurement-repetitions: auto` wants to know of a comparison, and when it does."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from metewand_daemon.analysis.first_calls import Interval
from metewand_daemon.planning.lineups import lineups_of
from metewand_daemon.planning.plan import Plan
from metewand_daemon.protocol.jobs import Gate

_SHARE_OF_DISTANCE = 0.1


class Goal(NamedTuple):
    precision: float
    threshold: float | None = None  # the gate's, which then decides alone when to stop
    is_two_sided: bool = False  # a speed-up beyond the threshold matters as much as a slowdown
    comparisons: int = 1  # in the whole run, which share its error rate
    memory_threshold: float | None = None  # the gate's too, and without `threshold` the only one

    def is_same(self, interval: Interval) -> bool:
        low, high = interval
        fails = self.threshold is not None and low > 1 + self.threshold
        return 1 / self._band <= low and high <= self._band and not fails

    def is_clear(self, interval: Interval) -> bool:
        """Say whether the verdict is final, though the ratio may not be precise yet."""
        low, high = interval
        if self.threshold is not None and not self.is_two_sided:
            return low > 1 + self.threshold or high < 1 + self.threshold
        return low > self._band or high < 1 / self._band or self.is_same(interval)

    def is_met(self, ratio: float, interval: Interval) -> bool:
        if self.threshold is None and self.memory_threshold is not None:
            return True
        if self.threshold is not None and self.is_clear(interval):
            return True
        if self.threshold is not None and not self.is_two_sided:
            return False
        has_verdict = self.is_same(interval) or not interval[0] <= 1 <= interval[1]
        enough = max(self.precision, _SHARE_OF_DISTANCE * (1 - min(ratio, 1 / ratio)))
        return has_verdict and margin(interval) <= enough

    def gains_by(self, narrowing: float, ratio: float, interval: Interval) -> bool:
        """Say whether an interval with this share of the width would meet it, or give a verdict."""
        low, high = (ratio * (end / ratio) ** narrowing for end in interval)
        becomes_clear = self.is_clear((low, high)) and not self.is_clear(interval)
        return becomes_clear or self.is_met(ratio, (low, high))

    @property
    def is_gated(self) -> bool:
        return self.threshold is not None or self.memory_threshold is not None

    @property
    def _band(self) -> float:
        return 1 + max(self.precision, self.threshold or 0)


Goals = Mapping[str, Goal]  # by experiment


def margin(interval: Interval) -> float:
    """Return half of an interval's width, as a share of its middle."""
    return math.sqrt(interval[1] / interval[0]) - 1


def goals_of(plan: Plan, gate: Gate | None) -> Goals:
    """Give a goal to each experiment whose repetitions are `auto`."""
    chosen = [one for one in plan.experiments if one.measurement_repetitions == "auto"]
    if not chosen:
        return {}
    lineups = lineups_of(plan, gate.revision if gate else None)
    rivals = [len(one.candidates) - 1 for one in lineups if one.repetition == 0]
    rivals += [len(it.candidates) - 1 for it in plan.experiments if it.policy.run_order != "paired"]
    threshold, is_two_sided = (gate.threshold, gate.is_two_sided) if gate else (None, False)
    goal = threshold, is_two_sided, sum(rivals) or 1, gate.memory_threshold if gate else None
    return {one.name: Goal(one.precision, *goal) for one in chosen}
