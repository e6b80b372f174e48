"""`metewand unpause`."""

from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.client import Client


def unpause(output: OutputOption = OutputFormat.human) -> int:
    """Let queued jobs start again."""
    with Client() as client:
        client.unpause()
    output.result({"paused": False}, "Unpaused: queued jobs may start.")
    return 0
