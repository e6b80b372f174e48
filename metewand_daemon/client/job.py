"""A handle on a durable job."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import TYPE_CHECKING, Any

import msgspec

from metewand_daemon.client import forks, transfer
from metewand_daemon.client.connection import Connection, Pending
from metewand_daemon.client.surroundings import Env, surroundings_for, variables_in
from metewand_daemon.errors import JobFailed, SetupError, UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import (
    SEARCHES,
    Event,
    JobInfo,
    JobResult,
    JobState,
    Output,
    RunDetails,
    SearchDetails,
)
from metewand_daemon.protocol.records import Attempt
from metewand_worker import values
from metewand_worker.tasks import exceptions

if TYPE_CHECKING:
    from metewand_daemon.analysis.results import Verdicts
    from metewand_daemon.analysis.search.findings import Bisection, History

# The daemon times a wait. This is how much longer a daemon that is stuck gets to say so.
_SLACK_SECONDS = 5
_NOTICE_SECONDS = 2
_LAG_SECONDS = 0.25
_RESULT_OR_NONE: Any = JobResult | None


class Job:
    """Reads, awaits or stops a job. It lives in the daemon's store, where any process finds it."""

    def __init__(self, id: str, connect: Callable[[], Connection]) -> None:
        self.id = id
        self._connect = connect

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    @property
    def state(self) -> JobState:
        return self.info().state

    def info(self) -> JobInfo:
        return self._connect().ask(requests.GetJob(job=self.id), JobInfo)

    def wait(self, timeout: float | None = None) -> JobInfo:
        """Waits for the job to end, however it does. Raises TimeoutError after `timeout`."""
        return self._wait_for_end(timeout).info

    def result(self, timeout: float | None = None) -> Any:
        """A task's value, a run's attempts, a search's findings or a command's exit status.

        Raises a task's own exception, SetupError if the job could not start, or JobFailed.
        """
        return self.unwrap(self._wait_for_end(timeout, tells_of_wait=True))

    def unwrap(self, result: JobResult) -> Any:
        """Turns how the job ended into what `result` returns or raises."""
        connection, info = self._connect(), result.info  # which refuses another store's result
        if result.raised:
            raise exceptions.rebuild(result.raised, connection.is_trusted)
        if info.failure:
            kind = SetupError if info.failure.code == "setup_failure" else JobFailed
            error = kind(f"Job {self.id} {info.state}: {info.failure.message}")
            if info.failure.traceback:
                error.__cause__ = exceptions.RemoteTraceback(info.failure.traceback)
            raise error
        if result.value is not None:
            return transfer.load_value(connection, transfer.fetch_value(connection, result.value))
        if info.kind in SEARCHES:
            return self.findings(wait=False)
        return list(self.attempts()) if info.kind == "run" else info.exit_status

    def preview(self) -> Any:
        """A succeeded task's value if it is plain, or else its repr. No pickle is loaded."""
        if (encoded := self._wait_for_end(None).value) is None:
            raise UsageError(f"Job {self.id} has no value: it is not a task that succeeded.")
        value = values.preview(transfer.fetch_value(self._connect(), encoded))
        return value.text if type(value) is values.Pickled else value

    def _wait_for_end(self, timeout: float | None, tells_of_wait: bool = False) -> JobResult:
        connection = self._connect()
        connection.refuse_to_wait_from_inside(self.id)
        seconds = None if timeout is None else min(max(timeout, 0), requests.MAX_WAIT_SECONDS)
        request = requests.WaitJob(job=self.id, timeout=seconds)
        pending: Pending[JobResult | None] = connection.send(request, _RESULT_OR_NONE)
        deadline = inf if seconds is None else time.monotonic() + seconds + _SLACK_SECONDS
        with contextlib.suppress(TimeoutError):
            if tells_of_wait:
                tell_if_held(connection, self.id, pending, deadline)
            if result := pending.result(None if seconds is None else deadline - time.monotonic()):
                return result
        raise TimeoutError(f"Job {self.id} has not ended after {timeout} s.")

    def events(self) -> Iterator[Event]:
        """Every event from the first, in schedule order, up to `job_finished`."""
        for page in self.event_pages():
            yield from page

    def event_pages(
        self, skipped_attempts: int = 0, may_lag: bool = False
    ) -> Iterator[list[Event]]:
        """Gives the events in groups. Asking for the next group acknowledges the one before.

        An attached run waits for that before each batch, or with `may_lag` a few times a second.
        """
        cursor, lag = 0, _LAG_SECONDS * may_lag
        connection = self._connect()
        connection.refuse_to_wait_from_inside(self.id)
        while True:
            request = requests.ReadEvents(
                job=self.id, cursor=cursor, skipped_attempts=skipped_attempts, lag=lag
            )
            page = connection.ask(request, requests.EventPage)
            yield page.events
            if page.events[-1].event == "job_finished":
                return
            cursor = page.cursor

    def records(self, failed_only: bool = False, position: int = 0) -> Iterator[bytes]:
        """The attempts kept so far, in schedule order, each as JSON."""
        connection = self._connect()
        while True:
            request = requests.ReadAttempts(job=self.id, position=position, failed_only=failed_only)
            page = connection.ask(request, requests.AttemptPage)
            if not page.records:
                return
            yield from page.records
            position = page.position

    def attempts(self, failed_only: bool = False) -> Iterator[Attempt]:
        """The attempts kept so far, in schedule order."""
        return map(msgspec.json.Decoder(Attempt).decode, self.records(failed_only))

    def verdicts(self, baseline: str | None = None, *, wait: bool = True) -> "Verdicts":
        """Compares a run's implementations, and gives its gate's decision if it has one.

        Waits for the run to end, and raises as `result` does unless only attempts failed. With
        `wait=False` it judges the attempts so far.
        """
        with forks.no_fork:
            from metewand_daemon.analysis.runs import judge_run

        info = self.wait() if wait else self.info()
        if wait and info.failure and info.failure.code != "attempts_failed":
            self.unwrap(JobResult(info=info))
        return judge_run(info, self.details().spec, self.attempts(), baseline)

    def findings(self, *, wait: bool = True) -> "Bisection | History | None":
        """What a bisection or a history found. Waits for its end, and raises as `result` does.

        With `wait=False` it gives what is known so far, which is None before the search begins.
        """
        with forks.no_fork:
            from metewand_daemon.analysis.search.findings import Bisection, History

        if wait and (info := self.wait()).failure:
            self.unwrap(JobResult(info=info))
        record = self._connect().ask(requests.GetSearch(job=self.id), SearchDetails).record
        kind: Any = Bisection | History
        return msgspec.msgpack.decode(record.findings, type=kind) if record else None

    def details(self) -> RunDetails:
        """A run's manifest and sources, and the package versions and datasets that it used."""
        return self._connect().ask(requests.GetRun(job=self.id), RunDetails)

    def output(self, follow: bool = False) -> Iterator[Output]:
        """What the job wrote to stdout and stderr; with `follow`, until it ends."""
        connection = self._connect()
        if follow:
            connection.refuse_to_wait_from_inside(self.id)
        cursor, end = (0, 0), None
        while True:
            request = requests.ReadOutput(job=self.id, cursor=cursor, follow=follow)
            page = connection.ask(request, requests.OutputPage)
            if not page.outputs:
                return
            yield from page.outputs
            cursor, end = page.cursor, end or page.end
            if not follow and (cursor[1] or (end and cursor[0] >= end)):
                return  # it is still being written, perhaps without end

    def cancel(self, any_user: bool = False) -> JobInfo:
        """Ends the job, unless it has ended, and returns once its processes are gone."""
        return self._connect().ask(requests.Cancel(job=self.id, any_user=any_user), JobInfo)

    def set_priority(self, priority: int, any_user: bool = False) -> JobInfo:
        """Moves a queued job to where it would be if it had been submitted with this priority."""
        request = requests.SetPriority(job=self.id, priority=priority, any_user=any_user)
        return self._connect().ask(request, JobInfo)

    def retry(self, *, after: "JobRefs" = (), env: Env = None, any_user: bool = False) -> "Job":
        """Queues an ended job again, as a new one with this process's environment."""
        connection = self._connect()
        request = requests.Retry(
            job=self.id,
            surroundings=surroundings_for(connection, variables_in(env)),
            variables=allowed_variables(connection.address.is_remote),
            directory=os.getcwd(),
            after=ids_of(after),
            any_user=any_user,
        )
        return Job(connection.ask(request, str), self._connect)

    def interrupt(self) -> JobInfo:
        """Stops a run at once, but so that it can be resumed."""
        return self._connect().ask(requests.Cancel(job=self.id, resumable=True), JobInfo)

    def resume(self, attached: bool = False, env: Env = None) -> JobInfo:
        """Queues an interrupted run again. Its private variables come from this process."""
        connection = self._connect()
        surroundings = surroundings_for(connection, variables_in(env))
        request = requests.Resume(job=self.id, attached=attached, surroundings=surroundings)
        return connection.ask(request, JobInfo)


def tell_if_held(
    connection: Connection, job: str, pending: Pending[Any], deadline: float = inf
) -> None:
    """Waits while a job is queued, and says why if that lasts and is not for want of a worker."""
    while not pending.wait(_NOTICE_SECONDS) and time.monotonic() < deadline:
        reply: Pending[JobInfo] = connection.send(requests.GetJob(job=job), JobInfo)
        info = reply.result(None if deadline == inf else deadline - time.monotonic())
        if info.state != "queued":
            return
        if info.waiting_for and not info.waiting_for.startswith("a worker"):
            connection.output.tell_of_wait(info.waiting_for)
            return


JobRefs = Job | str | int | Iterable[Job | str | int]  # one or several, as handles or ids


def ids_of(jobs: JobRefs) -> list[str]:
    several = [jobs] if isinstance(jobs, Job | str | int) else jobs
    return [job.id if isinstance(job, Job) else str(job) for job in several]
