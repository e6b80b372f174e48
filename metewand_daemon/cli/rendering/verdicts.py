"""A run's verdicts and the gate's decision, shown in a terminal."""

from collections.abc import Callable

from metewand_daemon.analysis import units
from metewand_daemon.analysis.results import Comparison, Decision, Row, Table, Verdicts
from metewand_daemon.analysis.summary import Summary
from metewand_daemon.cli.rendering.tables import Column, figures, show, show_table, text
from metewand_daemon.cli.rendering.terminal import one_line, say

_VERDICT_STYLES = {
    "same": "cyan",
    "faster": "green",
    "slower": "red",
    "inconclusive": "yellow",
    "baseline": "dim",
}
_MEDIAN_HEADERS = {"cpu_time": "CPU median", "implementation_time": "Execute median"}


def show_decision(decision: Decision) -> None:
    say()
    say(decision.message, wrap=True)
    for detail in decision.details:
        say(f"- {one_line(detail)}", wrap=True, hang=2)


def show_comparison(result: Verdicts) -> None:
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
    spread = measured(lambda one: "" if one.spread is None else _percent(one.spread))
    times = table.further_times()
    # The mean takes the spread's place, so that the verdict still fits in 80 columns.
    beside_median = figures("Mean", times.pop("Mean")) if "Mean" in times else figures("±", spread)
    return [
        Column("Implementation", [row.label for row in rows]),
        figures(median, measured(lambda one: units.format_time(one.median_ns))),
        beside_median,
        figures("vs base", compared(lambda one: units.format_ratio(one.ratio))),
        figures(
            "95% interval",
            compared(lambda one: units.format_interval(one.interval) if one.interval else ""),
        ),
        Column("Verdict", [_verdict(row) for row in rows], styles=_VERDICT_STYLES),
        *(figures(heading, cells) for heading, cells in times.items()),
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
