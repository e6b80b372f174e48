"""`metewand compare`."""

from enum import StrEnum
from typing import Annotated

from msgspec.structs import asdict
from typer import Argument, Option

from metewand_daemon.analysis.latex import blocks_as_latex, render_latex
from metewand_daemon.analysis.markdown import join_blocks, render_markdown
from metewand_daemon.analysis.runs import judge_runs
from metewand_daemon.analysis.search.wording import blocks_of
from metewand_daemon.cli.options import BaselineOption, LatestRunArgument, OutputOption
from metewand_daemon.cli.rendering.findings import findings_so_far, show_findings
from metewand_daemon.cli.rendering.job_status import find_run, format_progress
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.tables import show_blocks
from metewand_daemon.cli.rendering.terminal import say
from metewand_daemon.client import Client, Job
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.jobs import SEARCHES


class Layout(StrEnum):
    table = "table"
    markdown = "markdown"
    latex = "latex"


def compare(
    id: LatestRunArgument = None,
    later_id: Annotated[
        str | None, Argument(metavar="JOB_B", help="A second run, to compare with the first.")
    ] = None,
    baseline: BaselineOption = None,
    format: Annotated[
        Layout, Option(help="markdown suits a pull request, and latex a paper.")
    ] = Layout.table,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Say which implementation is faster, or compare two runs."""
    if later_id is not None and baseline is not None:
        raise UsageError("Of two runs the first is the baseline, so leave out --baseline.")
    with Client() as client:
        jobs = [find_run(client, id, or_search=later_id is None and baseline is None)]
        if jobs[0].info().kind in SEARCHES:
            return _show_search(jobs[0], format, output)
        if later_id is not None:
            jobs.append(find_run(client, later_id))
        infos = [job.info() for job in jobs]
        if later_id is None:
            result = jobs[0].verdicts(baseline, wait=False)
        else:
            a, b = jobs
            specs = a.details().spec, b.details().spec
            result = judge_runs(a.attempts(), b.attempts(), specs, (a.id, b.id))
    for info in infos:
        if info.progress and info.progress.finished < info.progress.total:
            result.notes.append(
                f"Job {info.job} is not complete ({info.state}): {format_progress(info)}."
            )

    data = {"job": infos[-1].job, "state": infos[-1].state, **result.as_dict()}
    if later_id is not None:
        data["baseline_job"] = infos[0].job
    if format is not Layout.table:
        render = render_markdown if format is Layout.markdown else render_latex
        data[format.value] = text = render(result)
        if output.is_human:
            say(text.rstrip("\n"))
    elif output.is_human:
        show_blocks([*result.body(), *result.conclusion()])
    output.result(data)
    return 0


def _show_search(job: Job, format: Layout, output: OutputFormat) -> int:
    state, findings = job.state, findings_so_far(job)
    data = {"job": job.id, "state": state, **asdict(findings)}
    if format is not Layout.table:
        render = join_blocks if format is Layout.markdown else blocks_as_latex
        data[format.value] = text = render(blocks_of(findings))
        if output.is_human:
            say(text.rstrip("\n"))
    elif output.is_human:
        show_findings(findings)
    output.result(data)
    return 0
