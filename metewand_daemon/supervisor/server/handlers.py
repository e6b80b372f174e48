"""Where every request arrives, and the requests that change something."""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from metewand_daemon.errors import DaemonUnavailable, LimitExceeded, MetewandError, UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import JobInfo, Parcel
from metewand_daemon.protocol.requests import Request
from metewand_daemon.store import cleaning, jobs
from metewand_daemon.supervisor.jobs.scheduler import Board, cancellation, interruption_by
from metewand_daemon.supervisor.processes.cpus import usable_cpus
from metewand_daemon.supervisor.runs.job import RunJob
from metewand_daemon.supervisor.server.admission import Admission
from metewand_daemon.supervisor.server.executor_calls import SessionCalls
from metewand_daemon.supervisor.server.queries import Readers, job_id
from metewand_daemon.supervisor.server.sessions import Session
from metewand_worker.outcomes import Failure
from metewand_worker.version import PROTOCOL_VERSION, VERSION

MAX_REQUESTS_UNDER_WAY = 4096
MAX_BYTES_UNDER_WAY = 256 << 20

_FILE_WORK = {
    requests.FindMissing,
    requests.PutBlobs,
    requests.KeepParcel,
    requests.Download,
    requests.RegisterRuntime,
}

Handler = Callable[[Session, Any], Awaitable[object]]


