"""A table's rows drawn twice: each one's distribution of times, and its ratio with the interval."""

from collections.abc import Sequence

import numpy
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metewand_daemon.analysis.report import canvas
from metewand_daemon.analysis.report.digest import Digest
from metewand_daemon.analysis.results import Row, Table

MAX_ROWS = 40


def verdict_chart(table: Table, digest: Digest, colors: dict[str, str]) -> Markup | None:
    rows = table.rows[:MAX_ROWS]
    times = [
        [
            point.time_ns
            for point in digest.points(row.summary)
            if point.time_ns and not point.failed
        ]
        if row.summary
        else []
        for row in rows
    ]
    if not any(times):
        return None
    has_ratios = any(row.comparison and row.comparison.ratio for row in rows)
    figure = Figure(figsize=(canvas.WIDE, 0.6 + 0.34 * len(rows)))
    panels = figure.subplots(1, 1 + has_ratios, sharey=True, squeeze=False)[0]
    _draw_distributions(panels[0], rows, times, colors)
    if has_ratios:
        _draw_ratios(panels[1], rows)
    names = [canvas.shortened(row.label) for row in rows]
    panels[0].set_yticks(range(len(rows)), names, color=canvas.INK)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    for axes in panels:
        axes.grid(False, axis="y")
        axes.spines["left"].set_visible(False)
    return canvas.to_svg(figure)


def _draw_distributions(
    axes: Axes, rows: Sequence[Row], times: Sequence[list[float]], colors: dict[str, str]
) -> None:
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


def _draw_ratios(axes: Axes, rows: Sequence[Row]) -> None:
    axes.axvline(1, color=canvas.INK, linewidth=0.8)
    extent = [1.0]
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
    axes.set_xlabel("ratio to the baseline, with 95% interval (left is faster)")
