"""A benchmark's ratio against revision, with its intervals and its steps."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metewand_daemon.analysis.report import canvas
from metewand_daemon.analysis.search import wording
from metewand_daemon.analysis.search.findings import History, Timeline

_HEIGHT = 2.3  # inches, as is the next
_LABEL_WIDTH = 1.0
_MOST_MARKERS = 80
LABEL_ROWS, ROW_POINTS = 3, 10


def history_figure(history: History, series: Sequence[Timeline], width: float) -> Figure:
    """Draw some benchmarks, one below the other."""
    figure = Figure(figsize=(width, _HEIGHT * len(series)))
    panels = figure.subplots(len(series), squeeze=False)[:, 0]
    for axes, one in zip(panels, series, strict=True):
        _draw_points(axes, history, one)
        _draw_steps(axes, history, one, width)
        _label_revisions(axes, history, width)
    return figure


def _draw_points(axes: Axes, history: History, series: Timeline) -> None:
    places = {commit: place for place, commit in enumerate(history.revisions)}
    known = [(places[it.commit], it.ratio, it.interval) for it in series.points if it.ratio]
    xs, ratios = [x for x, _, _ in known], [ratio for _, ratio, _ in known]
    lows, highs = ([(it or (ratio, ratio))[end] for _, ratio, it in known] for end in (0, 1))
    color, is_sparse = canvas.PALETTE[0], len(places) <= _MOST_MARKERS
    if is_sparse:
        axes.vlines(xs, lows, highs, color, linewidth=1.2)
    else:
        axes.fill_between(xs, lows, highs, color=color, alpha=0.25, linewidth=0)
    axes.plot(xs, ratios, "o-" if is_sparse else "-", color=color, linewidth=0.8, markersize=3.5)
    broken = [places[it.commit] for it in series.points if not it.ratio]
    floor = axes.get_xaxis_transform()
    axes.plot(broken, [0.04] * len(broken), "x", color=canvas.MUTED, markersize=4, transform=floor)
    # At least twice the threshold shows either way, so that noise looks flat.
    middle, least = math.sqrt(min(ratios) * max(ratios)), 1 + 2 * history.threshold
    extent = [min(*lows, middle / least), max(*highs, middle * least)]
    axes.update_datalim([(0, it) for it in extent])
    axes.margins(y=0.14)  # which leaves the crosses a row of their own
    canvas.scale(axes.yaxis, extent, canvas.ratio_tick)
    axes.set_ylabel(f"ratio to {_name_of(history, series.against or '')}")


def _draw_steps(axes: Axes, history: History, series: Timeline, width: float) -> None:
    """Shade each step, and name it in the lowest row above the chart that has room."""
    measured = [it.commit for it in series.points if it.ratio]
    room, last_in_row = len(history.revisions) * _LABEL_WIDTH / width, [-math.inf] * LABEL_ROWS
    for step in (it for it in history.steps if it.benchmark == series.benchmark):
        after = measured.index(step.candidates[-1])
        left, right = (history.revisions.index(measured[it]) for it in (after - 1, after))
        color, middle = canvas.VERDICT_COLORS[wording.direction(step)], (left + right) / 2
        axes.axvspan(left, right, color=color, alpha=0.16, linewidth=1)
        if free := [row for row, last in enumerate(last_in_row) if middle - last >= room]:
            last_in_row[free[0]] = middle
            axes.annotate(
                step.commit[:7] if step.commit else f"{len(step.candidates)} commits",
                (middle, 1),
                (0, 3 + ROW_POINTS * free[0]),
                xycoords=axes.get_xaxis_transform(),
                textcoords="offset points",
                ha="center",
                color=color,
            )


def _label_revisions(axes: Axes, history: History, width: float) -> None:
    last = len(history.revisions) - 1
    stride = math.ceil(last / max(1, int(width / _LABEL_WIDTH) - 1))
    places = [*range(0, last - (stride - 1), stride), last]
    commits = [history.revisions[it] for it in places]
    axes.set_xticks(
        places, [f"{_name_of(history, it)}\n{history.commits[it].date}" for it in commits]
    )
    axes.set_xlim(-0.03 * last, 1.03 * last)
    axes.grid(False, axis="x")


def _name_of(history: History, commit: str) -> str:
    tags = history.commits[commit].tags if commit in history.commits else []
    return canvas.shortened(tags[0], 14) if tags else commit[:7]
