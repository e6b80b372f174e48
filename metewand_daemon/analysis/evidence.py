"""What two series say about their ratio of mean costs, counting only independent evidence.

Within a run, each block gives a pair of costs. Blocks are then merged into units: by seed where
there are several, and otherwise by the pair of processes that measured them. Units may still
share a process, as when one serves the end of a block and the start of the next; the estimate
allows for that. In paired order the unit is the round, and every seed is measured in each.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple, TypeVar

from metewand_daemon.analysis import design
from metewand_daemon.analysis.estimate import (
    ERROR_RATE,
    Costs,
    RatioEstimate,
    allow_for_sharing,
    log_ratio,
    quotient,
    ratio_of_means,
    shares_of,
    with_variance_of,
)
from metewand_daemon.analysis.reasons import Reason
from metewand_daemon.analysis.series import Sample, Series

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
Cost = Callable[[Sample], float]

_SEEDS_DOMINATE = 3  # at so many times the rounds' doubt, more rounds would take 5% off an interval
_BUSY_CPUS = 0.1
_LIKE_LOAD = 3  # as a factor


class Evidence(NamedTuple):
    """Either an estimate, or the obstacles to one and perhaps a bare log ratio."""

    log_ratio: float | None = None
    estimate: RatioEstimate | None = None
    obstacles: Sequence[Reason] = ()
    blocks: int = 0
    seeds: int = 0
    one_sided_stall: float = 0  # what stalls that may be the code's doing add to the log ratio
    costs: tuple[float | None, float | None] = None, None  # each side's mean, in nanoseconds
    rounds: int = 0  # in paired order
    can_improve: bool = False  # with more rounds


class Pair(NamedTuple):
    subject: Sample
    baseline: Sample


UnitCosts = Callable[[Sequence[Pair], Cost], list[Costs]]


def pair_up(subject: Series, baseline: Series) -> list[Pair]:
    """Return the blocks in which both sides were accepted on one machine."""
    partners = {_block(sample): sample for sample in baseline.samples}
    return [
        Pair(sample, partner)
        for sample in subject.samples
        if (partner := partners.get(_block(sample)))
    ]


def _block(sample: Sample) -> tuple[str, int, int]:
    return sample.machine, sample.repetition, sample.measurement


def weigh_pairs(pairs: Sequence[Pair], by_seed: bool, run_order: str) -> Evidence:
    seeds = len({pair.subject.repetition for pair in pairs})
    units = list(grouped(pairs, _seed_of if by_seed else _processes_of).values())
    shares = [_shares(*zip(*unit, strict=True)) for unit in units]
    obstacles = list(design.design_problems(len(pairs), seeds, run_order))
    if not obstacles and not _enough_processes(pairs, shares):
        obstacles = [design.TOO_FEW_PROCESSES]
    costs = _costs_of(pairs)
    if obstacles:
        bare = log_ratio(costs(pairs, _elapsed)) if pairs else None
        return Evidence(bare, None, obstacles, len(pairs), seeds, 0, _mean_costs(pairs, _elapsed))
    estimate, cost = _narrower(lambda it: ratio_of_means([costs(one, it) for one in units]), pairs)
    estimate = _allow_for_drift(allow_for_sharing(estimate, shares), pairs, cost)
    stall, means = _one_sided(pairs, cost), _mean_costs(pairs, cost)
    return Evidence(estimate.center, estimate, (), len(pairs), seeds, stall, means)


def weigh_rounds(pairs: Sequence[Pair], take_turns: bool) -> Evidence:
    """Weigh pairs from paired order. Sides that take many turns in a round can't drift apart."""
    if lifted := _above_zero(pairs):
        return weigh_rounds(lifted, take_turns)._replace(costs=_mean_costs(pairs, _elapsed))
    evidence, cost = _weigh_rounds(pairs, _costs_of(pairs))
    if (estimate := evidence.estimate) is None:
        return evidence
    if not take_turns:
        estimate = _allow_for_drift(estimate, pairs, cost)
    return evidence._replace(estimate=estimate, one_sided_stall=_one_sided(pairs, cost))


def weigh_alone(samples: Sequence[Sample]) -> Evidence:
    """Weigh one series from paired order by itself, as if against a cost of one nanosecond."""
    pairs = [Pair(sample, sample) for sample in samples]
    if _above_zero(pairs):
        return Evidence(costs=_mean_costs(pairs, _elapsed))
    return _weigh_rounds(pairs, lambda unit, cost: [(cost(one), 1) for one, _ in unit])[0]


