"""Passes each request to its handler, and replies. A new request gets a row in the table here."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

from metewand_daemon.errors import DaemonUnavailable, LimitExceeded, MetewandError, UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.requests import Request
from metewand_daemon.supervisor.background import Spawn
from metewand_daemon.supervisor.failures import explain
from metewand_daemon.supervisor.server.admission import Admission
from metewand_daemon.supervisor.server.cleaning import Cleaner
from metewand_daemon.supervisor.server.content import Content
from metewand_daemon.supervisor.server.executor_calls import ExecutorCalls
from metewand_daemon.supervisor.server.job_control import JobControl
from metewand_daemon.supervisor.server.queries import Queries
from metewand_daemon.supervisor.server.replacement import Replacement
from metewand_daemon.supervisor.server.sessions import Session
from metewand_daemon.supervisor.server.turns import TurnJoining
from metewand_worker.outcomes import Failure

MAX_REQUESTS_UNDER_WAY = 4096
MAX_BYTES_UNDER_WAY = 256 << 20

_NEW_WORK = {requests.RegisterRuntime, requests.Submit, requests.Resume, requests.Retry}

Handler = Callable[[Session, Any], Awaitable[object]]


class Handlers:
    def __init__(
        self,
        queries: Queries,
        content: Content,
        admission: Admission,
        control: JobControl,
        calls: ExecutorCalls,
        cleaner: Cleaner,
        replacement: Replacement,
        turns: TurnJoining,
        spawn: Spawn,
        stop: Callable[[str], None],
    ) -> None:
        self._closure: Failure | None = None
        self._control = control
        self._calls = calls
        self._admission = admission
        self._replacement = replacement
        self._spawn = spawn
        self._stop = stop
        # These may be dropped halfway when their client leaves.
        self._reads: dict[type[Request], Handler] = {
            requests.GetJob: queries.get_job,
            requests.ListJobs: queries.list_jobs,
            requests.WaitJob: queries.wait_job,
            requests.WaitJobs: queries.wait_jobs,
            requests.GetRun: queries.get_run,
            requests.GetSearch: queries.get_search,
            requests.ReadEvents: queries.read_events,
            requests.ReadAttempts: queries.read_attempts,
            requests.ReadOutput: queries.read_output,
            requests.GetOverview: queries.get_overview,
            requests.GetStoreSize: cleaner.store_size,
            requests.Download: content.download,
            requests.IsRunning: calls.is_running,
        }
        self._changes: dict[type[Request], Handler] = {
            requests.Hello: queries.hello,
            requests.JoinTurn: turns.join,
            requests.FindMissing: content.find_missing,
            requests.PutBlobs: content.put_blobs,
            requests.Upload: content.upload,
            requests.KeepParcel: content.keep_parcel,
            requests.Discard: content.discard,
            requests.RegisterRuntime: content.register_runtime,
            requests.Submit: admission.submit,
            requests.Resume: admission.resume,
            requests.Cancel: control.cancel,
            requests.CancelJobs: control.cancel_jobs,
            requests.SetPriority: control.set_priority,
            requests.Retry: control.retry,
            requests.GiveInput: control.give_input,
            requests.Deliver: control.deliver,
            requests.SetPaused: control.set_paused,
            requests.Withdraw: calls.withdraw,
            requests.OpenExecutor: calls.open_executor,
            requests.CloseExecutor: calls.close_executor,
            requests.AcknowledgeOutput: calls.acknowledge_output,
            requests.Clean: cleaner.clean,
        }

    def receive(self, session: Session, request: Request, size: int) -> None:
        if isinstance(request, requests.Calls):
            self._calls.add(session, request.calls)
            if self._closure:
                self._calls.fail_all(self._closure)
        elif isinstance(request, requests.Stop):
            if reason := self._reason_to_stay(session.user, request):
                session.refuse(request.id, UsageError(reason))
            else:
                self._stop(session.user)
        elif refusal := self._refusal(session, request):
            session.refuse(request.id, refusal)
        else:
            serving = self._spawn(self._serve(session, request))
            session.requests[serving] = size
            session.request_bytes += size
            serving.add_done_callback(functools.partial(_forget, session))
            if type(request) in self._reads:
                session.reads.add(serving)

    def close(self, cause: str) -> None:
        """Fails all executor calls, and from now on refuses whatever would change something."""
        self._closure = Failure("interrupted", cause)
        self._calls.fail_all(self._closure)

    def _reason_to_stay(self, user: str, request: requests.Stop) -> str | None:
        if request.only_if_idle and not self._replacement.is_allowed():
            return "The daemon is in use, or is meant to stay."
        work = self._control.others_work(user)
        work += [f"an executor's calls of {other}" for other in self._calls.users() - {user}]
        if request.any_user or not work:
            return None
        more = f" and {len(work) - 1:,} more" * (len(work) > 1)
        return (
            f"Stopping the daemon would interrupt {work[0]}{more}. `metewand pause` lets running "
            "jobs finish first. Add --any-user to stop it anyway."
        )

    def _refusal(self, session: Session, request: Request) -> MetewandError | None:
        if self._closure and type(request) not in self._reads:
            return DaemonUnavailable(self._closure.message)
        if session.refusal and not isinstance(request, requests.Hello | requests.GetOverview):
            return DaemonUnavailable(session.refusal)
        if type(request) in _NEW_WORK and (problem := self._replacement.check_installation()):
            return DaemonUnavailable(problem)
        if (
            len(session.requests) >= MAX_REQUESTS_UNDER_WAY
            or session.request_bytes > MAX_BYTES_UNDER_WAY
        ):
            return LimitExceeded(
                f"A client may have {MAX_REQUESTS_UNDER_WAY} requests under way, of "
                f"{MAX_BYTES_UNDER_WAY >> 20} MiB together. Wait for some replies."
            )
        return None

    async def _serve(self, session: Session, request: Request) -> None:
        try:
            handler = self._reads.get(type(request)) or self._changes[type(request)]
            if isinstance(request, requests.JobRequest | requests.WaitJobs | requests.CancelJobs):
                await self._admission.wait_until_queued()
            session.reply(request, await handler(session, request))
        except Exception as error:
            session.refuse(request.id, explain(error))


def _forget(session: Session, serving: Any) -> None:
    session.request_bytes -= session.requests.pop(serving)
    session.reads.discard(serving)
