"""From pairs of series to verdicts whose intervals all hold together, 19 times in 20."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import median
from typing import Any, NamedTuple

from metewand_daemon.analysis.design import MIN_TIMED_REGION_NS
from metewand_daemon.analysis.estimate import ERROR_RATE, quotient
from metewand_daemon.analysis.evidence import Evidence, grouped, pair_up, weigh_pairs, weigh_runs
from metewand_daemon.analysis.first_calls import Interval, ratio_range
from metewand_daemon.analysis.reasons import (
    Reason,
    ReasonCode,
    Remedies,
    format_reasons,
    with_remedies,
)
from metewand_daemon.analysis.results import Comparison, MachineRatio, Verdict
from metewand_daemon.analysis.series import Series
from metewand_daemon.analysis.summary import subject_of, summary_of, typical_metrics
from metewand_daemon.analysis.units import (
    format_count,
    format_failures,
    format_percent,
    format_time,
)

# Two runs can't show how far the machine moved between them, so their interval allows this much.
BETWEEN_RUNS_ALLOWANCE = 0.10


class Match(NamedTuple):
    """Two series to compare, and the evidence about their ratio."""

    subject: Series
    baseline: Series
    evidence: Evidence
    machines: dict[str, Evidence]  # by daemon, if several took part
    interleaved: bool = True


def within_run(subject: Series, baseline: Series) -> Match:
    pairs = pair_up(subject, baseline)
    by_seed = len({pair.subject.repetition for pair in pairs}) > 1
    design = by_seed, subject.first.context.scheduling.run_order
    machines = grouped(pairs, lambda pair: pair.subject.machine)
    each = {key: weigh_pairs(own, *design) for key, own in machines.items() if len(machines) > 1}
    return Match(
        subject, baseline, _obstructed(weigh_pairs(pairs, *design), subject, baseline), each
    )


def across_runs(subject: Series, baseline: Series, disturbed: bool) -> Match:
    policies = [series.first.context.execution_policy for series in (subject, baseline)]
    obstacles = [
        Reason("runs_differ", f"the runs differ in {key.replace('_', '-')}")
        for key in ("primary_time", "timing_scope")
        if policies[0].get(key) != policies[1].get(key)
    ]
    if disturbed:
        obstacles += [
            Reason("not_interleaved", "a run was disturbed and they were not interleaved")
        ]
    evidence = _obstructed(weigh_runs(subject, baseline), subject, baseline, *obstacles)
    return Match(subject, baseline, evidence, {}, interleaved=False)


def _obstructed(evidence: Evidence, subject: Series, baseline: Series, *more: Reason) -> Evidence:
    """Add the obstacles that lie in the two series. All are named, so one more run clears them."""
    sides = subject, baseline
    failures = [_failures_of(side) for side in sides if side.failures]
    if empty := [side for side in sides if not side.samples]:
        obstacles = failures or [Reason("not_measured", f"{empty[0].label} has no measured time")]
    else:
        obstacles = [*more, *(_left_threads(*sides) or _brevity(*sides)), *evidence.obstacles]
        if evidence.obstacles or any(one.code == "process_left_running" for one in failures):
            obstacles = failures + obstacles
    return evidence._replace(estimate=None, obstacles=obstacles) if obstacles else evidence


def _left_threads(*sides: Series) -> list[Reason]:
    finding = "left a thread working, so its times leave out some of its work"
    labels = [side.label for side in sides if side.left_thread_working]
    return [Reason("thread_left_working", f"{label} {finding}") for label in labels]


def _brevity(*sides: Series) -> Iterator[Reason]:
    region, name = min(
        (median([sample.time_ns * sample.calls for sample in side.samples]), side.label)
        for side in sides
    )
    if region < MIN_TIMED_REGION_NS:
        yield Reason(
            "too_brief", f"the timed region of {name} is {format_time(region)}, under 100 µs"
        )


def _failures_of(series: Series, consequence: str = "") -> Reason:
    finding = (
        f"{series.label} failed {series.failures.total():,} of "
        f"{format_count(series.attempts, 'attempt')} ({format_failures(series.failures)})"
    )
    if series.failures["process_left_running"]:
        return Reason("process_left_running", f"{finding}, so its times leave out some of its work")
    return Reason("failed_attempts", finding + consequence)


def judge(matches: Sequence[Match], remedies: Remedies) -> list[Comparison]:
    """Give each match its verdict. Those that can have one share the error rate (Bonferroni)."""
    tested = sum(match.evidence.estimate is not None for match in matches)
    return [_judge(match, ERROR_RATE / max(tested, 1), remedies) for match in matches]


def _judge(match: Match, error_rate: float, remedies: Remedies) -> Comparison:
    subject, baseline, evidence = match.subject, match.baseline, match.evidence
    machines = [
        MachineRatio(subject.machines[daemon].host, daemon, own.blocks, math.exp(own.log_ratio))
        for daemon, own in sorted(match.machines.items())
        if own.log_ratio is not None
    ]
    interval, disagree, reasons = None, False, [*evidence.obstacles]
    verdict: Verdict = "inconclusive"
    if estimate := evidence.estimate:
        low, high = estimate.bounds(error_rate)
        allowance = 0 if match.interleaved else math.log1p(BETWEEN_RUNS_ALLOWANCE)
        low += min(0, evidence.one_sided_stall) - allowance
        high += max(0, evidence.one_sided_stall) + allowance
        bounds = [math.exp(low), math.exp(high)]
        if disagree := _machines_disagree(match, error_rate):
            bounds += [machine.ratio for machine in machines]
        interval = min(bounds), max(bounds)
        verdict, reason = _verdict(match, interval, disagree)
        reasons = [reason]
    calls = _call_ranges(subject, baseline)
    ranges = [*calls, interval or (1, 1)]
    if any(low > 1 for low, _ in ranges) and any(high < 1 for _, high in ranges):
        finding = "first calls and later calls would give opposite verdicts"
        reasons = [Reason("first_call_differs", finding), *evidence.obstacles]
        verdict, interval = "inconclusive", None
    reasons = with_remedies(reasons, remedies)
    return Comparison(
        **subject_of(subject),
        **_figures(subject, ""),
        **_figures(baseline, "baseline_"),
        baseline=baseline.name,
        baseline_parameters=baseline.first.parameters.implementation,
        ratio=None if evidence.log_ratio is None else math.exp(evidence.log_ratio),
        interval=interval,
        verdict=verdict,
        reason=format_reasons(reasons),
        reasons=reasons,
        call_ranges=calls,
        blocks=evidence.blocks,
        seeds=evidence.seeds,
        machines=machines,
        machines_disagree=disagree,
    )


def _verdict(match: Match, interval: Interval, disagree: bool) -> tuple[Verdict, Reason]:
    low, high = interval
    seeds = match.evidence.seeds
    basis = f"{match.evidence.blocks:,} blocks, " + (f"{seeds} seeds" if seeds > 1 else "one seed")
    code: ReasonCode = "unresolved_seeds" if seeds > 1 else "unresolved"
    if not match.interleaved:
        basis, code = f"{basis}; the runs were not interleaved", "not_interleaved"
    if low <= 1 <= high:
        if disagree:
            finding = "the machines disagree on which is faster"
            return "inconclusive", Reason("machines_disagree", finding)
        finding = f"any difference is under {format_percent(max(high, 1 / low) - 1)} ({basis})"
        if (estimate := match.evidence.estimate) and estimate.rests_on_outliers():
            finding = f"a few slow attempts leave the mean in doubt ({basis})"
        return "inconclusive", Reason(code, finding)
    # Timeouts and crashes remove a side's worst times, so every kind of failure counts here.
    winner = match.subject if high < 1 else match.baseline
    if winner.failures:
        return "inconclusive", _failures_of(winner, ", so it can't win")
    if high < 1:
        return "faster", Reason("decided", f"the whole interval is below 1 ({basis})")
    return "slower", Reason("decided", f"the whole interval is above 1 ({basis})")


def _machines_disagree(match: Match, error_rate: float) -> bool:
    estimates = [own.estimate for own in match.machines.values() if own.estimate]
    gaps = [quotient(one, other) for one, other in combinations(estimates, 2)]
    return any(gap.is_significant(error_rate / len(gaps)) for gap in gaps)


def _call_ranges(subject: Series, baseline: Series) -> list[Interval]:
    """Return the ranges of the first calls' ratio and of the later calls', on each machine.

    There are none unless the two differ widely, or if warm-ups say that only later calls count.
    """
    ranges = []
    for daemon in sorted(subject.machines.keys() & baseline.machines.keys()):
        own, other = subject.machines[daemon].calls, baseline.machines[daemon].calls
        is_open = own.first and other.first and not (own.has_warmups and other.has_warmups)
        if is_open and (own.wide_apart() or other.wide_apart()):
            ranges += [ratio_range(own.first, other.first), ratio_range(own.later, other.later)]
    return ranges


def _figures(series: Series, prefix: str) -> dict[str, Any]:
    """Return one side's fields of a comparison. Times of several machines are never pooled."""
    summary = summary_of(series, *series.machines) if len(series.machines) == 1 else None
    times = "median_ns", "mean_ns", "stall_ns", "first_call_ns", "later_call_ns"
    figures = {name: summary and getattr(summary, name) for name in times} | {
        "attempts": series.attempts,
        "failures": dict(series.failures),
        "metrics": typical_metrics(series),
    }
    return {prefix + name: figure for name, figure in figures.items()}
