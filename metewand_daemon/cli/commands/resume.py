"""`metewand resume`."""

from metewand_daemon.cli import following
from metewand_daemon.cli.options import (
    DetachOption,
    EnvOption,
    JobArgument,
    OutputOption,
)
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.client import Client
from metewand_daemon.protocol.jobs import SEARCHES


def resume(
    id: JobArgument,
    env: EnvOption = None,
    detach: DetachOption = False,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Continue an interrupted run, bisection or history.

    It keeps the code that it began with.
    """
    with Client() as client:
        job = following.pinned(client, client.job(id))
        is_search = job.info().kind in SEARCHES
        progress = job.resume(attached=not (detach or is_search), env=env).progress
        if detach:
            return following.announce(job, output)
        if is_search:
            return following.follow_search(job, output)
        kept = progress.finished if progress else 0
        return following.conclude(job, following.follow_attached(job, output, kept), output)
