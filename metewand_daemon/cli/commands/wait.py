"""`metewand wait`."""

from typing import Annotated

from typer import Argument

from metewand_daemon.cli import following
from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.client import Client


def wait(
    ids: Annotated[
        list[str] | None,
        Argument(metavar="JOB", help="By default, your latest job from this directory."),
    ] = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Wait for jobs to end, and show their results."""
    with Client() as client:
        jobs = [client.job(id) for id in ids] if ids else [client.latest_job()]
        if len(jobs) > 1:
            return following.wait_for_all(client, jobs, output)
        return following.wait_for(client, jobs[0], output)
