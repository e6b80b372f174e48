"""`metewand retry`."""

from metewand_daemon.cli import following
from metewand_daemon.cli.options import (
    AfterOption,
    AnyUserOption,
    EnvOption,
    JobArgument,
    OutputOption,
)
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.client import Client


def retry(
    id: JobArgument,
    after: AfterOption = None,
    env: EnvOption = None,
    any_user: AnyUserOption = False,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Queue a job again, with your present environment.

    It keeps its code, input and directory. Prints the new job's id.
    """
    with Client() as client:
        job = client.job(id).retry(after=after or (), env=env, any_user=any_user)
        return following.announce(job, output)
