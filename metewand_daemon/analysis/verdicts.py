"""From pairs of series to verdicts whose intervals all hold together, 19 times in 20."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import median
from typing import Any, NamedTuple

from metewand_daemon.analysis.design import MIN_TIMED_REGION_NS
from metewand_daemon.analysis.estimate import ERROR_RATE, RatioEstimate, quotient
from metewand_daemon.analysis.evidence import (
    Evidence,
    Pair,
    grouped,
    pair_up,
    weigh_pairs,
    weigh_rounds,
    weigh_runs,
)
from metewand_daemon.analysis.findings import Comparison, MachineRatio, Verdict
from metewand_daemon.analysis.first_calls import Interval, ratio_range
from metewand_daemon.analysis.goals import Goal
from metewand_daemon.analysis.memory import compare_memory
from metewand_daemon.analysis.reasons import (
    PAIRED_REMEDIES,
    Reason,
    ReasonCode,
    Remedies,
    format_reasons,
    with_remedies,
)
from metewand_daemon.analysis.sequential import bounds_at_any_stop, rate_of_one_look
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
    goal: Goal | None = None  # if the data decided when measuring stopped


class Conclusion(NamedTuple):
    verdict: Verdict
    reasons: Sequence[Reason]
    interval: Interval | None = None
    settled: bool = True  # more rounds are not needed, or would not help
    machines_disagree: bool = False


def within_run(subject: Series, baseline: Series, goal: Goal | None = None) -> Match:
    pairs = pair_up(subject, baseline)
    by_seed = len({pair.subject.repetition for pair in pairs}) > 1

    def weigh(some: Sequence[Pair]) -> Evidence:
        if subject.is_paired:
            return weigh_rounds(some, all(it.takes_turns or it.unit for it in (subject, baseline)))
        return weigh_pairs(some, by_seed, subject.first.context.scheduling.run_order)

    machines = grouped(pairs, lambda pair: pair.subject.machine)
    each = {key: weigh(own) for key, own in machines.items() if len(machines) > 1}
    return Match(subject, baseline, _obstructed(weigh(pairs), subject, baseline), each, goal=goal)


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
        lasting = failures or [Reason("not_measured", f"{empty[0].label} has no measured time")]
        return evidence._replace(estimate=None, obstacles=lasting, can_improve=False)
    lasting = [*more, *(_left_threads(*sides) or _brevity(*sides))]
    if evidence.obstacles or any(one.code == "process_left_running" for one in failures):
        obstacles = [*failures, *lasting, *evidence.obstacles]
    elif not (obstacles := lasting):
        return evidence
    can_improve = evidence.can_improve and bool(evidence.obstacles) and not lasting
    return evidence._replace(estimate=None, obstacles=obstacles, can_improve=can_improve)


def _left_threads(*sides: Series) -> list[Reason]:
    finding = "left a thread working, so its times leave out some of its work"
    labels = [side.label for side in sides if side.left_thread_working]
    return [Reason("thread_left_working", f"{label} {finding}") for label in labels]


def _brevity(*sides: Series) -> Iterator[Reason]:
    region, name = min(
        (median([sample.time_ns * sample.calls for sample in side.samples]), side.label)
        for side in sides
    )
    if region < MIN_TIMED_REGION_NS and not sides[0].unit:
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
    planned = [match.goal.comparisons for match in matches if match.goal]
    return [_describe(it, conclude(it, max(1, tested, *planned)), remedies) for it in matches]


def conclude(match: Match, comparisons: int) -> Conclusion:
    """Say what is known of a match that shares the run's error rate with so many."""
    evidence = match.evidence
    conclusion = Conclusion("inconclusive", evidence.obstacles, settled=not evidence.can_improve)
    if estimate := evidence.estimate:
        low, high = _bounds(match, estimate, comparisons)
        bounds = [math.exp(low), math.exp(high)]
        if disagree := _machines_disagree(match, comparisons):
            bounds += [machine.ratio for machine in _machine_ratios(match)]
        conclusion = _conclusion(match, estimate, (min(bounds), max(bounds)), disagree)
    ranges = [*_call_ranges(match.subject, match.baseline), conclusion.interval or (1, 1)]
    if any(low > 1 for low, _ in ranges) and any(high < 1 for _, high in ranges):
        finding = "first calls and later calls would give opposite verdicts"
        reasons = [Reason("first_call_differs", finding), *evidence.obstacles]
        return Conclusion("inconclusive", reasons, None, True, conclusion.machines_disagree)
    return conclusion


