"""A table's rows drawn twice: each one's distribution of times, and its ratio with the interval."""

from collections.abc import Sequence

import numpy
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from metewand_daemon.analysis.report import canvas
from metewand_daemon.analysis.report.digest import Digest
from metewand_daemon.analysis.tables import Row, Table

MAX_ROWS = 40


def verdict_chart(
    table: Table, digest: Digest, colors: dict[str, str], threshold: float | None
) -> Markup | None:
    if not (height := height_of(table)):
        return None
    figure = Figure(figsize=(canvas.WIDE, height))
    draw_table(figure, table, digest, colors, threshold)
    return canvas.to_svg(figure)


def height_of(table: Table) -> float:
    """Give the inches that a table's chart needs, which are none if it has nothing to draw."""
    rows = table.rows[:MAX_ROWS]
    return 0.6 + 0.34 * len(rows) if _has_ratios(rows) or any(map(_is_timed, rows)) else 0


def draw_table(
    figure: Figure | SubFigure,
    table: Table,
    digest: Digest,
    colors: dict[str, str],
    threshold: float | None,
) -> None:
    """Draw the first rows. Twins' rows get only ratios: their benchmarks' times are unrelated."""
    rows = table.rows[:MAX_ROWS]
    has_ratios = _has_ratios(rows)
    has_times = any(map(_is_timed, rows)) and not (table.has_twins and has_ratios)
    panels = figure.subplots(1, has_times + has_ratios, sharey=True, squeeze=False)[0]
    if has_times:
        _draw_distributions(panels[0], rows, digest, colors)
    if has_ratios:
        _draw_ratios(panels[-1], rows, threshold)
    names = canvas.short_names([row.label for row in rows], 72 // len(panels))
    panels[0].set_yticks(range(len(rows)), names, color=canvas.INK)
    for row, name in zip(rows, panels[0].get_yticklabels(), strict=True):
        name.set_fontweight("normal" if row.summary or row.comparison else "bold")
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    for axes in panels:
        axes.grid(False, axis="y")
        axes.spines["left"].set_visible(False)


def _has_ratios(rows: Sequence[Row]) -> bool:
    return any(row.comparison and row.comparison.ratio for row in rows)


def _is_timed(row: Row) -> bool:
    return bool(row.summary and row.summary.median_ns and not row.summary.unit)


def _draw_distributions(
    axes: Axes, rows: Sequence[Row], digest: Digest, colors: dict[str, str]
) -> None:
    times = [digest.times(row.summary) if row.summary and _is_timed(row) else [] for row in rows]
    crowded = sum(map(len, times)) > canvas.MAX_VECTOR_MARKS
    scatter = numpy.random.default_rng(0)
    for place, (row, own) in enumerate(zip(rows, times, strict=True)):
        if not (own and row.summary and row.summary.median_ns and row.summary.mean_ns):
            continue
        heights = place + scatter.uniform(-0.2, 0.2, len(own))
        axes.plot(
            own,
            heights,
            "o",
            color=colors[row.summary.label],
            markersize=2 if crowded else 4,
            markeredgewidth=0,
            alpha=0.3 if crowded else 0.65,
            rasterized=crowded,
        )
        if quartiles := row.summary.quartiles_ns:
            low, high = quartiles
            axes.barh(place, high - low, 0.56, low, fill=False, ec=canvas.INK, lw=0.5, zorder=3)
        axes.vlines(row.summary.median_ns, place - 0.28, place + 0.28, canvas.INK, zorder=4)
        axes.plot(row.summary.mean_ns, place, "x", color=canvas.INK, markersize=6, zorder=4)
    axes.use_sticky_edges = False
    canvas.scale(axes.xaxis, (time for own in times for time in own), canvas.time_tick)
    axes.set_xlabel("time of each attempt, with median, quartiles and mean (×)")


def _draw_ratios(axes: Axes, rows: Sequence[Row], threshold: float | None) -> None:
    axes.axvline(1, color=canvas.INK, linewidth=0.8)
    extent, limit = [1.0], ""
    if threshold is not None:
        axes.axvline(1 + threshold, color=canvas.FAILED, linewidth=0.8, linestyle="--")
        extent, limit = [1, 1 + threshold], "; the dashed line is the gate's threshold"
    for place, row in enumerate(rows):
        if row.is_baseline:
            axes.plot(1, place, "D", color=canvas.INK, markersize=4)
        elif row.comparison and (ratio := row.comparison.ratio):
            color, interval = canvas.VERDICT_COLORS[row.comparison.verdict], row.comparison.interval
            if interval:
                axes.plot(interval, [place] * 2, "|-", color=color, linewidth=1.8, markersize=9)
            face = color if interval else "white"  # hollow: a ratio that nothing vouches for
            axes.plot(ratio, place, "o", color=color, markerfacecolor=face, markersize=5)
            extent += interval or [ratio]
    canvas.scale(axes.xaxis, extent, canvas.ratio_tick)
    axes.set_xlabel(f"ratio to the baseline, with 95% interval (left is faster{limit})")
