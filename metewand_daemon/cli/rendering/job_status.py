"""Finds a job and shows its state. `status` is polled, so this imports nothing heavy."""

import time
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, structs

from metewand_daemon.analysis.units import format_count, label
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import (
    format_duration,
    format_moment,
    one_line,
    say,
    say_fields,
)
from metewand_daemon.client import Client, Job
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.jobs import RESUMABLE, SEARCHES, JobInfo, JobKind

_FAILURES_SHOWN = 10
_NAMES_SHOWN = 5
_TITLE_CHARACTERS = 100


class DistinctFailure(Struct):
    """The attempts that failed with one code and message. The traceback is the first one's."""

    code: str
    message: str
    traceback: str | None
    attempts: int = 0
    implementations: dict[str, int] = {}


def find_job(client: Client, id: str | None) -> Job:
    return client.latest_job() if id is None else client.job(id)


def find_run(client: Client, id: str | None, or_search: bool = False) -> Job:
    kinds: tuple[JobKind, ...] = RESUMABLE if or_search else ("run",)
    job = client.latest_job(kinds) if id is None else client.job(id)
    if (kind := job.info().kind) in SEARCHES and not or_search:
        raise UsageError(
            f"Job {job.id} is a search, whose measurements are those of its steps. Name one of "
            f"the jobs that `metewand logs {job.id}` lists."
        )
    if kind not in kinds:
        raise UsageError(
            f'Job {job.id} is of the kind "{kind}", and only a run has measurements. '
            "`metewand jobs` lists the jobs."
        )
    return job


def show_status(id: str | None, output: OutputFormat) -> int:
    with Client() as client:
        job = find_job(client, id)
        info = job.info()
        failures = distinct_failures(job, info)
    output.result(job_result(info, failures))
    if output.is_human:
        _show_info(info)
        show_failures(failures)
    return 0


def job_result(info: JobInfo, failures: Sequence[DistinctFailure] | None = None) -> dict[str, Any]:
    result = structs.asdict(info)
    if info.place is None:
        del result["place"]
    if info.kind == "run" and (progress := info.progress):
        accepted = progress.finished - progress.failed
        result["counts"] = {
            "total": progress.total,
            "accepted": accepted,
            "failed": progress.failed,
        }
    if info.kind == "run" and failures is not None:
        result["failures"] = failures
    return result


def distinct_failures(job: Job, info: JobInfo) -> list[DistinctFailure]:
    if not (info.progress and info.progress.failed):
        return []
    found: dict[tuple[str, str], DistinctFailure] = {}
    for attempt in job.attempts(failed_only=True):
        if failure := attempt.failure:
            fresh = DistinctFailure(failure.code, failure.message, failure.traceback)
            same = found.setdefault((failure.code, failure.message), fresh)
            name = label(attempt.implementation, attempt.parameters.implementation)
            same.attempts += 1
            same.implementations[name] = same.implementations.get(name, 0) + 1
    return list(found.values())


def show_failures(failures: Sequence[DistinctFailure]) -> None:
    # One of each kind comes first, so that a message with a number in it can't crowd others out.
    firsts = {(each.code, next(iter(each.implementations))): each for each in reversed(failures)}
    leading = set(map(id, firsts.values()))
    for failure in sorted(failures, key=lambda each: id(each) not in leading)[:_FAILURES_SHOWN]:
        names = [one_line(name) for name in failure.implementations]
        if len(names) > _NAMES_SHOWN:
            names[_NAMES_SHOWN:] = [f"and {len(names) - _NAMES_SHOWN:,} more"]
        attempts = format_count(failure.attempts, "attempt")
        say(f"\n{failure.code} in {attempts} of {', '.join(names)}:", wrap=True)
        _show_cause(failure.message, failure.traceback)
    if (rest := len(failures) - _FAILURES_SHOWN) > 0:
        say(f"\nAnd {format_count(rest, 'other failure')}, which `metewand export` lists.")


def _show_cause(message: str, traceback: str | None) -> None:
    if traceback and traceback.strip() in message:  # it has no frames, so it adds nothing
        traceback = None
    if message not in (traceback or ""):
        say(_indented(message), wrap=True)
    if traceback:
        say(_indented(traceback))


def _indented(text: str) -> str:
    return "\n".join(f"  {line}" for line in text.rstrip().split("\n"))


def caption(info: JobInfo) -> str:
    words = f"{info.label}: {info.title}" if info.label else info.title
    return words if len(words) <= _TITLE_CHARACTERS else f"{words[:_TITLE_CHARACTERS]}…"


def running_time(info: JobInfo) -> str:
    if info.started_at is None:
        return ""
    return format_duration((info.finished_at or time.time()) - info.started_at)


def format_progress(info: JobInfo) -> str:
    if not (progress := info.progress):
        return ""
    failed = f", {progress.failed:,} failed" if progress.failed else ""
    if progress.until_sure:
        going = ", measuring until sure" * (info.state == "running")
        return f"{format_count(progress.finished, 'attempt')}{failed}{going}"
    return f"{progress.finished:,} of {format_count(progress.total, 'attempt')}{failed}"


def _show_info(info: JobInfo) -> None:
    failure = info.failure
    say(f"Job {info.job}: {info.state}")
    say_fields(
        {
            info.kind.capitalize(): info.title,
            "Label": info.label,
            "Waiting for": info.waiting_for,
            "Progress": format_progress(info),
            "Pool": info.pool,
            "Priority": str(info.priority or ""),
            "Submitted": f"{format_moment(info.submitted_at)} by {info.user}",
            "From": info.directory,
            "Ran for" if info.finished_at else "Running for": running_time(info),
            "Exit status": None if info.exit_status is None else str(info.exit_status),
        }
    )
    if failure and failure.code != "attempts_failed":
        say(f"\n{failure.code}:")
        _show_cause(failure.message, failure.traceback)