def own_interval(evidence: Evidence, goal: Goal | None) -> Interval | None:
    """Return the interval of a series' mean time, from `weigh_alone`."""
    if evidence.estimate is None:
        return None
    low, high = _interval(evidence.estimate, ERROR_RATE, evidence.rounds, goal)
    return math.exp(low), math.exp(high)


def _interval(
    estimate: RatioEstimate, error_rate: float, rounds: int, goal: Goal | None
) -> Interval:
    return bounds_at_any_stop(estimate, error_rate, rounds) if goal else estimate.bounds(error_rate)


def _bounds(match: Match, estimate: RatioEstimate, comparisons: int) -> Interval:
    """Return the interval of the log ratio.

    Many comparisons give many chances to claim a false difference, but none to pass a gate falsely,
    which takes them all. So where width costs rounds, they widen it only towards 1, and no further.
    """
    evidence = match.evidence
    low, high = _interval(estimate, ERROR_RATE / comparisons, evidence.rounds, match.goal)
    if match.goal and comparisons > 1:
        own_low, own_high = _interval(estimate, ERROR_RATE, evidence.rounds, match.goal)
        low, high = min(own_low, max(low, 0)), max(own_high, min(high, 0))
    allowance = 0 if match.interleaved else math.log1p(BETWEEN_RUNS_ALLOWANCE)
    stall = evidence.one_sided_stall
    return low + min(0, stall) - allowance, high + max(0, stall) + allowance


def _conclusion(
    match: Match, estimate: RatioEstimate, interval: Interval, disagree: bool
) -> Conclusion:
    goal, ratio, settled = match.goal, math.exp(estimate.center), True
    verdict, reason = _verdict(match, interval)
    if verdict == "inconclusive" and disagree:
        reason = Reason("machines_disagree", "the machines disagree on which is faster")
    elif goal and goal.is_met(ratio, interval):
        if verdict == "inconclusive" and goal.threshold is not None:
            reason = Reason("within_threshold", reason.finding)
    elif goal and match.evidence.can_improve:
        settled = goal.is_clear(interval) and goal.is_met(ratio, _unstretched(interval, match))
        if verdict == "inconclusive":
            reason = Reason("unsettled", reason.finding)
        elif not goal.is_clear(interval):
            finding = f"it is not settled yet ({_basis(match)})"
            verdict, reason = "inconclusive", Reason("unsettled", finding)
    # Timeouts and crashes remove a side's worst times, so every kind of failure counts here.
    subject, baseline = match.subject, match.baseline
    favoured = {"faster": [subject], "slower": [baseline], "same": [subject, baseline]}
    if failed := [side for side in favoured.get(verdict, []) if side.failures]:
        consequence = ", so it can't " + ("tie" if verdict == "same" else "win")
        verdict, reason, settled = "inconclusive", _failures_of(failed[0], consequence), True
    elif (
        goal and goal.memory_threshold is not None and (memory := compare_memory(subject, baseline))
    ):
        settled &= memory.exceeds(goal.memory_threshold) is not None
    return Conclusion(verdict, [reason], interval, settled, disagree)


def _unstretched(interval: Interval, match: Match) -> Interval:
    """Take off the allowance for one-sided stalls, which no number of rounds makes smaller."""
    factor = math.exp(match.evidence.one_sided_stall)
    return interval[0] / min(1, factor), interval[1] / max(1, factor)


