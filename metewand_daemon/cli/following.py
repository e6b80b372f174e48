"""Follow a job until it ends, and say how it ended."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from metewand_daemon.analysis.units import format_count
from metewand_daemon.cli.job_output import AS_IN_A_SHELL, stream_output
from metewand_daemon.cli.rendering.job_status import (
    distinct_failures,
    job_result,
    running_time,
    show_failures,
)
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.progress import showing_progress
from metewand_daemon.cli.rendering.terminal import STDOUT, say, tell
from metewand_daemon.client import Client, Job
from metewand_daemon.errors import (
    DaemonUnavailable,
    JobFailed,
    LimitExceeded,
    SetupError,
    StorageError,
)
from metewand_daemon.protocol.jobs import SEARCHES, JobInfo

if TYPE_CHECKING:
    from metewand_daemon.cli.markdown_file import MarkdownFile

_EXIT_STATUSES = {
    "setup_failure": SetupError.exit_status,
    "storage_failure": StorageError.exit_status,
}


def pinned(client: Client, job: Job) -> Job:
    """Bind a job to the present connection, so that watching it restarts no stopped daemon."""
    connection = client.connect()
    return Job(job.id, lambda: connection)


def announce(job: Job, output: OutputFormat) -> int:
    """Print the id of a job that was only queued, and return the exit status."""
    output.result({} if output.is_human else job_result(job.info()), job.id)
    return 0


def follow_attached(job: Job, output: OutputFormat, skipped_attempts: int = 0) -> JobInfo:
    """Read the events of an attached and `pinned` run, to its end.

    Ctrl-C interrupts the run, and shows what is known so far.
    Afterwards `job.attempts()` has what it measured.
    """
    try:
        return _follow_events(job, output, True, skipped_attempts)
    except KeyboardInterrupt as stop:
        info = job.interrupt()
        state = info.state
        stop.add_note(
            _how_to_resume(job)
            if state == "interrupted"
            else f"Job {job.id} had already ended: {state}."
        )
        if output.is_human and info.progress and info.progress.finished:
            _show_run(job, info, output)
        raise
    except DaemonUnavailable as error:
        error.add_note(_how_to_resume(job))
        raise


def follow_new_search(
    client: Client, job: Job, output: OutputFormat, detach: bool, markdown: "MarkdownFile | None"
) -> int:
    """Announces or watches a search that was just submitted, as the command's options ask."""
    if detach:
        return announce(job, output)
    if markdown:
        markdown.job = job.id
    return follow_search(pinned(client, job), output)


def follow_search(job: Job, output: OutputFormat) -> int:
    """Watches a `pinned` bisection or history to its end. Ctrl-C interrupts it."""
    try:
        with showing_progress(job):
            info = job.wait()
    except KeyboardInterrupt as stop:
        info = job.interrupt()
        if info.state == "interrupted":
            stop.add_note(_how_to_resume(job, "search"))
        if output.is_human:
            _show_search(job, info, output)
        raise
    except DaemonUnavailable as error:
        error.add_note(f"The search goes on when the daemon is back: `metewand wait {job.id}`.")
        raise
    return conclude(job, info, output)


def _how_to_resume(job: Job, what: str = "run") -> str:
    return f"What was measured is kept, and `metewand resume {job.id}` continues the {what}."


def wait_for_all(client: Client, jobs: list[Job], output: OutputFormat) -> int:
    """Shows each job's end in turn, and returns the first exit status that is not 0."""
    results, statuses = [], []
    for job in [pinned(client, job) for job in jobs]:
        with _leaving_it(job), showing_progress(job):
            info = job.wait()
        results.append(_show_result(job, info, output))
        _tell_ending(info)
        statuses.append(_status_of(results[-1], info))
    output.result({"jobs": results})
    return next(filter(None, statuses), 0)


def wait_for(client: Client, job: Job, output: OutputFormat, with_output: bool = False) -> int:
    """Watches a job that goes on without this command, and shows its end."""
    watched, captured = pinned(client, job), []
    with _leaving_it(job):
        if output is OutputFormat.jsonl and not with_output:
            info = _follow_events(watched, output, False)
        else:
            with showing_progress(watched, shares_screen=with_output):
                if with_output:
                    captured = _relay(watched, output)
                info = watched.wait()
    extra = {"outputs": captured} if with_output and output is OutputFormat.json else {}
    return conclude(watched, info, output, extra)