def _above_zero(pairs: Sequence[Pair]) -> list[Pair] | None:
    """Lift values that reach zero, and so have no ratio, until the lowest is their largest size.

    A change then counts by its share of that size: from -10 to -9 is 1.1, and from 0 to 5 is 2.
    """
    values = [sample.time_ns for pair in pairs for sample in pair]
    if min(values, default=1) > 0:
        return None
    lift = (max(map(abs, values)) or 1) - min(values)
    return [Pair(*(it._replace(time_ns=it.time_ns + lift) for it in pair)) for pair in pairs]


def _weigh_rounds(pairs: Sequence[Pair], costs: UnitCosts) -> tuple[Evidence, Cost]:
    """Add the doubt about seeds to that about rounds, since a round's processes serve all seeds."""
    rounds, seeds = (list(grouped(pairs, key).values()) for key in (_processes_of, _seed_of))
    evidence = Evidence(blocks=len(pairs), seeds=len(seeds), rounds=len(rounds))
    if obstacles := list(design.design_problems(len(rounds), len(seeds), "paired")):
        return evidence._replace(
            log_ratio=log_ratio(costs(pairs, _elapsed)) if pairs else None,
            obstacles=obstacles,
            costs=_mean_costs(pairs, _elapsed),
            can_improve=all(one.code == "too_few_blocks" for one in obstacles),
        ), _elapsed
    estimate, cost = _narrower(lambda it: ratio_of_means([costs(one, it) for one in rounds]), pairs)
    can_improve = True
    if len(seeds) > 1:
        by_seed = ratio_of_means([costs(one, cost) for one in seeds])
        can_improve = by_seed.width() < _SEEDS_DOMINATE * estimate.width()
        estimate = with_variance_of(*sorted([estimate, by_seed], key=lambda one: -one.width()))
    return evidence._replace(
        log_ratio=estimate.center,
        estimate=estimate,
        costs=_mean_costs(pairs, cost),
        can_improve=can_improve,
    ), cost


def _mean_costs(pairs: Sequence[Pair], cost: Cost) -> Costs | tuple[None, None]:
    if len({pair.subject.machine for pair in pairs}) != 1:
        return None, None
    return fmean([cost(a) for a, _ in pairs]), fmean([cost(b) for _, b in pairs])


def _costs_of(pairs: Sequence[Pair]) -> UnitCosts:
    speeds = _speeds(sample for pair in pairs for sample in pair)

    def costs(unit: Sequence[Pair], cost: Cost) -> list[Costs]:
        return [(cost(a) * speeds[a.machine], cost(b) * speeds[b.machine]) for a, b in unit]

    return costs


def _elapsed(sample: Sample) -> float:
    return sample.time_ns


def _without_stall(sample: Sample) -> float:
    return sample.time_ns - (sample.stall_ns or 0)


def _narrower(
    estimate_from: Callable[[Cost], RatioEstimate], samples: Iterable[Iterable[Sample]]
) -> tuple[RatioEstimate, Cost]:
    """Take the stalls out of the times, if all are known and that narrows the interval.

    It doesn't for code that works until a deadline, which a stall makes no longer.
    """
    are_known = all(one.stall_ns is not None for some in samples for one in some)
    costs = [_elapsed, _without_stall] if are_known else [_elapsed]
    return min(((estimate_from(it), it) for it in costs), key=lambda choice: choice[0].width())


def _one_sided(pairs: Sequence[Pair], cost: Cost) -> float:
    """Return what the stalls that were taken out add to the log ratio, if chance can't explain it.

    Other work that ran beside both sides explains it too, since the scheduler holds up long
    stretches of computing more than short ones.
    """
    lesser, greater = sorted(fmean(it.load for it in side) for side in zip(*pairs, strict=True))
    if lesser > max(_BUSY_CPUS, greater / _LIKE_LOAD):
        return 0
    shifts = [math.log(a.time_ns / cost(a) * cost(b) / b.time_ns) for a, b in pairs]
    mean, freedom = fmean(shifts), len(shifts) - 1
    variance = fmean([(shift - mean) ** 2 for shift in shifts]) / freedom
    return mean if RatioEstimate(mean, variance, freedom).is_significant(ERROR_RATE) else 0