def _verdict(match: Match, interval: Interval) -> tuple[Verdict, Reason]:
    (low, high), basis = interval, _basis(match)
    reach = max(high, 1 / low) - 1
    at_most = f"any difference is under {format_percent(reach)} ({basis})"
    if reach > 1:
        at_most = f"the times vary too widely to tell ({basis})"
    if match.goal and match.goal.is_same(interval):
        return "same", Reason("decided", at_most)
    if high < 1:
        return "faster", Reason("decided", f"the whole interval is below 1 ({basis})")
    if low > 1:
        return "slower", Reason("decided", f"the whole interval is above 1 ({basis})")
    if (estimate := match.evidence.estimate) and estimate.rests_on_outliers():
        at_most = f"a few slow attempts leave the mean in doubt ({basis})"
    code: ReasonCode = "unresolved_seeds" if match.evidence.seeds > 1 else "unresolved"
    return "inconclusive", Reason(code if match.interleaved else "not_interleaved", at_most)


def _basis(match: Match) -> str:
    evidence = match.evidence
    seeds = f", {evidence.seeds} seeds" if evidence.seeds > 1 else ""
    if evidence.rounds:
        return f"{evidence.rounds:,} rounds{seeds}"
    basis = f"{evidence.blocks:,} blocks{seeds or ', one seed'}"
    return basis if match.interleaved else f"{basis}; the runs were not interleaved"


def _machine_ratios(match: Match) -> list[MachineRatio]:
    hosts = match.subject.machines
    return [
        MachineRatio(hosts[daemon].host, daemon, own.blocks, math.exp(own.log_ratio))
        for daemon, own in sorted(match.machines.items())
        if own.log_ratio is not None
    ]


def _machines_disagree(match: Match, comparisons: int) -> bool:
    estimates = [own.estimate for own in match.machines.values() if own.estimate]
    gaps = [quotient(one, other) for one, other in combinations(estimates, 2)]
    error_rate = ERROR_RATE / comparisons
    if match.goal:
        error_rate = rate_of_one_look(error_rate, match.evidence.rounds)
    return any(gap.is_significant(error_rate / len(gaps)) for gap in gaps)


def _call_ranges(subject: Series, baseline: Series) -> list[Interval]:
    """Return the ranges of the first calls' ratio and of the later calls', on each machine.

    There are none unless the two differ widely, or if warm-ups say that only later calls count.
    Paired order says so too, but nobody asked for that, so it doesn't excuse a cached result.
    """
    ranges = []
    for daemon in sorted(subject.machines.keys() & baseline.machines.keys()):
        own, other = subject.machines[daemon].calls, baseline.machines[daemon].calls
        if not (own.first and other.first) or (own.has_warmups and other.has_warmups):
            continue
        if subject.is_paired:
            matters = own.seems_cached(other) or other.seems_cached(own)
        else:
            matters = bool(own.wide_apart() or other.wide_apart())
        if matters:
            ranges += [ratio_range(own.first, other.first), ratio_range(own.later, other.later)]
    return ranges


def _describe(match: Match, conclusion: Conclusion, remedies: Remedies) -> Comparison:
    subject, baseline, evidence = match.subject, match.baseline, match.evidence
    reasons = with_remedies(conclusion.reasons, _suitable(remedies, match))
    return Comparison(
        **subject_of(subject),
        **_figures(subject, ""),
        **_figures(baseline, "baseline_"),
        baseline=baseline.name,
        baseline_parameters=baseline.first.parameters.implementation,
        ratio=None if evidence.log_ratio is None else math.exp(evidence.log_ratio),
        interval=conclusion.interval,
        verdict=conclusion.verdict,
        reason=format_reasons(reasons),
        reasons=reasons,
        call_ranges=_call_ranges(subject, baseline),
        blocks=evidence.blocks,
        seeds=evidence.seeds,
        machines=_machine_ratios(match),
        machines_disagree=conclusion.machines_disagree,
        cost_ns=evidence.costs[0],
        baseline_cost_ns=evidence.costs[1],
        settled=conclusion.settled if match.goal else None,
        **(memory._asdict() if (memory := compare_memory(subject, baseline)) else {}),
    )


def _suitable(remedies: Remedies, match: Match) -> Remedies:
    """Leave out the advice that doesn't apply to this design."""
    suitable = {**remedies, **PAIRED_REMEDIES} if match.subject.is_paired else {**remedies}
    if match.goal:
        suitable.pop("too_few_blocks", None)
        if match.goal.threshold is not None:
            suitable["unsettled"] = "raise --budget"
    return suitable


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
