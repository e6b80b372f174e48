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


def resume(
    id: JobArgument,
    env: EnvOption = None,
    detach: DetachOption = False,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Continue an interrupted run, with the code that it began with."""
    with Client() as client:
        job = following.pinned(client, client.job(id))
        progress = job.resume(attached=not detach, env=env).progress
        if detach:
            return following.announce(job, output)
        kept = progress.finished if progress else 0
        return following.conclude(job, following.follow_attached(job, output, kept), output)