def _relay(job: Job, output: OutputFormat) -> list[dict[str, Any]]:
    """Prints a command's output. A reader that leaves ends the command, as it does in a shell."""
    try:
        return stream_output(job, output, follow=True, routes=AS_IN_A_SHELL)
    except BrokenPipeError:
        job.cancel()
        raise
    except LimitExceeded as error:
        if job.state == "running":
            error.add_note(_how_to_cancel(job))
        raise


def _how_to_cancel(job: Job) -> str:
    return f"Job {job.id} goes on. `metewand cancel {job.id}` ends it."


@contextlib.contextmanager
def _leaving_it(job: Job) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as stop:
        stop.add_note(_how_to_cancel(job))
        raise
    except DaemonUnavailable as error:
        error.add_note(f"`metewand status {job.id}` says what became of the job.")
        raise


def _follow_events(
    job: Job, output: OutputFormat, is_attached: bool, skipped_attempts: int = 0
) -> JobInfo:
    prints_events = output is OutputFormat.jsonl
    with showing_progress(job, prints_events and os.isatty(STDOUT)) as between_batches:
        for page in job.event_pages(skipped_attempts, may_lag=not prints_events):
            output.events(page)
            if is_attached:
                between_batches()
    return job.info()


def conclude(
    job: Job, info: JobInfo, output: OutputFormat, extra: dict[str, Any] | None = None
) -> int:
    """Shows what an ended job gave, and returns the exit status. `extra` joins the JSON result."""
    try:
        result = _show_result(job, info, output)
        output.result(result | (extra or {}))
    except DaemonUnavailable:  # its stopping may be what ended the job
        _tell_ending(info)
        raise
    _tell_ending(info)
    return _status_of(result, info)


def _status_of(result: dict[str, Any], info: JobInfo) -> int:
    return int(result["gate"].exit_status) if "gate" in result else exit_status(info)


def _show_result(job: Job, info: JobInfo, output: OutputFormat) -> dict[str, Any]:
    if info.kind == "run":
        return _show_run(job, info, output)
    if info.kind in SEARCHES:
        return _show_search(job, info, output)
    if info.kind == "task" and info.state == "succeeded":
        from metewand_daemon.cli.rendering.task_values import as_json, as_text

        value = job.preview()
        if output.is_human:
            say(as_text(value))
        return job_result(info) | {"value": None if output.is_human else as_json(value)}
    return job_result(info)


def _show_run(job: Job, info: JobInfo, output: OutputFormat) -> dict[str, Any]:
    from metewand_daemon.cli.rendering.tables import show_blocks

    verdicts, failures = job.verdicts(wait=False), distinct_failures(job, info)
    if output.is_human and (verdicts.summaries or verdicts.skipped):
        show_blocks(verdicts.body())
        show_failures(failures)
        if conclusion := verdicts.conclusion():
            say()
            show_blocks(conclusion)
        say()
    return job_result(info, failures) | verdicts.as_dict()


def _show_search(job: Job, info: JobInfo, output: OutputFormat) -> dict[str, Any]:
    from metewand_daemon.cli.rendering.findings import show_findings

    if (findings := job.findings(wait=False)) is None:
        return job_result(info)
    if output.is_human:
        show_findings(findings)
        say()
    return job_result(info) | asdict(findings)


def _tell_ending(info: JobInfo) -> None:
    failure = info.failure
    if info.progress and info.kind == "run" and (not failure or failure.code == "attempts_failed"):
        attempts = format_count(info.progress.finished, "attempt")
        if failed := info.progress.failed:
            attempts = f"{failed:,} of {attempts} failed,"
        tell(f"Job {info.job} {info.state}: {attempts} in {running_time(info)}.")
    elif info.kind in SEARCHES and not failure:
        tell(
            f"Job {info.job} took {running_time(info)}. `metewand logs {info.job}` lists its steps."
        )
    elif failure:
        if failure.traceback and failure.traceback.strip() not in failure.message:
            tell(failure.traceback, wrap=False)
        tell(f"Job {info.job} {info.state}: {failure.message}")


def exit_status(info: JobInfo) -> int:
    if info.failure:
        return _EXIT_STATUSES.get(info.failure.code, JobFailed.exit_status)
    is_clean = info.state == "succeeded" and not (info.progress and info.progress.failed)
    return 0 if is_clean else JobFailed.exit_status
