"""How the run went: its times in order, and what each lane did when."""

from collections import defaultdict
from collections.abc import Sequence

import numpy
from matplotlib import ticker
from matplotlib.collections import PolyCollection

from metewand_daemon.analysis.report import canvas
from metewand_daemon.analysis.report.canvas import Chart
from metewand_daemon.analysis.report.digest import Digest
from metewand_daemon.analysis.summary import Summary
from metewand_daemon.analysis.units import time_unit

TREND_STRETCHES = 60
MAX_LANE_LABELS = 32


def run_order(summaries: Sequence[Summary], digest: Digest, colors: dict[str, str]) -> Chart | None:
    marks: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
    machines: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
    failures = []
    for summary in summaries:
        points = digest.points(summary)
        failures += [point.position + 1 for point in points if point.failed]
        if (median := summary.median_ns) and not summary.unit:
            own = [
                (p.position + 1, p.time_ns / median) for p in points if p.time_ns and not p.failed
            ]
            marks[summary.label] += own
            machines[summary.daemon] += own
    if not marks:
        return None

    figure, axes = canvas.new_axes(canvas.WIDE, 2.9)
    crowded = sum(summary.attempts for summary in summaries) > canvas.MAX_VECTOR_MARKS
    size, alpha = (1.5, 0.3) if crowded else (5, 0.7)
    legend = {name: colors[name] for name in marks}
    levels = numpy.array([level for own in marks.values() for _, level in own])
    # A few stalled attempts would otherwise set the scale, and flatten the drift.
    ceiling = max(1.1, 1 + 3 * (float(numpy.quantile(levels, 0.9)) - 1))
    by_color: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
    for name, own in marks.items():
        by_color[colors[name]] += own
    for color, own in by_color.items():
        x, y = numpy.transpose(own)
        for marker, chosen in (("o", y <= ceiling), ("^", y > ceiling)):
            dots = x[chosen], y[chosen].clip(max=ceiling), marker
            axes.plot(*dots, color=color, ms=size, mew=0, alpha=alpha, rasterized=crowded)
    for own in machines.values():
        stretches = numpy.array_split(sorted(own), max(1, min(TREND_STRETCHES, len(own) // 9)))
        trend = numpy.array([numpy.median(stretch, axis=0) for stretch in stretches])
        axes.plot(trend[:, 0], trend[:, 1].clip(max=ceiling), color=canvas.INK, linewidth=1.4)
    if failures:
        at_foot = axes.get_xaxis_transform()
        heights = [0.03] * len(failures)
        axes.plot(
            failures, heights, "|", color=canvas.FAILED, transform=at_foot, rasterized=crowded
        )
        legend["failed"] = canvas.FAILED
    canvas.scale(axes.yaxis, levels.clip(max=ceiling), canvas.ratio_tick)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="attempt", ylabel="time ÷ its configuration's median", xmargin=0.01)
    return Chart("", canvas.to_svg(figure), legend)


def timeline(summaries: Sequence[Summary], digest: Digest, colors: dict[str, str]) -> Chart | None:
    if digest.is_paired:  # its attempts take turns, so their bars would cover each other
        return None
    spans = []
    for summary in summaries:
        name = summary.label
        for point in digest.points(summary):
            if point.started_at is not None and point.finished_at is not None:
                lane = summary.host, summary.daemon, point.lane
                shown_as = ("failed", canvas.FAILED) if point.failed else (name, colors[name])
                spans.append((lane, point.started_at, point.finished_at, *shown_as))
    if not spans:
        return None
    lanes, starts, ends, names, fills = zip(*spans, strict=True)
    rows = {lane: row for row, lane in enumerate(sorted(set(lanes)))}
    origin = min(starts)
    unit, length = time_unit(max((max(ends) - origin) * 1e9 / 3, 1e6))
    left, right = ((numpy.array(times) - origin) * 1e9 / length for times in (starts, ends))
    top = numpy.array([rows[lane] for lane in lanes]) - 0.35
    corners = [(left, top), (right, top), (right, top + 0.7), (left, top + 0.7)]

    figure, axes = canvas.new_axes(canvas.WIDE, 0.7 + 0.36 * min(len(rows), MAX_LANE_LABELS))
    crowded = len(spans) > canvas.MAX_VECTOR_MARKS
    bars = PolyCollection(
        list(numpy.transpose(corners, (2, 0, 1))),
        facecolors=fills,
        edgecolors="white",
        linewidths=0.5 if len(spans) < 300 * len(rows) else 0,
        antialiased=not crowded,  # blending would fade bars thinner than a pixel to nothing
        rasterized=crowded,
    )
    axes.add_collection(bars)
    several_machines = len({daemon for _, daemon, _ in rows}) > 1
    labelled = list(rows)[:: 1 + (len(rows) - 1) // MAX_LANE_LABELS]
    captions = [
        f"{canvas.shortened(host)}, lane {lane}" if several_machines else f"lane {lane}"
        for host, _, lane in labelled
    ]
    axes.set_yticks([rows[lane] for lane in labelled], captions)
    axes.set(xlim=(0, right.max() or 1), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel(f"time since the first attempt began ({unit})")
    axes.grid(False, axis="y")
    legend = dict(zip(names, fills, strict=True))
    return Chart("", canvas.to_svg(figure), legend)
