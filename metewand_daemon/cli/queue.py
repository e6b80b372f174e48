"""`pause`, `unpause` and `clean`."""

from typing import Annotated

from typer import Option

from metewand_daemon.analysis.units import format_count, format_size
from metewand_daemon.cli.options import AnyUserOption, OutputOption
from metewand_daemon.cli.output import Output
from metewand_daemon.client import Client


def pause(output: OutputOption = Output.human) -> int:
    """Hold queued jobs. Running ones go on."""
    with Client() as client:
        client.pause()
    output.result({"paused": True}, "Paused: no queued job starts until `metewand unpause`.")
    return 0


def unpause(output: OutputOption = Output.human) -> int:
    """Let queued jobs start again."""
    with Client() as client:
        client.unpause()
    output.result({"paused": False}, "Unpaused: queued jobs may start.")
    return 0


def clean(
    older_than: Annotated[
        str, Option(metavar="DURATION", help="How long ago they must have ended, such as 30d.")
    ],
    any_user: AnyUserOption = False,
    output: OutputOption = Output.human,
) -> int:
    """Delete your old jobs and their results."""
    with Client() as client:
        cleaned = client.clean(older_than, any_user)
    deleted, freed = format_count(cleaned.jobs, "job"), format_size(cleaned.freed_bytes)
    output.result(cleaned, f"Deleted {deleted}, and freed {freed}.")
    return 0
