"""The report's main figure as a file of its own: each table's chart, one above the other."""

import io
from collections.abc import Callable, Iterable

from matplotlib.figure import Figure

from metewand_daemon.analysis.blocks import Paragraph
from metewand_daemon.analysis.report import canvas
from metewand_daemon.analysis.report.digest import Digest
from metewand_daemon.analysis.report.verdict_chart import MAX_ROWS, draw_table, height_of
from metewand_daemon.analysis.results import Verdicts
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.records import Attempt

_MAX_TABLES = 12
_LINE_INCHES = 0.25


def render_figure(
    attempts: Iterable[Attempt], format: str, judge: Callable[[Iterable[Attempt]], Verdicts]
) -> bytes:
    """Return the picture as `svg`, `pdf` or `png`."""
    digest = Digest()
    result = judge(digest.watch(attempts))
    drawable = [table for table in result.tables() if height_of(table)]
    if not (tables := drawable[:_MAX_TABLES]):
        raise UsageError("The run has no time to draw. An .html report shows what went wrong.")
    caption = [
        f"{it.lead} {it.text}".strip() for it in result.conclusion() if isinstance(it, Paragraph)
    ]
    shown = sum(min(len(table.rows), MAX_ROWS) for table in tables)
    if shown < (rows := sum(len(table.rows) for table in drawable)):
        caption.append(f"Only the first {shown} of {rows:,} rows are drawn.")
    colors = canvas.assign_colors(summary.label for summary in result.summaries)
    heights = [height_of(table) + _LINE_INCHES * bool(table.title) for table in tables]
    with canvas.styled():
        figure = Figure(figsize=(canvas.WIDE, sum(heights) + _LINE_INCHES * len(caption)))
        parts = figure.subfigures(len(tables), 1, squeeze=False, height_ratios=heights)
        for table, (part,) in zip(tables, parts, strict=True):
            draw_table(part, table, digest, colors, result.gate.threshold if result.gate else None)
            if table.title:
                part.suptitle(canvas.shortened(table.title, 120), x=0.01, ha="left", weight="bold")
        if caption:
            figure.supxlabel("\n".join(caption), x=0.01, ha="left", size=9, color=canvas.MUTED)
        figure.savefig(out := io.BytesIO(), format=format, dpi=200)
    return out.getvalue()
