"""`metewand logs`."""

from typing import Annotated, Literal

from typer import Option

from metewand_daemon.cli import following
from metewand_daemon.cli.job_output import stream_output
from metewand_daemon.cli.options import LatestJobArgument, OutputOption
from metewand_daemon.cli.rendering.job_status import find_job
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import STDOUT
from metewand_daemon.client import Client


def logs(
    id: LatestJobArgument = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job ends.")] = False,
    stream: Annotated[
        Literal["stdout", "stderr"] | None,
        Option(help="Only this stream of a command. A pipe or a file gets its exact bytes."),
    ] = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Print what a job wrote to stdout and stderr."""
    with Client() as client:
        job = following.pinned(client, find_job(client, id))
        kept = stream_output(job, output, follow, {stream: STDOUT} if stream else None)
        result = {"job": job.id, "state": job.state}
    output.result(result | {"outputs": kept} if output is OutputFormat.json else result)
    return 0
