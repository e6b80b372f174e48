"""Put the comparison, the charts, the failures and the provenance on one page."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import jinja2

from metewand_daemon.analysis import units
from metewand_daemon.analysis.blocks import Column, figures
from metewand_daemon.analysis.columns import doubts_of, grid_of
from metewand_daemon.analysis.compare import compare
from metewand_daemon.analysis.explanation.results import Explained
from metewand_daemon.analysis.naming import Names
from metewand_daemon.analysis.report import canvas, run_charts, trend_charts
from metewand_daemon.analysis.report.digest import Digest
from metewand_daemon.analysis.report.flames import with_graphs
from metewand_daemon.analysis.report.verdict_chart import MAX_ROWS, verdict_chart
from metewand_daemon.analysis.results import Verdicts
from metewand_daemon.analysis.summary import Summary
from metewand_daemon.analysis.tables import Table
from metewand_daemon.protocol.jobs import Installed
from metewand_daemon.protocol.records import Attempt

# Every table is shown. Charts and tracebacks are bounded, and the page says what it left out.
MAX_VERDICT_CHARTS = 48
MAX_TREND_CHARTS = 24
MAX_INCIDENTS = 100


def render_report(
    attempts: Iterable[Attempt],
    title: str,
    judge: Callable[[Iterable[Attempt]], Verdicts] = compare,
    facts: Mapping[str, str] | None = None,
    environments: Mapping[str, Installed] | None = None,
    explained: Sequence[Explained] = (),
) -> str:
    """Return the page, to be saved as UTF-8. `facts` about the job head the provenance."""
    digest = Digest()
    result = judge(digest.watch(attempts))
    summaries, tables = [*map(Names(result.summaries).trim, result.summaries)], result.tables()
    colors = canvas.assign_colors(summary.label for summary in summaries)
    colors |= {a.label: colors[b.label] for a, b in zip(result.summaries, summaries, strict=True)}
    sweeps = list(trend_charts.sweeps(summaries, colors))
    trade_offs = list(trend_charts.trade_offs(summaries, digest, colors))
    threshold = result.gate.threshold if result.gate else None
    with canvas.styled():
        charts = {
            "verdicts": [
                verdict_chart(one, digest, colors, threshold) for one in tables[:MAX_VERDICT_CHARTS]
            ],
            "sweeps": [draw() for draw in sweeps[:MAX_TREND_CHARTS]],
            "trade_offs": [draw() for draw in trade_offs[:MAX_TREND_CHARTS]],
            "run_order": run_charts.run_order(summaries, digest, colors),
            "timeline": run_charts.timeline(summaries, digest, colors),
        }
    return template("page.html.jinja").render(
        title=title,
        facts=facts or {},
        result=result,
        tables=[(table, _columns(table), doubts_of(table)) for table in tables],
        environments=environments or {},
        explained=with_graphs(explained),
        colors=colors,
        charts=charts,
        max_rows=MAX_ROWS,
        sweep_count=len(sweeps),
        trade_off_count=len(trade_offs),
        verdicts=Counter(one.verdict for one in result.comparisons),
        attempts=sum(summary.attempts for summary in summaries),
        failed=sum(sum(summary.failures.values()) for summary in summaries),
        hosts=sorted({summary.host for summary in summaries}),
        period=digest.period(),
        incidents=digest.incidents.most_common(MAX_INCIDENTS),
        incident_count=len(digest.incidents),
        provenance=digest.provenance(),
        units=units,
    )


def _columns(table: Table) -> list[Column]:
    """Give the usual columns, and those that only a page has room for."""

    def more(header: str, cell: Callable[[Summary], str]) -> Column:
        return figures(header, [cell(row.summary) if row.summary else "" for row in table.rows])

    columns = [*grid_of(table).columns]
    if not table.has_twins:
        columns = [it for it in columns if (it.header, it.is_figure) != ("Memory", True)]
        columns += [
            more("Memory", lambda one: units.format_size(one.memory_bytes)),
            more("Process's peak", lambda one: units.format_size(one.peak_rss_bytes)),
        ]
    return [*columns, more("Attempts", lambda one: f"{one.attempts:,}")]


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda it: units.printable(it) if type(it) is str else it,  # but not `Markup`
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)