def _speeds(samples: Iterable[Sample]) -> dict[str, float]:
    """Return a factor for each machine's times, so that a slow machine weighs no more."""
    return {
        machine: math.exp(-fmean([math.log(_without_stall(sample)) for sample in own]))
        for machine, own in grouped(samples, lambda sample: sample.machine).items()
    }


def _seed_of(pair: Pair) -> Hashable:
    return pair.subject.repetition


def _processes_of(pair: Pair) -> Hashable:
    return pair.subject.process, pair.baseline.process


def _shares(subject: Sequence[Sample], baseline: Sequence[Sample]) -> dict[Hashable, float]:
    return shares_of([("subject", one.process) for one in subject]) | shares_of(
        [("baseline", one.process) for one in baseline]
    )


def _enough_processes(pairs: Sequence[Pair], shares: Sequence[dict[Hashable, float]]) -> bool:
    # Units that all draw on the same processes show nothing of how processes differ.
    fewest = min(
        len({pair.subject.process for pair in pairs}),
        len({pair.baseline.process for pair in pairs}),
        len({frozenset(unit) for unit in shares}),
    )
    return fewest >= design.MIN_PROCESSES


def _allow_for_drift(estimate: RatioEstimate, pairs: Sequence[Pair], cost: Cost) -> RatioEstimate:
    """Raise the standard error to what the run's steady drift adds, in the order that was drawn.

    If the draw puts one side second in nearly every block, drift gives nearly the same ratio each
    time, and their scatter understates the doubt.
    """
    slopes = [
        math.log(math.prod(map(cost, later)) / math.prod(map(cost, earlier))) / distance
        for run in grouped(pairs, lambda pair: _block(pair.subject)[:2]).values()
        for earlier, later in pairwise(run)
        if (distance := sum(b.position - a.position for a, b in zip(earlier, later, strict=True)))
    ]
    bias = median(slopes or [0]) * fmean([a.position - b.position for a, b in pairs])
    return estimate._replace(variance=max(estimate.variance, bias**2))


def weigh_runs(subject: Series, baseline: Series) -> Evidence:
    """Weigh series from two runs, which share no blocks and are matched by machine and seed."""
    after, before = (
        grouped(series.samples, lambda sample: (sample.machine, sample.seed))
        for series in (subject, baseline)
    )
    shared = [key for key in after if key in before]
    if not shared:
        return Evidence(obstacles=[Reason("runs_differ", "the runs share no seed on any machine")])
    sides = [[sample for key in shared for sample in run[key]] for run in (after, before)]
    if any(sample.time_ns <= 0 for side in sides for sample in side):
        return Evidence(obstacles=[Reason("not_measured", "values that reach zero have no ratio")])
    blocks, speeds = min(map(len, sides)), _speeds(sides[0] + sides[1])
    seeds = list(grouped(shared, lambda key: key[1]).values())
    used = [
        [[one for key in keys for one in run[key]] for keys in seeds] for run in (after, before)
    ]
    processes = [list(grouped(side, lambda sample: sample.process).values()) for side in sides]

    def mean(samples: Sequence[Sample], cost: Cost) -> float:
        return fmean([cost(sample) * speeds[sample.machine] for sample in samples])

    def means(keys: Iterable[tuple[str, int]], cost: Cost) -> list[Costs]:
        return [(mean(after[key], cost), mean(before[key], cost)) for key in keys]

    def across_seeds(cost: Cost) -> RatioEstimate:
        shares = list(map(_shares, *used))
        return allow_for_sharing(ratio_of_means([means(keys, cost) for keys in seeds]), shares)

    def across_processes(cost: Cost) -> RatioEstimate:
        later, earlier = (
            ratio_of_means([[(mean([one], cost), 1) for one in own] for own in side])
            for side in processes
        )
        return quotient(later, earlier)

    by_seed = len(seeds) > 1 and not subject.is_paired  # whose seeds all share their processes
    estimate_from, units = (across_seeds, used) if by_seed else (across_processes, processes)
    fewest = min(len({frozenset(one.process for one in own) for own in side}) for side in units)
    obstacles = list(design.design_problems(blocks, len(seeds)))
    if not obstacles and fewest < design.MIN_PROCESSES:
        obstacles = [design.TOO_FEW_PROCESSES]
    if obstacles:
        return Evidence(log_ratio(means(shared, _elapsed)), None, obstacles, blocks, len(seeds))
    estimate, _ = _narrower(estimate_from, sides)
    return Evidence(estimate.center, estimate, (), blocks, len(seeds))


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: defaultdict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
