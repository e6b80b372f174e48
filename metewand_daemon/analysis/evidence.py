"""What two series say about their ratio, counting only evidence that is independent.

Within a run, each block gives one log ratio. Blocks are then merged into units: by seed where
there are several, and otherwise by the pair of processes that measured them. Units may still
share a process, as when one serves the end of a block and the start of the next; the estimate
allows for that.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple, TypeVar

from metewand_daemon.analysis import design
from metewand_daemon.analysis.estimate import (
    MAX_TRIMMED,
    Estimate,
    allow_for_sharing,
    shares_of,
    trimmed_mean,
    weighted_sum,
)
from metewand_daemon.analysis.series import Sample, Series

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class Evidence(NamedTuple):
    """Either an estimate, or the obstacle to one and perhaps a bare log ratio."""

    log_ratio: float | None = None
    estimate: Estimate | None = None
    obstacle: str | None = None
    blocks: int = 0
    seeds: int = 0


class Pair(NamedTuple):
    subject: Sample
    baseline: Sample
    log_ratio: float


def pair_up(subject: Series, baseline: Series) -> list[Pair]:
    """The blocks in which both sides were accepted on one machine."""
    partners = {_block(sample): sample for sample in baseline.samples}
    return [
        Pair(sample, partner, math.log(sample.time_ns / partner.time_ns))
        for sample in subject.samples
        if (partner := partners.get(_block(sample)))
    ]


def _block(sample: Sample) -> tuple[str, int, int]:
    return sample.machine, sample.repetition, sample.measurement


def weigh_pairs(pairs: Sequence[Pair], by_seed: bool) -> Evidence:
    seeds = len({pair.subject.repetition for pair in pairs})
    units = list(grouped(pairs, _seed_of if by_seed else _processes_of).values())
    values = [median([pair.log_ratio for pair in unit]) for unit in units]
    shares = [
        shares_of([("subject", pair.subject.process) for pair in unit])
        | shares_of([("baseline", pair.baseline.process) for pair in unit])
        for unit in units
    ]
    obstacle = design.repetition_problem(len(pairs), seeds)
    if not obstacle and not _enough_processes(pairs, shares):
        obstacle = design.TOO_FEW_PROCESSES
    if obstacle:
        typical = median([pair.log_ratio for pair in pairs]) if pairs else None
        return Evidence(typical, None, obstacle, len(pairs), seeds)

    estimate = allow_for_sharing(trimmed_mean(values), shares)
    estimate = estimate._replace(variance=max(estimate.variance, _drift_variance(pairs)))
    return Evidence(estimate.center, estimate, None, len(pairs), seeds)


def _seed_of(pair: Pair) -> Hashable:
    return pair.subject.repetition


def _processes_of(pair: Pair) -> Hashable:
    return pair.subject.process, pair.baseline.process


def _enough_processes(pairs: Sequence[Pair], shares: Sequence[dict[Hashable, float]]) -> bool:
    # Units that all draw on the same processes show nothing of how processes differ.
    fewest = min(
        len({pair.subject.process for pair in pairs}),
        len({pair.baseline.process for pair in pairs}),
        len({frozenset(unit) for unit in shares}),
    )
    return fewest >= design.MIN_PROCESSES


def _drift_variance(pairs: Sequence[Pair]) -> float:
    """The variance that steady drift alone gives the mean, over the orders that were possible.

    If the draw puts one side second in nearly every block, drift gives nearly the same log ratio
    each time, and their scatter understates the doubt. So this is the variance's floor.
    """
    slopes = [
        (_level(later) - _level(earlier)) / (_position(later) - _position(earlier))
        for run in grouped(pairs, lambda pair: _block(pair.subject)[:2]).values()
        for earlier, later in pairwise(run)
        if _position(later) > _position(earlier)
    ]
    gaps = sum((pair.subject.position - pair.baseline.position) ** 2 for pair in pairs)
    kept = len(pairs) * (1 - 2 * MAX_TRIMMED)  # trimming may leave only blocks of one order
    return median(slopes) ** 2 * gaps / kept**2 if slopes else 0.0


def _level(pair: Pair) -> float:
    return math.log(pair.subject.time_ns * pair.baseline.time_ns) / 2


def _position(pair: Pair) -> float:
    return (pair.subject.position + pair.baseline.position) / 2


def weigh_runs(subject: Series, baseline: Series) -> Evidence:
    """Series from two runs share no blocks, so they are matched by machine and seed alone."""
    after, before = (
        grouped(series.samples, lambda sample: (sample.machine, sample.seed))
        for series in (subject, baseline)
    )
    shared = [key for key in after if key in before]
    if not shared:
        return Evidence(obstacle="the runs share no seed on any machine: use the same seed in both")
    sides = [[sample for key in shared for sample in run[key]] for run in (after, before)]
    blocks, seeds = min(map(len, sides)), len({seed for _, seed in shared})
    shifts = {key: _mean_log(after[key]) - _mean_log(before[key]) for key in shared}
    bare = Evidence(median(shifts.values()), None, None, blocks, seeds)
    if obstacle := design.repetition_problem(blocks, seeds):
        return bare._replace(obstacle=obstacle)
    if seeds > 1:
        estimate = _across_seeds(shifts, after, before)
    else:
        estimate = _across_processes([(after[key], before[key]) for key in shared])
    if estimate is None:
        return bare._replace(obstacle=design.TOO_FEW_PROCESSES)
    return bare._replace(log_ratio=estimate.center, estimate=estimate)


def _across_seeds(
    shifts: dict[tuple[str, int], float], *runs: dict[tuple[str, int], list[Sample]]
) -> Estimate | None:
    units = grouped(shifts, lambda key: key[1]).values()
    shares: list[dict[Hashable, float]] = [{} for _ in units]
    for side, run in enumerate(runs):
        used = [
            shares_of([(side, sample.process) for key in unit for sample in run[key]])
            for unit in units
        ]
        if len({frozenset(unit) for unit in used}) < design.MIN_PROCESSES:
            return None
        shares = [so_far | more for so_far, more in zip(shares, used, strict=True)]
    values = [fmean(shifts[key] for key in unit) for unit in units]
    return allow_for_sharing(trimmed_mean(values), shares)


def _across_processes(machines: Sequence[tuple[list[Sample], list[Sample]]]) -> Estimate | None:
    """Yuen's two-sample estimate from one figure a process, averaged over the machines."""
    shifts = []
    for sides in machines:
        after, before = (
            [_mean_log(own) for own in grouped(side, lambda sample: sample.process).values()]
            for side in sides
        )
        if min(len(after), len(before)) >= design.MIN_PROCESSES:
            shifts.append(weighted_sum((1, trimmed_mean(after)), (-1, trimmed_mean(before))))
    return weighted_sum(*((1 / len(shifts), shift) for shift in shifts)) if shifts else None


def _mean_log(samples: Sequence[Sample]) -> float:
    return fmean([math.log(sample.time_ns) for sample in samples])


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: defaultdict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
