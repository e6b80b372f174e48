"""`metewand jobs`."""

import time
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, cast, get_args

from typer import Option

from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.rendering.job_status import caption, running_time
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import format_moment
from metewand_daemon.client import Client
from metewand_daemon.protocol.jobs import JobInfo, JobState

State = StrEnum("State", get_args(JobState))  # type: ignore[misc]


def jobs(
    limit: Annotated[int, Option(metavar="N", min=1, help="How many to list.")] = 50,
    states: Annotated[
        list[State] | None,
        Option("--state", metavar="STATE", help="Only jobs in this state. May be repeated."),
    ] = None,
    label: Annotated[str | None, Option(metavar="TEXT", help="Only jobs with this label.")] = None,
    user: Annotated[str | None, Option(metavar="NAME", help="Only this user's jobs.")] = None,
    since: Annotated[
        str | None, Option(metavar="DURATION", help="Only jobs queued so recently, such as 2h.")
    ] = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """List the latest jobs of all users."""
    wanted = [cast(JobState, state.value) for state in states or ()]
    with Client() as client:
        found = client.jobs(limit, wanted, label=label, user=user, since=since)
    output.result({"jobs": found}, None if found else "No jobs.")
    if output.is_human and found:
        _show_jobs(found)
    return 0


def _show_jobs(found: Sequence[JobInfo]) -> None:
    from metewand_daemon.cli.rendering.tables import STATE_STYLES, Column, figures, show_table

    show_table(
        figures("Job", [info.job for info in found]),
        Column("Kind", [info.kind for info in found]),
        Column("State", [info.state for info in found], styles=STATE_STYLES),
        figures("In line", [_place(info) for info in found]),
        Column("User", [info.user for info in found]),
        figures("Queued", [_when(info.submitted_at) for info in found]),
        figures("Ran for", [running_time(info) for info in found]),
        Column("What", [caption(info) for info in found]),
    )


def _place(info: JobInfo) -> str:
    if info.place:
        return f"{info.place:,}"
    return f"after {info.waiting_for}" if info.state == "queued" and info.waiting_for else ""


def _when(moment: float) -> str:
    is_today = time.localtime(moment)[:3] == time.localtime()[:3]
    return format_moment(moment, "%H:%M:%S" if is_today else "%Y-%m-%d")
