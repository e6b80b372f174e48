"""`metewand report`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from metewand_daemon.analysis.runs import judge_run
from metewand_daemon.cli.files import replacing
from metewand_daemon.cli.options import BaselineOption, LatestRunArgument, OutputOption
from metewand_daemon.cli.rendering import terminal
from metewand_daemon.cli.rendering.job_status import find_run, format_progress
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.client import Client
from metewand_daemon.errors import UsageError

_HTML_SUFFIXES = ("", ".html", ".htm")


def report(
    destination: Annotated[
        Path, Option(metavar="FILE", readable=False, help="The HTML file to write.")
    ],
    id: LatestRunArgument = None,
    baseline: BaselineOption = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Write a run's verdicts and charts as one HTML file."""
    is_stream = destination.exists() and not destination.is_file()  # a pipe or a device
    if destination.suffix.lower() not in _HTML_SUFFIXES and not is_stream:
        raise UsageError(
            f"The report is HTML, so it can't be written as {destination.suffix}. "
            f"Name it {destination.with_suffix('.html')}."
        )
    with Client() as client:
        job = find_run(client, id)
        info = job.info()
        facts = {
            "Job": f"{job.id}, {info.state}",
            "Label": info.label,
            "Progress": format_progress(info.progress) if info.progress else None,
            "Submitted by": f"{info.user}, from {info.directory}",
        }
        with replacing(destination) as file:
            # Last, since matplotlib is slow to load, and by now the request is known to be good.
            from metewand_daemon.analysis.report import render_report

            known = {name: fact for name, fact in facts.items() if fact}
            judge = partial(judge_run, info, job.details().spec, baseline=baseline)
            page = render_report(job.attempts(), info.title, judge, known)
            file.write(page.encode())
    place = terminal.one_line(str(destination))
    output.result(
        {"job": job.id, "state": info.state, "destination": place},
        f"Wrote the report of job {job.id} to {place}.",
    )
    return 0
