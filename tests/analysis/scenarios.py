"""Machines and designs on which the verdicts are tried, here and in a longer benchmark."""

import random
from typing import NamedTuple

from metewand_daemon.analysis.compare import compare
from tests.analysis.synthetic import Contender, Machine, plan_order, simulate

MACHINES = {
    "3% noise": Machine(),
    "process offsets": Machine(noise=0.005, process_offset=0.03),
    "drift": Machine(noise=0.002, drift=0.5),
    "outliers and skew": Machine(outliers=0.05, skewed=True),
    "all of these": Machine(
        noise=0.02, process_offset=0.02, drift=0.3, wander=0.01, outliers=0.05, skewed=True
    ),
}
DESIGNS = {
    "fresh processes": {"reuse": False},
    "reuse": {},
    "reuse, 2 lanes": {"lanes": 2},
    "reuse, 4 implementations": {"implementations": 4},
    "reuse, 10 seeds × 2": {"seeds": 10, "blocks": 2},
}


class Rates(NamedTuple):
    any_verdict: float  # runs in which anything was called faster or slower
    slower: float  # runs in which the last implementation was called slower
    covered: float  # runs in which every interval held the truth, of those that gave one


def measure(machine, trials, slowdown=1.0, implementations=2, **design):
    """Repeat a run of 10 blocks, whose last implementation is `slowdown` times slower."""
    rng = random.Random(f"{machine} {slowdown} {implementations} {design}")
    truths = [1.0] * (implementations - 1) + [slowdown]
    contenders = [Contender(f"i{index}", 1e6 * truth) for index, truth in enumerate(truths)]
    any_verdict, slower, covered = 0, 0, []
    for _ in range(trials):
        attempts = simulate(contenders, machine, rng=rng, **design)
        comparisons = compare(attempts, order=plan_order(contenders)).comparisons
        any_verdict += any(one.verdict != "inconclusive" for one in comparisons)
        slower += comparisons[-1].verdict == "slower"
        held = [
            one.interval[0] <= truth <= one.interval[1]
            for one, truth in zip(comparisons, truths[1:], strict=True)
            if one.interval
        ]
        if held:
            covered.append(all(held))
    return Rates(any_verdict / trials, slower / trials, sum(covered) / len(covered))
