"""`metewand compare`."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from metewand_daemon.analysis.markdown import render_markdown
from metewand_daemon.analysis.runs import judge_runs
from metewand_daemon.cli.options import BaselineOption, LatestRunArgument, OutputOption
from metewand_daemon.cli.rendering.job_status import find_run, format_progress
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import say
from metewand_daemon.cli.rendering.verdicts import show_comparison, show_decision
from metewand_daemon.client import Client
from metewand_daemon.errors import UsageError


class Layout(StrEnum):
    table = "table"
    markdown = "markdown"


def compare(
    id: LatestRunArgument = None,
    later_id: Annotated[
        str | None, Argument(metavar="JOB_B", help="A second run, to compare with the first.")
    ] = None,
    baseline: BaselineOption = None,
    format: Annotated[Layout, Option(help="Markdown suits a pull request.")] = Layout.table,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Say which implementation is faster, or compare two runs."""
    if later_id is not None and baseline is not None:
        raise UsageError("Of two runs the first is the baseline, so leave out --baseline.")
    with Client() as client:
        jobs = [find_run(client, id)]
        if later_id is not None:
            jobs.append(find_run(client, later_id))
        infos = [job.info() for job in jobs]
        if later_id is None:
            result = jobs[0].verdicts(baseline, wait=False)
        else:
            a, b = jobs
            result = judge_runs(a.attempts(), b.attempts(), b.details().spec, (a.id, b.id))
    for info in infos:
        if info.progress and info.progress.finished < info.progress.total:
            result.notes.append(
                f"Job {info.job} is not complete ({info.state}): {format_progress(info.progress)}."
            )

    data = {"job": infos[-1].job, "state": infos[-1].state, **result.as_dict()}
    if later_id is not None:
        data["baseline_job"] = infos[0].job
    if format is Layout.markdown:
        data["markdown"] = markdown = render_markdown(result)
        if output.is_human:
            say(markdown.rstrip("\n"))
    elif output.is_human:
        show_comparison(result)
        if result.gate:
            show_decision(result.gate)
    output.result(data)
    return 0
