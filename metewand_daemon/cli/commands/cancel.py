"""`metewand cancel`."""

from typing import Annotated

from typer import Argument, Option

from metewand_daemon.analysis.units import format_count
from metewand_daemon.cli.options import AnyUserOption, OutputOption
from metewand_daemon.cli.rendering.job_status import job_result
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import say
from metewand_daemon.client import Client
from metewand_daemon.errors import UsageError


def cancel(
    ids: Annotated[list[str] | None, Argument(metavar="JOB", help="The jobs' ids.")] = None,
    every: Annotated[bool, Option("--all", help="All your queued and running jobs.")] = False,
    any_user: AnyUserOption = False,
    output: OutputOption = OutputFormat.human,
) -> int:
    """End jobs and all of their processes."""
    if every == bool(ids):
        raise UsageError("Either name the jobs to cancel, or give --all for all of yours.")
    with Client() as client:
        if not ids:
            ended = client.cancel_all(any_user)
            output.result({"cancelled": ended}, f"Cancelled {format_count(len(ended), 'job')}.")
            return 0
        cancelled = set(client.cancel(ids, any_user))
        infos = [client.job(id).info() for id in ids]
    results = [job_result(info) for info in infos]
    output.result({"jobs": results} if len(ids) > 1 else results[0])
    for info in infos if output.is_human else ():
        is_news = info.job in cancelled
        say(f"Cancelled job {info.job}." if is_news else f"Job {info.job} has ended: {info.state}.")
    return 0
