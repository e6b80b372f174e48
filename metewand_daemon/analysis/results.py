"""A run's verdicts as data. As JSON, these are the result of `run` and `compare`."""

import math
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from metewand_daemon.analysis.reasons import Reason
from metewand_daemon.analysis.summary import Subject, Summary
from metewand_daemon.analysis.units import format_time, label

Verdict = Literal["same", "faster", "slower", "inconclusive"]
Outcome = Literal["pass", "fail", "cannot_tell", "attempts_failed"]

NOTABLE_GAP = 0.05  # between a median and another time, as a share


class MachineRatio(Struct, frozen=True):
    host: str
    daemon: str
    blocks: int
    ratio: float


class Comparison(Subject, frozen=True, kw_only=True):
    baseline: str
    baseline_parameters: dict[str, Any]
    ratio: float | None  # of mean costs; above 1 is slower; None if never both accepted
    interval: tuple[float, float] | None  # None where the design supports none
    verdict: Verdict
    reason: str  # the reasons as text
    reasons: list[Reason]
    call_ranges: list[tuple[float, float]]  # first calls' ratio, then later calls', if they differ
    median_ns: float | None  # times are as in a summary, and None where several machines took part
    baseline_median_ns: float | None
    mean_ns: float | None
    baseline_mean_ns: float | None
    stall_ns: float | None
    baseline_stall_ns: float | None
    first_call_ns: float | None
    baseline_first_call_ns: float | None
    later_call_ns: float | None
    baseline_later_call_ns: float | None
    blocks: int  # those in which both sides were accepted
    seeds: int
    attempts: int
    baseline_attempts: int
    failures: dict[str, int]
    baseline_failures: dict[str, int]
    metrics: dict[str, Any]
    baseline_metrics: dict[str, Any]
    machines: list[MachineRatio]  # empty unless several took part
    machines_disagree: bool
    cost_ns: float | None = None  # the means that the ratio is of; None across machines or runs
    baseline_cost_ns: float | None = None
    settled: bool | None = None  # with `auto`: whether it needs no more rounds

    @property
    def baseline_label(self) -> str:
        return label(self.baseline, self.baseline_parameters)


class Decision(Struct, frozen=True, kw_only=True):
    """What the regression gate made of a run."""

    outcome: Outcome
    exit_status: int
    threshold: float
    message: str
    details: list[str]  # a line for each comparison that led to the outcome
    repetitions: int | None = None  # about how many would decide, if more would


class Row(Struct, frozen=True):
    """A line of a table: a baseline, a comparison with one, or either on a further machine."""

    label: str
    summary: Summary | None  # None for a candidate that is yet to run
    comparison: Comparison | None = None
    is_baseline: bool = False


class Table(Struct, frozen=True):
    title: str
    rows: list[Row]

    def further_times(self) -> dict[str, list[str]]:
        """Return the columns of times without which the medians would mislead, by heading."""
        decided = [
            abs(math.log(one.ratio))
            for row in self.rows
            if (one := row.comparison) and one.ratio and one.verdict in ("faster", "slower")
        ]
        # Gaps of under a third of a difference can't add up to medians that contradict it.
        gap = min([NOTABLE_GAP, *(difference / 3 for difference in decided)])
        shown: dict[str, str] = {}
        for summary in (row.summary for row in self.rows if row.summary):
            if not (median := summary.median_ns):
                continue
            is_stalled = (summary.stall_ns or 0) > gap * median
            if is_stalled or abs((summary.mean_ns or median) - median) > gap * median:
                shown["mean_ns"] = "Mean"
            if is_stalled:
                shown["stall_ns"] = "Stalled"
            if summary.first_call_ns:
                shown["first_call_ns"] = "First call"
            if abs((summary.later_call_ns or median) - median) > NOTABLE_GAP * median:
                shown["later_call_ns"] = "Later calls"
        return {
            shown[field]: [format_time(getattr(row.summary, field, None)) for row in self.rows]
            for field in Summary.__struct_fields__
            if field in shown
        }

    def doubts(self) -> list[str]:
        """Say why rows are inconclusive, with each reason given once."""
        names: dict[str, list[str]] = {}
        for row in self.rows:
            if row.comparison and row.comparison.verdict == "inconclusive":
                names.setdefault(row.comparison.reason, []).append(row.comparison.label)
        lines = [(", ".join(labels), reason) for reason, labels in names.items()]
        return [
            f"{why}." if why.startswith(f"{who} failed") else f"{who}: {why}." for who, why in lines
        ]


class Verdicts(Struct, frozen=True, kw_only=True):
    """All that comparing a run's attempts gives."""

    comparisons: list[Comparison]
    summaries: list[Summary]  # of every candidate, baselines included
    notes: list[str]
    interleaved: bool
    disturbed: bool
    gate: Decision | None = None  # if the run has a threshold, and was measured to its end

    def as_dict(self) -> dict[str, Any]:
        """Return the fields of a command's result, which has `gate` only if there is one."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def tables(self) -> list[Table]:
        """Arrange the rows for people, in a table for each experiment, dataset and problem."""
        unshown = {(one.experiment, one.candidate, one.label): one for one in self.comparisons}
        baselines = {(one.title, one.baseline_label) for one in self.comparisons}
        machines = {summary.daemon: summary.host for summary in self.summaries}
        if len(set(machines.values())) < len(machines):  # several daemons under one host name
            machines = {daemon: f"{host}/{daemon[:6]}" for daemon, host in machines.items()}
        tables: dict[str, list[Row]] = {}
        for summary in self.summaries:
            name = summary.label + f" on {machines[summary.daemon]}" * (len(machines) > 1)
            comparison = unshown.pop((summary.experiment, summary.candidate, summary.label), None)
            is_baseline = (summary.title, summary.label) in baselines
            tables.setdefault(summary.title, []).append(Row(name, summary, comparison, is_baseline))
        for comparison in unshown.values():
            tables.setdefault(comparison.title, []).append(Row(comparison.label, None, comparison))
        return [Table(title, rows) for title, rows in tables.items()]
