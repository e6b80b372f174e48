"""The regression gate's rule, and the smallest difference that a machine can resolve."""

import math
from collections.abc import Sequence

from metewand_daemon.analysis.findings import Comparison, Decision, Outcome
from metewand_daemon.analysis.memory import memory_of
from metewand_daemon.analysis.naming import Names
from metewand_daemon.analysis.reasons import MANIFEST_REMEDIES
from metewand_daemon.analysis.units import (
    format_count,
    format_failures,
    format_interval,
    format_ratio,
    format_threshold,
)

EXIT_STATUS: dict[Outcome, int] = {"pass": 0, "fail": 1, "attempts_failed": 5, "cannot_tell": 6}

# A difference of this many margins is found 9 times in 10: (1.96 + 1.28) / 1.96.
_RELIABLE_MARGINS = 1.65

_Finding = tuple[Comparison, str]


def decide(
    comparisons: Sequence[Comparison],
    threshold: float | None,
    memory_threshold: float | None = None,
) -> Decision:
    """Decide the gate: failed attempts come first, then a proven regression, then any doubt."""
    names = Names(comparisons)
    ordered = sorted(comparisons, key=badness, reverse=True)

    def decision(
        outcome: Outcome, message: str, details: list[str], repetitions: int | None = None
    ) -> Decision:
        return Decision(
            outcome=outcome,
            exit_status=EXIT_STATUS[outcome],
            threshold=threshold,
            memory_threshold=memory_threshold,
            message=message,
            details=details,
            repetitions=repetitions,
        )

    def told(*findings: tuple[str, list[_Finding]]) -> tuple[str, list[str]]:
        """Give the sentence of each kind of finding that there is, and a line for each finding."""
        total = format_count(len(comparisons), "comparison")
        return (
            " ".join(f"{kind} in {len(some)} of {total}." for kind, some in findings if some),
            [f"{names.benchmark(one)}: {text}" for _, some in findings for one, text in some],
        )

    if failures := [f"{names.benchmark(one)}: {it}" for one in ordered for it in _failures(one)]:
        message = "Attempts failed, so the times prove nothing."
        if not any(one.failures for one in ordered):
            message += " They fail only on the revision's code: have the benchmark work on both."
        return decision("attempts_failed", message, failures)
    if not comparisons:
        return decision("cannot_tell", "Nothing was compared.", [])
    slower, maybe_slower = _judge_times(ordered, threshold)
    bigger, maybe_bigger = _judge_memory(ordered, memory_threshold)
    time, memory = format_threshold(threshold or 0), format_threshold(memory_threshold or 0)
    if slower or bigger:
        worse = "Slower or larger" if any(one.unit for one in comparisons) else "Slower"
        found = (f"{worse} by more than {time}", slower), (f"Bigger by more than {memory}", bigger)
        return decision("fail", *told(*found))
    if not (maybe_slower or maybe_bigger):
        kept = [f"slower by {time} or more"] * (threshold is not None)
        kept += [f"bigger by more than {memory} and 1 MiB"] * (memory_threshold is not None)
        return decision("pass", f"Nothing is {', or '.join(kept)}.", [])

    message, details = told(
        (f"Can't rule out a slowdown of {time}", maybe_slower),
        (f"Can't rule out {memory} more memory", maybe_bigger),
    )
    needs = [need for one, _ in maybe_slower if (need := _repetitions_needed(one, threshold or 0))]
    repetitions, key = max(needs, default=(None, ""))
    if any(one.settled is False for one, _ in (*maybe_slower, *maybe_bigger)):
        message += " More time may tell: raise --budget."
    elif repetitions:
        message += f" About {repetitions} repetitions would tell: set {key}: {repetitions}."
    return decision("cannot_tell", message, details, repetitions)


def badness(one: Comparison) -> tuple[bool, bool, float, float]:
    """Rank a comparison: failures are worst, then slowdowns, then growth in memory."""
    memory, is_slower = memory_of(one), one.verdict == "slower"
    growth = memory.memory_ratio if memory and memory.is_notable and not is_slower else 1
    return bool(one.failures or one.baseline_failures), is_slower, max(growth, 1), one.ratio or 1


def _judge_times(
    comparisons: Sequence[Comparison], threshold: float | None
) -> tuple[list[_Finding], list[_Finding]]:
    """Return the comparisons that are surely too slow, and those that may be."""
    if threshold is None:
        return [], []
    limit = 1 + threshold
    return (
        [(one, _figures(one)) for one in comparisons if one.interval and one.interval[0] > limit],
        [(one, doubt) for one in comparisons if (doubt := _doubt(one, limit))],
    )


def _judge_memory(
    comparisons: Sequence[Comparison], threshold: float | None
) -> tuple[list[_Finding], list[_Finding]]:
    """Return the comparisons that are surely too big, and those that may be."""
    if threshold is None:
        return [], []
    found: dict[bool | None, list[_Finding]] = {True: [], None: [], False: []}
    for one in comparisons:
        if memory := memory_of(one):
            found[memory.exceeds(threshold)].append((one, memory.describe()))
        elif one.unit is None:
            found[None].append((one, "its memory was not measured"))
    return found[True], found[None]


def _failures(one: Comparison) -> list[str]:
    revision = one.baseline.removeprefix(f"{one.implementation}@")
    sides = (f"at {revision}, ", one.baseline_failures), ("", one.failures)
    return [where + format_failures(codes) for where, codes in sides if codes]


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
