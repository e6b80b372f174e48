"""Machines and designs on which the verdicts are tried, here and in a longer benchmark."""

import random
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from metewand_daemon.analysis.compare import compare, compare_runs
from metewand_daemon.analysis.gate import decide
from tests.analysis.rounds import ROUND_SECONDS, PairedRun
from tests.analysis.synthetic import Contender, Machine, plan_order, simulate

MACHINES = {
    "3% noise": Machine(),
    "process offsets": Machine(noise=0.005, process_offset=0.03),
    "drift": Machine(noise=0.002, drift=0.5),
    "stalls and skew": Machine(stalls=0.05, skewed=True),
    "all of these": Machine(
        noise=0.02, process_offset=0.02, drift=0.3, wander=0.01, stalls=0.05, skewed=True
    ),
    "heavy load": Machine(stalls=0.5),
    "unreported stalls": Machine(stalls=0.05, skewed=True, reports_stalls=False),
}
DESIGNS = {
    "fresh processes": {"reuse": False},
    "reuse": {},
    "reuse, 2 lanes": {"lanes": 2},
    "reuse, 4 implementations": {"implementations": 4},
    "reuse, 10 seeds × 2": {"seeds": 10, "blocks": 2},
}
NEVER = (0, 0)
# How often the code sleeps and for how many times its usual cost: the subject, then the baseline.
SLOW_CALLS = [
    ((1 / 7, 20), NEVER),
    ((0.02, 100), NEVER),
    ((0.1, 2), NEVER),
    ((0.2, 0.3), NEVER),
    ((0.4, 5), NEVER),
    (NEVER, (1 / 7, 20)),
    (NEVER, (0.02, 100)),
    (NEVER, (0.1, 2)),
    ((0.1, 20), (0.1, 20)),
    ((0.3, 5), (0.05, 5)),
    ((0.05, 50), (0.3, 2)),
]
SLOW_CALL_DESIGNS = {
    "10 blocks": {"reuse": False},
    "30 blocks, reuse": {"blocks": 30},
    "2 lanes": {"blocks": 20, "lanes": 2},
    "10 seeds × 2": {"seeds": 10, "blocks": 2},
    "two machines": {"speeds": (1, 3)},
    "two runs": {"reuse": False, "apart": True},
}

QUIET = Machine(noise=0.005, process_offset=0.005)
# A machine; then what the subject's code adds, and the run's design, where there is any.
STOPPING = {
    "quiet": (QUIET, {}, {}),
    **{name: (machine, {}, {}) for name, machine in MACHINES.items()},
    "bursts of load": (replace(QUIET, bursts=0.3, skewed=True), {}, {}),
    "unreported bursts": (replace(QUIET, bursts=0.3, reports_stalls=False), {}, {}),
    "one side skewed by 1%": (QUIET, {"skew": 0.01}, {}),
    "one side skewed by 5%": (QUIET, {"skew": 0.05}, {}),
    "14% of calls +20×": (QUIET, {"slow_rate": 1 / 7, "slow_size": 20}, {}),
    "2% of calls +100×": (QUIET, {"slow_rate": 0.02, "slow_size": 100}, {}),
    "1% of calls +10×": (QUIET, {"slow_rate": 0.01, "slow_size": 10}, {}),
    "commands, all of these": (MACHINES["all of these"], {}, {"commands": True}),
    "commands, 14% of runs +20×": (
        QUIET,
        {"slow_rate": 1 / 7, "slow_size": 20},
        {"commands": True},
    ),
    "8 seeds": (replace(QUIET, seed_offset=0.01), {}, {"implementation_repetitions": 8}),
    "10 benchmarks": (QUIET, {}, {"benchmarks": 10}),
}
THRESHOLD, BUDGET_ROUNDS = 0.05, 60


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


def measure_slow_calls(slow_calls, machine, trials, speeds=(1,), apart=False, **design):
    """Return how often a run favours the subject, and the baseline, although their means are equal.

    Equal means are the hardest case: a gate at 0% must neither pass nor fail. Only runs that saw
    a slow call of each side that has any are counted.
    """
    rng = random.Random(f"{slow_calls} {machine} {speeds} {apart} {design}")
    sides = [
        Contender(name, 1e7 / (1 + rate * size), slow_rate=rate, slow_size=size)
        for name, (rate, size) in zip(("f", "f" if apart else "f@A"), slow_calls, strict=True)
    ]
    machines = [replace(machine, speed=speed, name=f"m{speed}") for speed in speeds]

    def run(*contenders):
        slow = {one.name for one in contenders if one.slow_rate}
        while True:
            attempts = [
                attempt
                for index, one in enumerate(machines)
                for attempt in simulate(contenders, one, first_block=100 * index, rng=rng, **design)
            ]
            if {one.implementation for one in attempts if one.metrics.get("slept")} == slow:
                return attempts

    for_subject = for_baseline = 0
    for _ in range(trials):
        if apart:
            (one,) = compare_runs(run(sides[1]), run(sides[0])).comparisons
        else:
            (one,) = compare(run(*sides), against="A").comparisons
        outcome = decide([one], 0).outcome
        for_subject += one.verdict == "faster" or outcome == "pass"
        for_baseline += one.verdict == "slower" or outcome == "fail"
    return for_subject / trials, for_baseline / trials


def _stopped_runs(name, trials, ratio, threshold, rounds):
    """Yield the results of `auto` runs, in which each subject's true mean is `ratio` its twin's."""
    machine, code, design = STOPPING[name]
    design = dict(design)
    slow_share = code.get("slow_rate", 0) * code.get("slow_size", 0)
    sides = [
        side
        for index in range(design.pop("benchmarks", 1))
        for side in (
            Contender(f"f{index}", 1e7 * ratio / (1 + slow_share), **code),
            Contender(f"f{index}@old", 1e7),
        )
    ]
    lineups = len(sides) // 2 * design.get("implementation_repetitions", 1)
    run = PairedRun(sides, threshold, rounds * ROUND_SECONDS * lineups, **design)
    return (run.result(machine, random.Random(f"{name} {ratio} {it}")) for it in range(trials))


def measure_equal_sides(name, trials, rounds=BUDGET_ROUNDS):
    """Return how often anything is called faster or slower, and the median number of rounds."""
    runs = [result.comparisons for result in _stopped_runs(name, trials, 1, None, rounds)]
    false = sum(any(one.verdict in ("faster", "slower") for one in run) for run in runs)
    return false / trials, median(one.blocks // one.seeds for run in runs for one in run)


def measure_gate(name, trials, rounds=BUDGET_ROUNDS):
    """Return how often a gate passes, and fails, although the truth is right on its threshold.

    It stops at the first interval that misses the truth, so this is the hardest case for stopping.
    """
    results = _stopped_runs(name, trials, 1 + THRESHOLD, THRESHOLD, rounds)
    outcomes = [result.gate.outcome for result in results]
    return outcomes.count("pass") / trials, outcomes.count("fail") / trials
