"""Time against a swept parameter, and metrics against time."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from metewand_daemon.analysis.evidence import grouped
from metewand_daemon.analysis.report import canvas
from metewand_daemon.analysis.report.canvas import Chart
from metewand_daemon.analysis.report.digest import Digest
from metewand_daemon.analysis.series import group_title
from metewand_daemon.analysis.summary import Summary
from metewand_daemon.analysis.units import format_value, label
from metewand_daemon.protocol.records import Parameters

Drawing = Callable[[], Chart]  # drawn only if the page has room for it
Line = list[tuple[Any, Summary]]

MAX_LINES = 16


def sweeps(summaries: Sequence[Summary], colors: dict[str, str]) -> Iterator[Drawing]:
    """Yield a chart for each parameter that takes several values while the others stand still."""
    panels: defaultdict[tuple[str, ...], dict[str, Line]] = defaultdict(dict)
    several_machines = len({summary.daemon for summary in summaries}) > 1
    for scope in Parameters.__struct_fields__:
        for summary in summaries:
            if summary.median_ns is None:
                continue
            for name, value in getattr(summary.parameters, scope).items():
                rest = _without(summary.parameters, scope, name)
                title = group_title(summary.experiment, summary.dataset, summary.problem, rest)
                where = f"{title}, on {summary.host}" if several_machines else title
                lines = panels[name, where, scope, summary.daemon]
                line = lines.setdefault(label(summary.implementation, rest.implementation), [])
                line.append((value, summary))
    for (name, where, *_), lines in panels.items():
        if any(len(line) > 1 for line in lines.values()):
            yield partial(_draw_sweep, name, where, lines, colors)


def _without(parameters: Parameters, scope: str, name: str) -> Parameters:
    scopes = {field: dict(getattr(parameters, field)) for field in Parameters.__struct_fields__}
    del scopes[scope][name]
    return Parameters(**scopes)


def _draw_sweep(name: str, where: str, lines: dict[str, Line], colors: dict[str, str]) -> Chart:
    if len(lines) > MAX_LINES:
        where += f" (the first {MAX_LINES} of {len(lines)} lines)"
        lines = dict(list(lines.items())[:MAX_LINES])
    figure, axes = canvas.new_axes(canvas.HALF, 3)
    values = {json.dumps(value): value for line in lines.values() for value, _ in line}
    numeric = all(map(_is_number, values.values()))
    places = values if numeric else {key: index for index, key in enumerate(values)}
    legend, extent = {}, []
    for line_name, line in lines.items():
        color = legend[line_name] = colors.get(line_name) or colors[line[0][1].label]
        marks = sorted((places[json.dumps(value)], *_middle_half(one)) for value, one in line)
        x, low, middle, high = zip(*marks, strict=True)
        axes.plot(x, middle, "o-" if numeric else "o:", color=color, markersize=4, linewidth=1.4)
        axes.vlines(x, low, high, color, linewidth=1.4)
        extent += middle
    canvas.scale(axes.yaxis, extent, canvas.time_tick)
    if axes.get_yscale() == "linear":
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])  # so that a small effect looks small
    if numeric:
        canvas.scale(axes.xaxis, places.values(), canvas.number_tick)
        if len(places) <= 4:
            axes.set_xticks(list(places.values()))
    else:
        names = [canvas.shortened(format_value(value), 14) for value in values.values()]
        axes.set_xticks(range(len(names)), names, rotation=90 if len(names) > 4 else 0)
    axes.set(xlabel=canvas.shortened(name), ylabel="median time")
    return Chart(where, canvas.to_svg(figure), legend)


def _middle_half(summary: Summary) -> tuple[float, float, float]:
    assert summary.median_ns is not None
    low, high = summary.quartiles_ns or (summary.median_ns, summary.median_ns)
    return low, summary.median_ns, high


def trade_offs(
    summaries: Sequence[Summary], digest: Digest, colors: dict[str, str]
) -> Iterator[Drawing]:
    """Yield a chart for each numeric metric in each table."""
    several_machines = len({summary.daemon for summary in summaries}) > 1
    for (title, _), members in grouped(summaries, lambda one: (one.title, one.daemon)).items():
        where = f"{title}, on {members[0].host}" if several_machines else title
        timed_metrics = dict.fromkeys(
            name
            for summary in members
            for point in digest.points(summary)
            for name, value in point.metrics.items()
            if point.time_ns and _is_number(value)
        )
        for name in timed_metrics:
            yield partial(_draw_trade_off, name, where, members, digest, colors)


def _draw_trade_off(
    metric: str, where: str, members: list[Summary], digest: Digest, colors: dict[str, str]
) -> Chart:
    figure, axes = canvas.new_axes(canvas.HALF, 3)
    crowded = sum(summary.attempts for summary in members) > canvas.MAX_VECTOR_MARKS
    legend: dict[str, str] = {}
    times: list[float] = []
    values: list[float] = []
    for summary in members:
        for failed, points in grouped(digest.points(summary), lambda point: point.failed).items():
            marks = [
                (point.time_ns, float(value))
                for point in points
                if point.time_ns and _is_number(value := point.metrics.get(metric, ""))
            ]
            if not marks:
                continue
            x, y = zip(*marks, strict=True)
            color = legend[summary.label] = colors[summary.label]
            marker, size = "x" if failed else "o", 2 if crowded else 4
            axes.plot(x, y, marker, color=color, markersize=size, alpha=0.6, rasterized=crowded)
            times += x
            values += y
    canvas.scale(axes.xaxis, times, canvas.time_tick)
    canvas.scale(axes.yaxis, values, canvas.number_tick)
    if min(values) == max(values):
        axes.set_yticks(values[:1])
    axes.set(xlabel="time", ylabel=canvas.shortened(metric))
    return Chart(where, canvas.to_svg(figure), legend)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)
