"""`metewand report`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from metewand_daemon.analysis.runs import judge_run
from metewand_daemon.cli.files import replacing
from metewand_daemon.cli.options import BaselineOption, LatestRunArgument, OutputOption
from metewand_daemon.cli.rendering import terminal
from metewand_daemon.cli.rendering.findings import findings_so_far
from metewand_daemon.cli.rendering.job_status import find_run, format_progress
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.client import Client, Job
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.jobs import SEARCHES, JobInfo

_HTML_SUFFIXES = ("", ".html", ".htm")
_FIGURE_SUFFIXES = (".svg", ".pdf", ".png")


def report(
    destination: Annotated[
        Path,
        Option(metavar="FILE", readable=False, help="An .html file, or an .svg, .pdf or .png."),
    ],
    id: LatestRunArgument = None,
    baseline: BaselineOption = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Write a run's verdicts and charts as an HTML page or a figure."""
    is_stream = destination.exists() and not destination.is_file()  # a pipe or a device
    suffix = destination.suffix.lower()
    if suffix not in (*_HTML_SUFFIXES, *_FIGURE_SUFFIXES) and not is_stream:
        raise UsageError(
            f"The report is HTML, so it can't be written as {destination.suffix}. "
            f"Name it {destination.with_suffix('.html')}, or .svg, .pdf or .png for a figure."
        )
    with Client() as client:
        job = find_run(client, id, or_search=baseline is None)
        info = job.info()
        facts = {
            "Job": f"{job.id}, {info.state}",
            "Label": info.label,
            "Progress": format_progress(info),
            "Submitted by": f"{info.user}, from {info.directory}",
        }
        known = {name: fact for name, fact in facts.items() if fact}
        figure = suffix[1:] if suffix in _FIGURE_SUFFIXES else None
        with replacing(destination) as file:
            # Last, since matplotlib is slow to load, and by now the request is known to be good.
            if info.kind in SEARCHES:
                file.write(_of_search(client, job, info, known, figure))
            else:
                file.write(_of_run(client, job, info, known, figure, baseline))
    kind = "figure" if suffix in _FIGURE_SUFFIXES else "report"
    place = terminal.one_line(str(destination))
    output.result(
        {"job": job.id, "state": info.state, "destination": place},
        f"Wrote the {kind} of job {job.id} to {place}.",
    )
    return 0


def _of_run(
    client: Client,
    job: Job,
    info: JobInfo,
    facts: dict[str, str],
    figure: str | None,
    baseline: str | None,
) -> bytes:
    from metewand_daemon.analysis.report import render_figure, render_report
    from metewand_daemon.client.explaining import explain

    details = job.details()
    judge = partial(judge_run, info, details.spec, baseline=baseline)
    if figure:
        return render_figure(job.attempts(), figure, judge)
    installed = details.setup.environments if details.setup else {}
    explained = explain(client, job, None).benchmarks if baseline is None else []
    return render_report(job.attempts(), info.title, judge, facts, installed, explained).encode()


def _of_search(
    client: Client, job: Job, info: JobInfo, facts: dict[str, str], figure: str | None
) -> bytes:
    from metewand_daemon.analysis.report import search_page
    from metewand_daemon.client.explaining import explain

    if figure:
        return search_page.render_search_figure(findings_so_far(job), figure)
    findings, title = findings_so_far(job), f"{info.kind} {info.title}"
    explained = explain(client, job, None).benchmarks if info.kind == "bisect" else []
    return search_page.render_search_report(findings, title, facts, explained).encode()
