"""A run's verdicts: getting them from a job, and showing them in a terminal."""

from collections.abc import Callable

from msgspec.structs import replace

from metewand_daemon.analysis import units
from metewand_daemon.analysis.compare import compare
from metewand_daemon.analysis.gate import Decision, decide
from metewand_daemon.analysis.results import Comparison, Result, Row, Table
from metewand_daemon.analysis.summary import Summary
from metewand_daemon.cli.rendering.tables import Column, figures, show, show_table, text
from metewand_daemon.cli.rendering.terminal import one_line, say
from metewand_daemon.client import Job
from metewand_daemon.planning.manifest import decode_manifest
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.protocol.jobs import JobInfo

_VERDICT_STYLES = {"faster": "green", "slower": "red", "inconclusive": "yellow", "baseline": "dim"}
_MEDIAN_HEADERS = {"cpu_time": "CPU median", "implementation_time": "Execute median"}
_TIME_DESIGN = ("time", "this machine")  # the experiment and dataset that `time` makes up


def planned_order(job: Job) -> list[str]:
    """The ids of a run's candidates, as its manifest orders them."""
    spec = job.details().spec
    plan = make_plan(decode_manifest(spec.manifest), spec.experiments)
    return [candidate.id for experiment in plan.experiments for candidate in experiment.candidates]


def revision_of(job: Job) -> str | None:
    """What the run was measured against."""
    gate = job.details().spec.gate
    return gate.revision if gate else None


def compare_run(job: Job, baseline: str | None = None) -> Result:
    result = compare(job.attempts(), baseline, planned_order(job), against=revision_of(job))
    is_from_time = {(one.experiment, one.dataset) for one in result.comparisons} == {_TIME_DESIGN}
    return _without_manifest(result) if is_from_time else result


def _without_manifest(result: Result) -> Result:
    """Advice that a user of `time` can follow: it has options, and neither keys nor seeds."""
    comparisons = [
        replace(one, reason=one.reason.replace("measurement-repetitions", "--runs"))
        for one in result.comparisons
    ]
    notes = [note for note in result.notes if "implementation-repetitions" not in note]
    return replace(result, comparisons=comparisons, notes=notes)


def decision_on(job: Job, info: JobInfo, result: Result) -> Decision | None:
    """The regression gate's, if the run has one and was measured to its end."""
    gate = job.details().spec.gate
    is_complete = info.progress and info.progress.finished == info.progress.total
    if gate is None or gate.threshold is None or not is_complete:
        return None
    return decide(result.comparisons, gate.threshold)


def show_decision(decision: Decision) -> None:
    say()
    say(decision.message, wrap=True)
    for detail in decision.details:
        say(f"- {one_line(detail)}", wrap=True, hang=2)


def show_comparison(result: Result) -> None:
    if not result.summaries:
        say("No attempts were recorded.")
    tables = result.tables()
    for index, table in enumerate(tables):
        show(*[""] * bool(index), text(table.title, "bold"))
        show_table(*_columns(table))
        for doubt in table.doubts():
            say(f"- {one_line(doubt)}", wrap=True, hang=2)
    if result.notes:
        say()
    for note in result.notes:
        say(one_line(note), wrap=True)


def _columns(table: Table) -> list[Column]:
    rows = table.rows
    summaries = [row.summary for row in rows if row.summary]

    def measured(cell: Callable[[Summary], str]) -> list[str]:
        return [cell(row.summary) if row.summary else units.UNKNOWN for row in rows]

    def compared(cell: Callable[[Comparison], str]) -> list[str]:
        return [cell(row.comparison) if row.comparison else "" for row in rows]

    def metric(name: str) -> Column:
        is_figure = not any(isinstance(each.metrics.get(name), str) for each in summaries)
        return Column(
            name, measured(lambda one: units.format_value(one.metrics.get(name))), is_figure
        )

    median = _MEDIAN_HEADERS.get(summaries[0].primary_time if summaries else "", "Median")
    return [
        Column("Implementation", [row.label for row in rows]),
        figures(median, measured(lambda one: units.format_time(one.median_ns))),
        figures("±", measured(lambda one: "" if one.spread is None else _percent(one.spread))),
        figures("vs base", compared(lambda one: units.format_ratio(one.ratio))),
        figures(
            "95% interval",
            compared(lambda one: units.format_interval(one.interval) if one.interval else ""),
        ),
        Column("Verdict", [_verdict(row) for row in rows], styles=_VERDICT_STYLES),
        figures("Failed", measured(_failed)),
        *map(metric, dict.fromkeys(name for each in summaries for name in each.metrics)),
    ]


def _percent(share: float) -> str:
    return units.format_percent(share) if share >= 0.01 else f"{share:.1%}"


def _verdict(row: Row) -> str:
    return row.comparison.verdict if row.comparison else "baseline" if row.is_baseline else ""


def _failed(summary: Summary) -> str:
    failed = sum(summary.failures.values())
    return f"{failed:,}/{summary.attempts:,}" if failed else ""
