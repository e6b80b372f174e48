"""`metewand wait`."""

from metewand_daemon.cli import following
from metewand_daemon.cli.options import LatestJobArgument, OutputOption
from metewand_daemon.cli.rendering.job_status import find_job
from metewand_daemon.cli.rendering.output import Output
from metewand_daemon.client import Client


def wait(id: LatestJobArgument = None, output: OutputOption = Output.human) -> int:
    """Wait for a job to end, and show its result."""
    with Client() as client:
        return following.wait_for(client, find_job(client, id), output)
