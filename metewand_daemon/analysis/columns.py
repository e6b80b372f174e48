"""The columns of a table of results, which are the same wherever it is shown."""

import math
from collections.abc import Callable, Iterator

from metewand_daemon.analysis import units
from metewand_daemon.analysis.blocks import Column, Grid, figures, first_few
from metewand_daemon.analysis.evidence import grouped
from metewand_daemon.analysis.findings import Comparison
from metewand_daemon.analysis.goals import margin
from metewand_daemon.analysis.memory import memory_of
from metewand_daemon.analysis.summary import Summary
from metewand_daemon.analysis.tables import Row, Table

NOTABLE_GAP = 0.05  # between a median and another time, as a share

VERDICT_STYLES = {
    **dict.fromkeys(("faster", "smaller"), "green"),
    **dict.fromkeys(("slower", "larger"), "red"),
    **dict.fromkeys(("baseline", "new"), "dim"),
    **dict.fromkeys(("same", "within limit"), "cyan"),
    "inconclusive": "yellow",
}
_VERDICTS_OF_AMOUNTS = {"faster": "smaller", "slower": "larger"}
_CLOCKS = {"cpu_time": "CPU ", "implementation_time": "Execute "}


def grid_of(table: Table) -> Grid:
    """Give a table's text, without the columns that are empty."""
    rows = table.rows
    headings = {row.label: "bold" for row in rows if not (row.summary or row.comparison)}
    key = Column(
        "Implementation" if table.is_of_rivals else "Benchmark",
        [row.label for row in rows],
        styles=headings,
        shares_prefixes=not (table.has_twins or table.is_of_rivals),
    )
    times, further = _both_sides(table) if table.has_twins else _one_side(table)
    columns = [
        *times,
        figures("Ratio", _compared(table, lambda one: units.format_ratio(one.ratio))),
        figures("95% interval", _compared(table, lambda it: units.format_interval(it.interval))),
        Column("Verdict", list(map(_verdict, rows)), styles=VERDICT_STYLES),
        *further,
    ]
    return Grid(table.title, [key, *(it for it in columns if set(it.cells) - {"", units.UNKNOWN})])


def doubts_of(table: Table) -> list[str]:
    """Say why rows are inconclusive, with each reason given once."""
    doubtful = [
        (one.reason, row.label)
        for row in table.rows
        if (one := row.comparison) and one.verdict == "inconclusive"
        if not _is_within_limit(one)
    ]
    lines = [
        (", ".join(first_few([label for _, label in same])), reason)
        for reason, same in grouped(doubtful, lambda doubt: doubt[0]).items()
    ]
    return first_few(
        [f"{why}." if why.startswith(f"{who} failed") else f"{who}: {why}." for who, why in lines]
    )


def _measured(table: Table, cell: Callable[[Summary], str]) -> list[str]:
    return [cell(row.summary) if row.summary else "" for row in table.rows]


def _compared(table: Table, cell: Callable[[Comparison], str]) -> list[str]:
    return [cell(row.comparison) if row.comparison else "" for row in table.rows]


def _verdict(row: Row) -> str:
    if not (one := row.comparison):
        return row.role
    if _is_within_limit(one):
        return "within limit"
    return _VERDICTS_OF_AMOUNTS.get(one.verdict, one.verdict) if one.unit else one.verdict


def _is_within_limit(one: Comparison) -> bool:
    """Say whether it passes the gate, which then didn't wait to tell `same` from `faster`."""
    return [reason.code for reason in one.reasons] == ["within_threshold"]


def _cost(summary: Summary | None, known: float | None = None) -> str:
    """Show the mean that a ratio is of, or else the nearest to it that there is."""
    if summary is None:
        return units.UNKNOWN
    return units.format_amount(known or summary.cost_ns or summary.mean_ns, summary.unit)


def _failed(summary: Summary | None) -> str:
    failed = sum(summary.failures.values()) if summary else 0
    return f"{failed:,}/{summary.attempts:,}" if summary and failed else ""


def _metric_names(table: Table) -> list[str]:
    summaries = (it for row in table.rows for it in (row.summary, row.before) if it)
    return list(dict.fromkeys(name for summary in summaries for name in summary.metrics))


