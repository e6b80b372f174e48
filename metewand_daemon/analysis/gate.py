"""The regression gate's rule, and the smallest difference that a machine can resolve."""

import math
import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from metewand_daemon.analysis import design
from metewand_daemon.analysis.results import Comparison
from metewand_daemon.analysis.units import (
    format_count,
    format_failures,
    format_interval,
    format_ratio,
)
from metewand_daemon.errors import UsageError

Outcome = Literal["pass", "fail", "cannot_tell", "attempts_failed"]

EXIT_STATUS: dict[Outcome, int] = {"pass": 0, "fail": 1, "attempts_failed": 5, "cannot_tell": 6}

# A difference of this many margins is found 9 times in 10: (1.96 + 1.28) / 1.96.
_RELIABLE_MARGINS = 1.65


class Decision(Struct, frozen=True, kw_only=True):
    outcome: Outcome
    exit_status: int
    threshold: float
    message: str
    details: list[str]  # a line for each comparison that led to the outcome
    repetitions: int | None = None  # about how many would decide, if more would


def parse_threshold(text: str) -> float:
    """`5%` is 0.05. A bare number is refused, since 0.5 and 1.05 can each be read two ways."""
    if not (match := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*", text)):
        raise UsageError(f'--fail-if-slower takes a percentage such as 5%, not "{text}".')
    return float(match[1]) / 100


def design_problem(
    run_order: str,
    worker_reuse: bool,
    measurement_repetitions: int,
    implementation_repetitions: int,
    definitions: int = 2,
) -> str | None:
    """Why an experiment could give no verdict whatever it measured, or None if it could.

    `definitions` counts its implementations, twins included, whatever their parameters.
    """
    blocks = measurement_repetitions * implementation_repetitions
    problems = [
        design.SEQUENTIAL if run_order == "sequential" else None,
        design.repetition_problem(blocks, implementation_repetitions),
        design.TOO_FEW_PROCESSES if worker_reuse and definitions == 1 else None,
    ]
    return "; ".join(filter(None, problems)) or None


def decide(comparisons: Sequence[Comparison], threshold: float) -> Decision:
    """Failed attempts come first, then a proven slowdown, then doubt. Only what is left passes."""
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
        return decision("fail", message, [_finding(one) for one in slower])
    if not comparisons:
        return decision("cannot_tell", "Nothing was compared.", [])
    unsure = [one for one in comparisons if not (one.interval and one.interval[1] < limit)]
    if not unsure:
        return decision("pass", f"Nothing is slower by {allowed} or more.", [])

    message = f"Can't rule out a slowdown of {allowed} in {_share(unsure, comparisons)}."
    needs = [need for one in unsure if (need := _repetitions_needed(one, threshold))]
    repetitions, key = max(needs, default=(None, ""))
    if repetitions:
        message += f" About {repetitions} repetitions would tell: set {key}: {repetitions}."
    return decision("cannot_tell", message, [_finding(one) for one in unsure], repetitions)


def _share(some: Sequence[Comparison], comparisons: Sequence[Comparison]) -> str:
    return f"{len(some)} of {format_count(len(comparisons), 'comparison')}"


def _failures(one: Comparison) -> list[str]:
    sides = (one.baseline_label, one.baseline_failures), (one.label, one.failures)
    return [f"{name} in {one.title}: {format_failures(codes)}" for name, codes in sides if codes]


def _finding(one: Comparison) -> str:
    if one.interval is None:
        return f"{one.label} in {one.title}: {one.reason}"
    figures = f"{format_ratio(one.ratio)} ({format_interval(one.interval)})"
    return f"{one.label} in {one.title}: {figures}"


def _repetitions_needed(one: Comparison, threshold: float) -> tuple[int, str] | None:
    """A margin shrinks with the square root of the repetitions."""
    if one.interval is None or one.ratio is None or one.machines_disagree:
        return None
    margin, limit = _margin(one.interval), math.log1p(threshold)
    # The ratio is itself in doubt. Taking one that fell right on the threshold at its word would
    # ask for endless repetitions.
    distance = max(abs(math.log(one.ratio) - limit), min(margin, limit or margin) / 2)
    done, key = one.blocks, "measurement-repetitions"
    if one.seeds > 1:
        done, key = one.seeds, "implementation-repetitions"
    needed = 2 * done * (margin / distance if distance else 1) ** 2
    step = max(5, 10 ** (math.floor(math.log10(needed)) - 1))
    return math.ceil(needed / step) * step, key


def _margin(interval: tuple[float, float]) -> float:
    return math.log(interval[1] / interval[0]) / 2


def smallest_resolvable(same_against_same: Comparison) -> float | None:
    """The slowdown, as a share, that a run like this one would find about 9 times in 10.

    None if the run gave no interval; its `reason` says why.
    """
    ratio, interval = same_against_same.ratio, same_against_same.interval
    if ratio is None or interval is None:
        return None
    # If identical work was told apart, a difference of that size means nothing here.
    bias = 0.0 if interval[0] <= 1 <= interval[1] else abs(math.log(ratio))
    return math.expm1(bias + _RELIABLE_MARGINS * _margin(interval))
