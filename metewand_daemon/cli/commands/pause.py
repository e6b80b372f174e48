"""`metewand pause`."""

from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.client import Client


def pause(output: OutputOption = OutputFormat.human) -> int:
    """Hold queued jobs. Running ones go on."""
    with Client() as client:
        client.pause()
    output.result({"paused": True}, "Paused: no queued job starts until `metewand unpause`.")
    return 0
