"""What `compare` returns. As JSON, these are the command's result."""

from typing import Any, Literal

from msgspec import Struct

from metewand_daemon.analysis.summary import Subject, Summary
from metewand_daemon.analysis.units import label

Verdict = Literal["faster", "slower", "inconclusive"]


class MachineRatio(Struct, frozen=True):
    host: str
    daemon: str
    blocks: int
    ratio: float


class Comparison(Subject, frozen=True, kw_only=True):
    baseline: str
    baseline_parameters: dict[str, Any]
    ratio: float | None  # above 1 is slower; None if the two were never both accepted
    interval: tuple[float, float] | None  # None where the design supports none
    verdict: Verdict
    reason: str
    median_ns: float | None  # None also where several machines took part
    baseline_median_ns: float | None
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

    @property
    def baseline_label(self) -> str:
        return label(self.baseline, self.baseline_parameters)


class Row(Struct, frozen=True):
    """A line of a table: a baseline, a comparison with one, or either on a further machine."""

    label: str
    summary: Summary | None  # None for a candidate that is yet to run
    comparison: Comparison | None = None
    is_baseline: bool = False


class Table(Struct, frozen=True):
    title: str
    rows: list[Row]

    def doubts(self) -> list[str]:
        """Why rows are inconclusive, with each reason given once."""
        names: dict[str, list[str]] = {}
        for row in self.rows:
            if row.comparison and row.comparison.verdict == "inconclusive":
                names.setdefault(row.comparison.reason, []).append(row.comparison.label)
        lines = [(", ".join(labels), reason) for reason, labels in names.items()]
        return [
            f"{why}." if why.startswith(f"{who} failed") else f"{who}: {why}." for who, why in lines
        ]


class Result(Struct, frozen=True, kw_only=True):
    comparisons: list[Comparison]
    summaries: list[Summary]  # of every candidate, baselines included
    notes: list[str]
    interleaved: bool
    disturbed: bool

    def tables(self) -> list[Table]:
        """The result as people read it: a table for each experiment, dataset and problem."""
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
