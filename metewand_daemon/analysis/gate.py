"""The regression gate's rule, and the smallest difference that a machine can resolve."""

import math
from collections.abc import Sequence

from metewand_daemon.analysis.reasons import MANIFEST_REMEDIES
from metewand_daemon.analysis.results import Comparison, Decision, Outcome
from metewand_daemon.analysis.units import (
    format_count,
    format_failures,
    format_interval,
    format_ratio,
)

EXIT_STATUS: dict[Outcome, int] = {"pass": 0, "fail": 1, "attempts_failed": 5, "cannot_tell": 6}

# A difference of this many margins is found 9 times in 10: (1.96 + 1.28) / 1.96.
_RELIABLE_MARGINS = 1.65


def decide(comparisons: Sequence[Comparison], threshold: float) -> Decision:
    """Decide the gate: failed attempts come first, then a proven slowdown, then any doubt."""
    limit, allowed = 1 + threshold, f"{100 * threshold:g}%"

    def decision(
        outcome: Outcome, message: str, details: list[str], repetitions: int | None = None
    ) -> Decision:
        return Decision(
            outcome=outcome,
            exit_status=EXIT_STATUS[outcome],
            threshold=threshold,
            message=message,
            details=details,
            repetitions=repetitions,
        )

    if failures := [line for one in comparisons for line in _failures(one)]:
        return decision("attempts_failed", "Attempts failed, so the times prove nothing.", failures)
    if slower := [one for one in comparisons if one.interval and one.interval[0] > limit]:
        message = f"Slower by more than {allowed} in {_share(slower, comparisons)}."
        return decision("fail", message, [_finding(one, _figures(one)) for one in slower])
    if not comparisons:
        return decision("cannot_tell", "Nothing was compared.", [])
    unsure = [one for one in comparisons if _doubt(one, limit)]
    if not unsure:
        return decision("pass", f"Nothing is slower by {allowed} or more.", [])

    message = f"Can't rule out a slowdown of {allowed} in {_share(unsure, comparisons)}."
    needs = [need for one in unsure if (need := _repetitions_needed(one, threshold))]
    repetitions, key = max(needs, default=(None, ""))
    if any(one.settled is False for one in unsure):
        message += " More time may tell: raise --budget."
    elif repetitions:
        message += f" About {repetitions} repetitions would tell: set {key}: {repetitions}."
    return decision(
        "cannot_tell", message, [_finding(one, _doubt(one, limit)) for one in unsure], repetitions
    )


def _share(some: Sequence[Comparison], comparisons: Sequence[Comparison]) -> str:
    return f"{len(some)} of {format_count(len(comparisons), 'comparison')}"


def _failures(one: Comparison) -> list[str]:
    sides = (one.baseline_label, one.baseline_failures), (one.label, one.failures)
    return [f"{name} in {one.title}: {format_failures(codes)}" for name, codes in sides if codes]


def _doubt(one: Comparison, limit: float) -> str | None:
    """Say what keeps a comparison from passing, if anything does."""
    if one.interval is None:
        return one.reason
    if one.interval[1] >= limit:
        return _figures(one)
    if any(low > limit for low, _ in one.call_ranges):
        finding = "first calls and later calls fall on different sides of the threshold"
        return f"{finding}: {MANIFEST_REMEDIES['first_call_differs']}"
    return None


def _figures(one: Comparison) -> str:
    return f"{format_ratio(one.ratio)} ({format_interval(one.interval)})"


def _finding(one: Comparison, text: str | None) -> str:
    return f"{one.label} in {one.title}: {text}"


def _repetitions_needed(one: Comparison, threshold: float) -> tuple[int, str] | None:
    """Estimate the repetitions that would decide, as a margin shrinks with their square root."""
    if one.interval is None or one.ratio is None or one.machines_disagree or one.settled is False:
        return None
    low, high = one.interval
    if high < 1 + threshold:  # the doubt is of a kind that repetitions don't clear
        return None
    limit = math.log1p(threshold)
    margin = math.log(one.ratio / low if one.ratio > 1 + threshold else high / one.ratio)
    # The ratio is itself in doubt. Taking one that fell right on the threshold at its word would
    # ask for endless repetitions.
    distance = max(abs(math.log(one.ratio) - limit), min(margin, limit or margin) / 2)
    done, key = one.blocks, "measurement-repetitions"
    if one.seeds > 1:
        done, key = one.seeds, "implementation-repetitions"
    needed = 2 * done * (margin / distance if distance else 1) ** 2
    step = max(5, 10 ** (math.floor(math.log10(needed)) - 1))
    return math.ceil(needed / step) * step, key


def smallest_resolvable(same_against_same: Comparison) -> float | None:
    """Return the slowdown, as a share, that a run like this one would find about 9 times in 10.

    None if the run gave no interval; its `reason` says why.
    """
    ratio, interval = same_against_same.ratio, same_against_same.interval
    if ratio is None or interval is None:
        return None
    # If identical work was told apart, a difference of that size means nothing here.
    bias = 0.0 if interval[0] <= 1 <= interval[1] else abs(math.log(ratio))
    return math.expm1(bias + _RELIABLE_MARGINS * math.log(interval[1] / interval[0]) / 2)
