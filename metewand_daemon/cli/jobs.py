"""`jobs`, `status`, `logs`, `wait` and `cancel`."""

import time
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, cast, get_args

from typer import Option

from metewand_daemon.cli import following
from metewand_daemon.cli.job_view import find_job, job_result, running_time, show_status
from metewand_daemon.cli.options import AnyUserOption, JobArgument, LatestJobArgument, OutputOption
from metewand_daemon.cli.output import Output
from metewand_daemon.cli.terminal import format_moment, say
from metewand_daemon.client import Client
from metewand_daemon.protocol.jobs import ENDED, JobInfo, JobState

State = StrEnum("State", get_args(JobState))  # type: ignore[misc]

_TITLE_CHARACTERS = 100


def jobs(
    limit: Annotated[int, Option(metavar="N", min=1, help="How many to list.")] = 50,
    states: Annotated[
        list[State] | None,
        Option("--state", metavar="STATE", help="Only jobs in this state. May be repeated."),
    ] = None,
    output: OutputOption = Output.human,
) -> int:
    """List the latest jobs of all users."""
    with Client() as client:
        found = client.jobs(limit, [cast(JobState, state.value) for state in states or ()])
    output.result({"jobs": found}, None if found else "No jobs.")
    if output.is_human and found:
        _show_jobs(found)
    return 0


def _show_jobs(found: Sequence[JobInfo]) -> None:
    from metewand_daemon.cli.tables import STATE_STYLES, Column, figures, show_table

    show_table(
        figures("Job", [info.job for info in found]),
        Column("Kind", [info.kind for info in found]),
        Column("State", [info.state for info in found], styles=STATE_STYLES),
        Column("User", [info.user for info in found]),
        figures("Queued", [_when(info.submitted_at) for info in found]),
        figures("Ran for", [running_time(info) for info in found]),
        Column("What", [caption(info) for info in found]),
    )


def _when(moment: float) -> str:
    is_today = time.localtime(moment)[:3] == time.localtime()[:3]
    return format_moment(moment, "%H:%M:%S" if is_today else "%Y-%m-%d")


def caption(info: JobInfo) -> str:
    words = f"{info.label}: {info.title}" if info.label else info.title
    return words if len(words) <= _TITLE_CHARACTERS else f"{words[:_TITLE_CHARACTERS]}…"


def status(id: LatestJobArgument = None, output: OutputOption = Output.human) -> int:
    """Show a job's state, what it waits for, and its failures."""
    return show_status(id, output)


def logs(
    id: LatestJobArgument = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job ends.")] = False,
    output: OutputOption = Output.human,
) -> int:
    """Print what a job wrote to stdout and stderr."""
    with Client() as client:
        job = following.pinned(client, find_job(client, id))
        kept = following.stream_output(job, output, follow)
        result = {"job": job.id, "state": job.state}
    output.result(result | {"outputs": kept} if output is Output.json else result)
    return 0


def wait(id: LatestJobArgument = None, output: OutputOption = Output.human) -> int:
    """Wait for a job to end, and show its result."""
    with Client() as client:
        return following.wait_for(client, find_job(client, id), output)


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