class Desk:
    def __init__(self, board: Board, stop: Callable[[], None]) -> None:
        self.admission = Admission(board)
        self.readers = readers = Readers(board)
        self.is_closing = False
        self._board = board
        self._site = board.site
        self._stop = stop
        self._cleaning = asyncio.Lock()
        self._cpus = usable_cpus()
        self._calls: dict[Session, SessionCalls] = {}
        # These may be dropped halfway when their client leaves.
        self._reads: dict[type[Request], Handler] = {
            requests.GetJob: readers.get_job,
            requests.ListJobs: readers.list_jobs,
            requests.WaitJob: readers.wait_job,
            requests.WaitJobs: readers.wait_jobs,
            requests.GetRun: readers.get_run,
            requests.ReadEvents: readers.read_events,
            requests.ReadAttempts: readers.read_attempts,
            requests.ReadOutput: readers.read_output,
            requests.GetOverview: readers.get_overview,
            requests.Download: self._download,
            requests.IsRunning: self._is_running,
        }
        self._changes: dict[type[Request], Handler] = {
            requests.Hello: self._hello,
            requests.FindMissing: self._find_missing,
            requests.PutBlobs: self._put_blobs,
            requests.Upload: self._upload,
            requests.KeepParcel: self._keep_parcel,
            requests.Discard: self._discard,
            requests.RegisterRuntime: self._register_runtime,
            requests.Submit: self._submit,
            requests.Cancel: self._cancel,
            requests.Resume: self._resume,
            requests.Deliver: self._deliver,
            requests.Withdraw: self._withdraw,
            requests.SetPaused: self._set_paused,
            requests.Clean: self._clean,
        }

    def receive(self, session: Session, request: Request, size: int) -> None:
        if isinstance(request, requests.Calls):
            calls = self._calls_of(session)
            calls.add(request.calls)
            if self.is_closing:
                calls.fail_all(_STOPPING)
        elif isinstance(request, requests.Stop):
            self._stop()
        elif isinstance(request, requests.ReadEvents) and self.readers.is_acknowledgement(
            session, request
        ):
            pass
        elif refusal := self._refusal(session, request):
            session.refuse(request.id, refusal)
        else:
            serving = self._site.spawn(self._serve(session, request))
            session.requests[serving] = size
            session.request_bytes += size
            serving.add_done_callback(functools.partial(_forget, session))
            if type(request) in self._reads:
                session.reads.add(serving)

    def close(self) -> None:
        self.is_closing = True
        for calls in list(self._calls.values()):
            calls.fail_all(_STOPPING)

    def _refusal(self, session: Session, request: Request) -> MetewandError | None:
        if self.is_closing and type(request) not in self._reads:
            return DaemonUnavailable(_STOPPING.message)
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
            async with session.threads if type(request) in _FILE_WORK else contextlib.nullcontext():
                session.reply(request, await handler(session, request))
        except Exception as error:
            session.refuse(request.id, self._site.explain(error))

    def _calls_of(self, session: Session) -> SessionCalls:
        calls = self._calls.get(session)
        if calls is None:
            calls = self._calls[session] = SessionCalls(self._site, self._board.farm, session)
            gone = Failure("cancelled", "The client went away.")
            session.on_close.append(lambda: self._calls.pop(session).fail_all(gone))
        return calls

    async def _hello(self, _: Session, request: requests.Hello) -> requests.Welcome:
        config = self._site.config
        return requests.Welcome(
            protocol=PROTOCOL_VERSION,
            version=VERSION,
            daemon=self._site.id,
            pid=os.getpid(),
            state_dir=str(config.state_dir),
            pools=list(config.pools),
            cpus=self._cpus,
            max_message_bytes=config.max_message_bytes,
            max_snapshot_bytes=config.max_snapshot_bytes,
        )

    async def _find_missing(self, session: Session, request: requests.FindMissing) -> list[str]:
        return await asyncio.to_thread(self._site.blobs.missing, request.digests, session.pins)

    async def _put_blobs(self, session: Session, request: requests.PutBlobs) -> list[str]:
        add = functools.partial(self._site.blobs.add_bytes, pins=session.pins)
        return await asyncio.to_thread(lambda: list(map(add, request.contents)))

    async def _upload(self, session: Session, request: requests.Upload) -> None:
        await session.transfers.write(request.name, request.offset, request.data)

    async def _keep_parcel(self, session: Session, request: requests.KeepParcel) -> str:
        path = session.transfers.take(request.parcel)
        return await asyncio.to_thread(self._site.blobs.take, path, session.pins)

    async def _download(self, session: Session, request: requests.Download) -> bytes:
        return await session.transfers.read(request.name, request.offset)

    async def _discard(self, session: Session, request: requests.Discard) -> None:
        session.transfers.discard(request.name)

    async def _register_runtime(self, session: Session, request: requests.RegisterRuntime) -> str:
        runtime = await self.admission.runtimes.register(request.runtime)
        session.runtimes[runtime.name] = runtime
        return runtime.name

    async def _submit(self, session: Session, request: requests.Submit) -> list[str]:
        return await self.admission.submit(session, request.jobs, request.attached)

    async def _cancel(self, session: Session, request: requests.Cancel) -> JobInfo:
        job = job_id(request.job)
        owner = (await self.readers.info(job)).user
        if owner != session.user and not request.any_user:
            raise UsageError(f"Job {job} belongs to {owner}. Add --any-user to cancel it anyway.")
        if live := self._board.live.get(job):
            if request.resumable and live.stored.kind == "run":
                live.abort(interruption_by(session.user, job))
            else:
                live.abort(cancellation(session.user))
            await self._board.wait_for_end(job)
        return await self.readers.info(job)

    async def _resume(self, session: Session, request: requests.Resume) -> JobInfo:
        job = job_id(request.job)
        await self.admission.resume(session, await self.readers.info(job), request.attached)
        return await self.readers.info(job)

    async def _deliver(self, session: Session, request: requests.Deliver) -> None:
        encoded = request.delivery
        if isinstance(encoded, Parcel):
            encoded = await asyncio.to_thread(_read_and_remove, session.transfers.take(encoded))
        job = self._board.live.get(job_id(request.job))
        if not isinstance(job, RunJob) or job not in self._board.elsewhere:
            raise UsageError(f"Job {request.job} is not running on a cluster.")
        await job.deliver(encoded)

    async def _withdraw(self, session: Session, request: requests.Withdraw) -> list[int]:
        calls = self._calls.get(session)
        return calls.withdraw(request.numbers) if calls else []

    async def _is_running(self, session: Session, request: requests.IsRunning) -> bool:
        calls = self._calls.get(session)
        return calls is not None and calls.is_running(request.number)

    async def _set_paused(self, _: Session, request: requests.SetPaused) -> None:
        await self._site.database.write(jobs.set_paused, request.paused)
        self._board.queue.paused = request.paused or self.is_closing
        self._board.farm.dispatch()

    async def _clean(self, session: Session, request: requests.Clean) -> requests.Cleaned:
        if not request.older_than >= 0:
            raise UsageError("`older_than` can't be negative.")
        site, before = self._site, time.time() - request.older_than
        user = None if request.any_user else session.user
        async with self._cleaning:
            if not self._board.queue.has_the_machine:  # a run may be using one
                from metewand_daemon.supervisor.runs.uv_environments import retire_unused

                await asyncio.gather(*retire_unused(site, before))
            return await cleaning.clean(
                site.database, site.blobs, site.state_dir.reserve, before, user
            )


_STOPPING = Failure("interrupted", "The daemon is stopping.")


def _read_and_remove(path: Path) -> bytes:
    try:
        return path.read_bytes()
    finally:
        path.unlink()


def _forget(session: Session, serving: asyncio.Future[None]) -> None:
    session.request_bytes -= session.requests.pop(serving)
    session.reads.discard(serving)
