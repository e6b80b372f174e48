"""What a bisection or a history found, as one page."""

import io
from collections.abc import Mapping, Sequence

from metewand_daemon.analysis import units
from metewand_daemon.analysis.explanation.results import Explained
from metewand_daemon.analysis.report import canvas
from metewand_daemon.analysis.report.flames import with_graphs
from metewand_daemon.analysis.report.history_chart import LABEL_ROWS, ROW_POINTS, history_figure
from metewand_daemon.analysis.report.page import template
from metewand_daemon.analysis.search import wording
from metewand_daemon.analysis.search.findings import Bisection, History, Timeline
from metewand_daemon.errors import UsageError

MAX_CHARTS = 120
_MAX_PANELS = 12


def render_search_report(
    findings: Bisection | History,
    title: str,
    facts: Mapping[str, str],
    explained: Sequence[Explained] = (),
) -> str:
    """Return the page, to be saved as UTF-8."""
    charts = []
    if isinstance(findings, History):
        drawn = _drawable(findings)
        # A chart's text scales with it, so one that may get a whole row is drawn twice.
        widths = (canvas.HALF, canvas.WIDE) if len(drawn) == 1 else (canvas.HALF,)
        with canvas.styled():
            for series in drawn[:MAX_CHARTS]:
                svgs = [canvas.to_svg(history_figure(findings, [series], it)) for it in widths]
                steps = [it for it in findings.steps if it.benchmark == series.benchmark]
                charts.append((series, svgs, steps))
    return template("search.html.jinja").render(
        title=title,
        facts=facts,
        history=findings if isinstance(findings, History) else None,
        charts=charts,
        explained=with_graphs(explained),
        max_charts=MAX_CHARTS,
        groups=wording.by_commit(findings),
        remarks=wording.remarks(findings),
        wording=wording,
        units=units,
    )


def render_search_figure(findings: Bisection | History, format: str) -> bytes:
    """Return a history's charts as `svg`, `pdf` or `png`."""
    if not (isinstance(findings, History) and (drawn := _drawable(findings))):
        raise UsageError("Only a history's points make a figure. Write an .html report.")
    with canvas.styled():
        figure = history_figure(findings, drawn[:_MAX_PANELS], canvas.WIDE)
        for axes, series in zip(figure.axes, drawn, strict=False):
            axes.set_title(
                canvas.shortened(series.benchmark, 120),
                loc="left",
                pad=(LABEL_ROWS + 1) * ROW_POINTS,
            )
        if len(drawn) > _MAX_PANELS:
            figure.supxlabel(f"Only {_MAX_PANELS} of {len(drawn):,} benchmarks are drawn.", size=9)
        figure.savefig(out := io.BytesIO(), format=format, dpi=200)
    return out.getvalue()


def _drawable(history: History) -> list[Timeline]:
    """List the benchmarks that have points, those with steps first."""
    stepped = {it.benchmark for it in history.steps}
    drawn = (it for it in history.series if any(point.ratio for point in it.points))
    return sorted(drawn, key=lambda it: it.benchmark not in stepped)
