"""`metewand status`."""

from metewand_daemon.cli.options import LatestJobArgument, OutputOption
from metewand_daemon.cli.rendering.job_status import show_status
from metewand_daemon.cli.rendering.output import OutputFormat


def status(id: LatestJobArgument = None, output: OutputOption = OutputFormat.human) -> int:
    """Show a job's state, what it waits for, and its failures."""
    return show_status(id, output)
