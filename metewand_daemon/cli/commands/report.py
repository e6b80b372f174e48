"""`metewand report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from metewand_daemon.cli.files import replacing
from metewand_daemon.cli.options import BaselineOption, LatestRunArgument, OutputOption
from metewand_daemon.cli.rendering import terminal
from metewand_daemon.cli.rendering.job_status import find_run, format_progress
from metewand_daemon.cli.rendering.output import Output
from metewand_daemon.client import Client


def report(
    destination: Annotated[
        Path, Option(metavar="FILE", readable=False, help="The HTML file to write.")
    ],
    id: LatestRunArgument = None,
    baseline: BaselineOption = None,
    output: OutputOption = Output.human,
) -> int:
    """Write a run's verdicts and charts as one HTML file."""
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
            from metewand_daemon.cli.rendering.verdicts import planned_order, revision_of

            known = {name: fact for name, fact in facts.items() if fact}
            page = render_report(
                job.attempts(),
                info.title,
                planned_order(job),
                baseline,
                against=revision_of(job),
                facts=known,
            )
            file.write(page.encode())
    place = terminal.one_line(str(destination))
    output.result(
        {"job": job.id, "state": info.state, "destination": place},
        f"Wrote the report of job {job.id} to {place}.",
    )
    return 0
