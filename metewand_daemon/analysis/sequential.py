"""Intervals that hold whenever measuring stops, although they are looked at after every round.

This is Lai's confidence sequence for a mean with unknown variance (Annals of Statistics, 1976).
It is put as the error rate at which an ordinary interval is as wide, so that one estimate serves
both a fixed count of rounds and an open one.
"""

import math
from functools import lru_cache

from metewand_daemon.analysis.design import MIN_BLOCKS
from metewand_daemon.analysis.distributions import student_tail
from metewand_daemon.analysis.estimate import RatioEstimate

# The sequence assumes normal noise. A few rounds can't show all of their skew, and the misses that
# it causes fall on one side, so the rest of the error rate is kept in reserve for them.
_SHARE_IF_NORMAL = 0.4


def bounds_at_any_stop(
    estimate: RatioEstimate, error_rate: float, rounds: int
) -> tuple[float, float]:
    """Return an interval from a sequence in which any misses the truth at most this often."""
    rate = rate_of_one_look(_SHARE_IF_NORMAL * error_rate, rounds)
    return estimate.bounds(rate, allow_for_skew=True)


@lru_cache(1024)
def rate_of_one_look(error_rate: float, rounds: int) -> float:
    """Return the error rate to use after so many rounds, for `error_rate` over all looks."""
    growth = (1 + _first_critical_value(error_rate) ** 2 / (MIN_BLOCKS - 1)) ** MIN_BLOCKS
    squared = (rounds - 1) * math.expm1(math.log(growth * rounds / MIN_BLOCKS) / rounds)
    return 2 * student_tail(rounds - 1, math.sqrt(squared))


@lru_cache(64)
def _first_critical_value(error_rate: float) -> float:
    """Find the t for the first look, at which it and all later looks err so often together."""
    freedom = MIN_BLOCKS - 1
    peak = math.gamma(MIN_BLOCKS / 2) / math.gamma(freedom / 2) / math.sqrt(freedom * math.pi)
    low, high = 1.0, 1e4
    while (middle := math.sqrt(low * high)) > low * 1.00001:
        density = peak * (1 + middle**2 / freedom) ** (-MIN_BLOCKS / 2)
        errs = 2 * (student_tail(freedom, middle) + middle * density)
        low, high = (middle, high) if errs > error_rate else (low, middle)
    return high
