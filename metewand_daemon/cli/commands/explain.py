"""`metewand explain`."""

from typing import Annotated

from typer import Argument, Option

from metewand_daemon.cli.explaining import explain_job
from metewand_daemon.cli.options import EnvOption, OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.tables import show_blocks
from metewand_daemon.cli.rendering.terminal import one_line, tell
from metewand_daemon.client import Client
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.jobs import ENDED


def explain(
    id: Annotated[
        str | None,
        Argument(metavar="JOB", help="A run or a bisection. The default is the latest from here."),
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Profile anew, and not from what is kept.")
    ] = False,
    env: EnvOption = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """List the functions that made benchmarks slower or faster.

    It profiles both sides of a run or a bisection.
    """
    with Client() as client:
        job = client.latest_job(["run", "bisect"]) if id is None else client.job(id)
        info = job.info()
        if info.kind not in ("run", "bisect"):
            advice = " To explain one of its steps, `metewand bisect` that range first."
            raise UsageError(
                f'Job {job.id} is neither a run nor a bisection, but of the kind "{info.kind}".'
                + advice * (info.kind == "history")
            )
        if info.state not in ENDED:
            raise UsageError(f"Job {job.id} has not ended. `metewand wait {job.id}` waits for it.")
        if id is None and output.is_human:
            tell(f"Explaining job {job.id}: {info.kind} {one_line(info.title)}")
        explanation = explain_job(client, job, env, again)
    if output.is_human:
        show_blocks(explanation.blocks())
    output.result({"job": job.id, **explanation.as_dict()})
    return 0