def _both_sides(table: Table) -> tuple[list[Column], list[Column]]:
    """Give the two times, and the further columns, which are blank where there is no news."""
    rows = table.rows

    def change(
        header: str, cell: Callable[[Summary], str], matters: Callable[[Row], object] = bool
    ) -> Column:
        def both(row: Row) -> str:
            before, after = ((it and cell(it)) or units.UNKNOWN for it in (row.before, row.summary))
            return f"{before} → {after}" if {before, after} != {units.UNKNOWN} else ""

        return figures(header, [both(row) if matters(row) else "" for row in rows])

    def calls(header: str, field: str) -> Column:
        return change(
            header,
            lambda one: units.format_time(getattr(one, field) or one.median_ns),
            lambda row: row.comparison and row.comparison.call_ranges,
        )

    def metric(name: str) -> Column:
        def value(one: Summary) -> str:
            return units.format_value(one.metrics.get(name))

        def differs(row: Row) -> bool:
            return bool(row.before and row.summary and value(row.before) != value(row.summary))

        return change(name, value, differs)._replace(is_figure=False)

    costs = [
        (it.baseline_cost_ns, it.cost_ns) if (it := row.comparison) else (0, 0) for row in rows
    ]
    before = [_cost(row.before, cost) for row, (cost, _) in zip(rows, costs, strict=True)]
    after = [_cost(row.summary, cost) for row, (_, cost) in zip(rows, costs, strict=True)]
    memory = _compared(
        table, lambda one: it.describe() if (it := memory_of(one)) and it.is_notable else ""
    )
    return [figures("Before", before), figures("After", after)], [
        figures("Memory", memory),
        change("Failed", _failed),
        calls("First call", "first_call_ns"),
        calls("Later calls", "later_call_ns"),
        *map(metric, _metric_names(table)),
    ]


def _one_side(table: Table) -> tuple[list[Column], list[Column]]:
    """Give the columns of times that come before the ratio, and the further ones."""
    summaries = [row.summary for row in table.rows if row.summary]
    clock = _CLOCKS.get(summaries[0].primary_time, "") if summaries else ""
    further = _further_times(table)
    if any(one.cost_ns is not None for one in summaries):
        has_ratios = any(row.comparison for row in table.rows)
        times = [
            figures(f"{clock}mean" if clock else "Mean", _measured(table, _cost)),
            figures(
                "±", _measured(table, lambda one: _percent(one.interval and margin(one.interval)))
            )
            if has_ratios
            else figures(
                "95% interval",
                _measured(table, lambda one: units.format_range(one.interval, one.unit)),
            ),
        ]
        kept = "First call" if table.is_of_rivals else None
        further = {header: column for header, column in further.items() if header == kept}
    else:
        medians = _measured(table, lambda one: units.format_amount(one.median_ns, one.unit))
        # The mean takes the spread's place, so that the verdict still fits in 80 columns.
        spreads = figures("±", _measured(table, lambda one: _percent(one.spread)))
        times = [
            figures(f"{clock}median" if clock else "Median", medians),
            further.pop("Mean", spreads),
        ]

    def metric(name: str) -> Column:
        cells = _measured(
            table, lambda one: units.format_value(one.metrics[name]) if name in one.metrics else ""
        )
        return Column(
            name, cells, not any(isinstance(it.metrics.get(name), str) for it in summaries)
        )

    return times, [
        figures("Memory", list(_memory_cells(table))),
        *further.values(),
        figures("Failed", _measured(table, _failed)),
        *map(metric, _metric_names(table)),
    ]


def _memory_cells(table: Table) -> Iterator[str]:
    """Give the memory of all the rivals of any that differs notably from its baseline."""
    notable = {
        one.title
        for row in table.rows
        if (one := row.comparison) and (memory := memory_of(one)) and memory.is_notable
    }
    for row in table.rows:
        is_shown = row.summary and row.summary.title in notable
        yield units.format_size(row.summary.memory_bytes) if row.summary and is_shown else ""


def _further_times(table: Table) -> dict[str, Column]:
    """Return the columns of times without which the medians would mislead, by header."""
    decided = [
        abs(math.log(one.ratio))
        for row in table.rows
        if (one := row.comparison) and one.ratio and one.verdict in ("faster", "slower")
    ]
    # Gaps of under a third of a difference can't add up to medians that contradict it.
    gap = min([NOTABLE_GAP, *(difference / 3 for difference in decided)])
    shown: dict[str, str] = {}
    for summary in (row.summary for row in table.rows if row.summary):
        if not (median := summary.median_ns) or summary.unit:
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

    def column(field: str) -> Column:
        return figures(
            shown[field], _measured(table, lambda one: units.format_time(getattr(one, field)))
        )

    return {shown[field]: column(field) for field in Summary.__struct_fields__ if field in shown}


def _percent(share: float | None) -> str:
    if share is None:
        return ""
    return units.format_percent(share) if share >= 0.01 else f"{share:.1%}"
