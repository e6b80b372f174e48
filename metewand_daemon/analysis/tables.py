"""Sorts a run's summaries and comparisons into the rows of tables.

- Against a revision or an earlier run, one table has a row for each benchmark, the worst first.
- Otherwise rivals share a table, and so do all the benchmarks that have no rival.
- A suite has one table, in which each group of rivals has a heading.
"""

from collections.abc import Container, Sequence

from msgspec import Struct

from metewand_daemon.analysis.evidence import grouped
from metewand_daemon.analysis.findings import Comparison
from metewand_daemon.analysis.gate import badness
from metewand_daemon.analysis.naming import Names
from metewand_daemon.analysis.summary import Subject, Summary
from metewand_daemon.planning.short_form import NO_DATASET


class Row(Struct, frozen=True):
    """A candidate on one machine, or with neither summary nor comparison, a heading."""

    label: str
    summary: Summary | None = None  # None for a candidate that is yet to run
    comparison: Comparison | None = None
    role: str = ""  # what stands for a verdict without a comparison: "baseline" or "new"
    before: Summary | None = None  # its twin's

    @property
    def is_baseline(self) -> bool:
        return self.role == "baseline"


class Table(Struct, frozen=True):
    title: str
    rows: list[Row]
    is_of_rivals: bool = False  # or else of benchmarks
    has_twins: bool = False  # so that a row has both sides


def arrange(
    summaries: Sequence[Summary], comparisons: Sequence[Comparison], new: Container[str]
) -> list[Table]:
    if comparisons and all(map(_revision_of, comparisons)):
        return [_twins_table(summaries, comparisons, new)]
    names, machines = Names([*summaries, *comparisons]), _machine_names(summaries)
    unshown = {(one.experiment, one.candidate, one.label): one for one in comparisons}
    baselines = {(one.title, one.baseline_label) for one in comparisons}
    compared = {one.title for one in comparisons}
    lone, rivals = list[Row](), dict[str, Table]()

    def rows_of(one: Subject) -> list[Row]:
        return rivals.setdefault(one.title, Table(names.title(one), [], is_of_rivals=True)).rows

    for one in summaries:
        place = f" on {machines[one.daemon]}" * (len(machines) > 1)
        if one.title in compared:
            comparison = unshown.pop((one.experiment, one.candidate, one.label), None)
            role = "baseline" * ((one.title, one.label) in baselines)
            rows_of(one).append(Row(names.label(one) + place, one, comparison, role))
        else:
            lone.append(
                Row(names.benchmark(one) + place, one, role="new" * (one.implementation in new))
            )
    for comparison in unshown.values():
        rows_of(comparison).append(Row(names.label(comparison), None, comparison))
    if len(rivals) + len(lone) > 1 and all(one.dataset == NO_DATASET for one in summaries):
        headed = (row for table in rivals.values() for row in (Row(table.title), *table.rows))
        return [Table("", [*lone, *headed])]
    return [*rivals.values(), *([Table("", lone)] if lone else [])]


def _twins_table(
    summaries: Sequence[Summary], comparisons: Sequence[Comparison], new: Container[str]
) -> Table:
    """Times are those of one machine: the first that measured the benchmark."""
    added = [one for one in summaries if one.implementation in new]
    names, machines = Names([*comparisons, *added]), _machine_names(summaries)
    found = grouped(summaries, lambda one: (one.title, one.label))
    revision = min(map(_revision_of, comparisons), key=len)
    rows = []
    for one in sorted(comparisons, key=badness, reverse=True):
        summary = next(iter(found.get((one.title, one.label), ())), None)
        twins = found.get((one.title, one.baseline_label), ())
        before = next((it for it in twins if not summary or it.daemon == summary.daemon), None)
        label = names.benchmark(one) + f" vs {_revision_of(one)}" * (_revision_of(one) != revision)
        if summary and len(machines) > 1:
            label += f" (times of {machines[summary.daemon]})"
        rows.append(Row(label, summary, one, before=before))
    rows += [Row(names.benchmark(one), one, role="new") for one in added]
    return Table("", rows, has_twins=True)


def _revision_of(one: Comparison) -> str:
    """Give what follows NAME@ in the name of a twin, and nothing for another baseline."""
    start, _, revision = one.baseline.partition(f"{one.implementation}@")
    return "" if start else revision


def _machine_names(summaries: Sequence[Summary]) -> dict[str, str]:
    machines = {summary.daemon: summary.host for summary in summaries}
    if len(set(machines.values())) < len(machines):  # several daemons under one host name
        return {daemon: f"{host}/{daemon[:6]}" for daemon, host in machines.items()}
    return machines
