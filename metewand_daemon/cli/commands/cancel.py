"""`metewand cancel`."""

from metewand_daemon.cli.options import AnyUserOption, JobArgument, OutputOption
from metewand_daemon.cli.rendering.job_status import job_result
from metewand_daemon.cli.rendering.output import Output
from metewand_daemon.cli.rendering.terminal import say
from metewand_daemon.client import Client
from metewand_daemon.protocol.jobs import ENDED


def cancel(
    id: JobArgument, any_user: AnyUserOption = False, output: OutputOption = Output.human
) -> int:
    """End a job and all of its processes."""
    with Client() as client:
        job = client.job(id)
        had_ended = job.state in ENDED
        info = job.cancel(any_user)
    output.result(job_result(info))
    if output.is_human:
        is_news = info.state == "cancelled" and not had_ended
        say(f"Cancelled job {job.id}." if is_news else f"Job {job.id} has ended: {info.state}.")
    return 0
