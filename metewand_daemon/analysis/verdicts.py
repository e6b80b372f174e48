"""From pairs of series to verdicts whose intervals all hold together, 19 times in 20."""

import math
from collections.abc import Sequence
from itertools import combinations
from statistics import median
from typing import NamedTuple

from metewand_daemon.analysis import design
from metewand_daemon.analysis.estimate import weighted_sum
from metewand_daemon.analysis.evidence import Evidence, grouped, pair_up, weigh_pairs, weigh_runs
from metewand_daemon.analysis.results import Comparison, MachineRatio, Verdict
from metewand_daemon.analysis.series import Series
from metewand_daemon.analysis.summary import subject_of, typical_metrics
from metewand_daemon.analysis.units import format_count, format_failures, format_percent

ERROR_RATE = 0.05
# Two runs can't show how far the machine moved between them, so their interval allows this much.
BETWEEN_RUNS_ALLOWANCE = 0.10


class Match(NamedTuple):
    subject: Series
    baseline: Series
    evidence: Evidence
    machines: dict[str, Evidence]  # by daemon, if several took part
    interleaved: bool = True


def within_run(subject: Series, baseline: Series) -> Match:
    pairs = pair_up(subject, baseline)
    by_seed = len({pair.subject.repetition for pair in pairs}) > 1
    evidence = weigh_pairs(pairs, by_seed)
    machines = grouped(pairs, lambda pair: pair.subject.machine)
    each = {key: weigh_pairs(own, by_seed) for key, own in machines.items() if len(machines) > 1}
    sequential = subject.first.context.scheduling.run_order == "sequential"
    obstacles = [design.SEQUENTIAL if sequential else None, _brevity(subject, baseline)]
    return Match(subject, baseline, _obstructed(evidence, subject, baseline, obstacles), each)


def across_runs(subject: Series, baseline: Series, disturbed: bool) -> Match:
    policies = [series.first.context.execution_policy for series in (subject, baseline)]
    obstacles = [
        f"the runs differ in {key.replace('_', '-')}: use the same in both"
        for key in ("primary_time", "timing_scope")
        if policies[0].get(key) != policies[1].get(key)
    ]
    if disturbed:
        obstacles.append("a run was disturbed and they were not interleaved: use run --against")
    evidence = _obstructed(
        weigh_runs(subject, baseline), subject, baseline, [*obstacles, _brevity(subject, baseline)]
    )
    return Match(subject, baseline, evidence, {}, interleaved=False)


def _brevity(*sides: Series) -> str | None:
    regions = [
        (median([sample.time_ns * sample.loops for sample in samples]), series.label)
        for series in sides
        if (samples := series.samples)
    ]
    region, name = min(regions, default=(math.inf, ""))
    return design.brevity_problem(name, region)


def _obstructed(
    evidence: Evidence, subject: Series, baseline: Series, obstacles: Sequence[str | None]
) -> Evidence:
    """Name every obstacle at once, so that one more run is enough to clear them."""
    failures = [_failures_of(side) for side in (subject, baseline) if side.failures]
    if empty := [side for side in (subject, baseline) if not side.samples]:
        obstacles = failures or [f"{empty[0].label} has no measured time"]
    elif evidence.obstacle:
        obstacles = [*failures, *obstacles, evidence.obstacle]
    obstacle = "; ".join(filter(None, obstacles))
    return evidence._replace(estimate=None, obstacle=obstacle) if obstacle else evidence


def _failures_of(series: Series) -> str:
    return (
        f"{series.label} failed {series.failures.total():,} of "
        f"{format_count(series.attempts, 'attempt')} ({format_failures(series.failures)})"
    )


def judge(matches: Sequence[Match]) -> list[Comparison]:
    """Bonferroni's correction: the comparisons that can give a verdict share the error rate."""
    tested = sum(match.evidence.estimate is not None for match in matches)
    return [_judge(match, ERROR_RATE / max(tested, 1)) for match in matches]


def _judge(match: Match, error_rate: float) -> Comparison:
    subject, baseline, evidence = match.subject, match.baseline, match.evidence
    machines = [
        MachineRatio(subject.machines[daemon].host, daemon, own.blocks, math.exp(own.log_ratio))
        for daemon, own in sorted(match.machines.items())
        if own.log_ratio is not None
    ]
    interval, disagree = None, False
    verdict: Verdict = "inconclusive"
    reason = evidence.obstacle or ""
    if estimate := evidence.estimate:
        margin = estimate.margin(error_rate)
        if not match.interleaved:
            margin += math.log1p(BETWEEN_RUNS_ALLOWANCE)
        bounds = [math.exp(estimate.center - margin), math.exp(estimate.center + margin)]
        if disagree := _machines_disagree(match, error_rate):
            bounds += [machine.ratio for machine in machines]
        interval = min(bounds), max(bounds)
        verdict, reason = _verdict(match, interval, disagree)
    return Comparison(
        **subject_of(subject),
        baseline=baseline.name,
        baseline_parameters=baseline.first.parameters.implementation,
        ratio=None if evidence.log_ratio is None else math.exp(evidence.log_ratio),
        interval=interval,
        verdict=verdict,
        reason=reason,
        median_ns=_median_time(subject),
        baseline_median_ns=_median_time(baseline),
        blocks=evidence.blocks,
        seeds=evidence.seeds,
        attempts=subject.attempts,
        baseline_attempts=baseline.attempts,
        failures=dict(subject.failures),
        baseline_failures=dict(baseline.failures),
        metrics=typical_metrics(subject),
        baseline_metrics=typical_metrics(baseline),
        machines=machines,
        machines_disagree=disagree,
    )


def _verdict(match: Match, interval: tuple[float, float], disagree: bool) -> tuple[Verdict, str]:
    low, high = interval
    seeds = match.evidence.seeds
    basis = f"{match.evidence.blocks:,} blocks, " + (f"{seeds} seeds" if seeds > 1 else "one seed")
    if not match.interleaved:
        basis += "; the runs were not interleaved"
    if low <= 1 <= high:
        if disagree:
            return "inconclusive", "the machines disagree on which is faster"
        key = "implementation-repetitions" if seeds > 1 else "measurement-repetitions"
        remedy = f"raise {key}" if match.interleaved else "use run --against"
        bound = format_percent(max(high, 1 / low) - 1)
        return "inconclusive", f"any difference is under {bound} ({basis}): {remedy} to see finer"
    # Timeouts and crashes remove a side's worst times, so every kind of failure counts here.
    winner = match.subject if high < 1 else match.baseline
    if winner.failures:
        return "inconclusive", f"{_failures_of(winner)}, so it can't win: mend that first"
    if high < 1:
        return "faster", f"the whole interval is below 1 ({basis})"
    return "slower", f"the whole interval is above 1 ({basis})"


def _machines_disagree(match: Match, error_rate: float) -> bool:
    estimates = [own.estimate for own in match.machines.values() if own.estimate]
    gaps = [weighted_sum((1, one), (-1, other)) for one, other in combinations(estimates, 2)]
    return any(abs(gap.center) > gap.margin(error_rate / len(gaps)) for gap in gaps)


def _median_time(series: Series) -> float | None:
    times = [sample.time_ns for sample in series.samples]
    return median(times) if times and len(series.machines) == 1 else None
