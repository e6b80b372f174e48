"""`metewand priority`."""

from typing import Annotated

from typer import Argument

from metewand_daemon.cli.options import AnyUserOption, JobArgument, OutputOption
from metewand_daemon.cli.rendering.job_status import job_result
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.client import Client


def priority(
    id: JobArgument,
    number: Annotated[int, Argument(metavar="N", help="Higher goes first. The default is 0.")],
    any_user: AnyUserOption = False,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Move a queued job, by changing its priority."""
    with Client() as client:
        info = client.job(id).set_priority(number, any_user)
    place = f", and is number {info.place:,} in line" if info.place else ""
    output.result(job_result(info), f"Job {info.job} has priority {info.priority}{place}.")
    return 0
