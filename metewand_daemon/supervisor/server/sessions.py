"""Connected clients. Whatever one of them does or fails to do costs only itself."""

import asyncio
import contextlib
import functools
import os
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, TypeGuard

import msgspec
import zmq

from metewand_daemon.dispatch.queue import Turn
from metewand_daemon.errors import (
    DaemonUnavailable,
    LimitExceeded,
    MetewandError,
    UsageError,
    version_mismatch,
)
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.requests import AnyRequest, Error, Hello, Request
from metewand_daemon.store.blobs import Pins
from metewand_daemon.supervisor import installation, open_files
from metewand_daemon.supervisor.jobs.live_job import LiveJob
from metewand_daemon.supervisor.path_checks import user_name
from metewand_daemon.supervisor.pools.callers import Caller, Callers, Program
from metewand_daemon.supervisor.pools.runtimes import TaskRuntime
from metewand_daemon.supervisor.router import Router
from metewand_daemon.supervisor.server.connections import ConnectionWatcher
from metewand_daemon.supervisor.server.transfers import Transfers
from metewand_worker.surroundings import Surroundings
from metewand_worker.version import PROTOCOL_VERSION, VERSION

if TYPE_CHECKING:
    from metewand_daemon.supervisor.runs.attached_client import AttachedClient
    from metewand_daemon.supervisor.runs.job import RunJob

MAX_UNREAD_BYTES = 128 << 20
# ZeroMQ says that some peer has gone, but not which, and a moment before it stops routing to it.
_PING_DELAYS = (0.005, 0.1, 1.0)

_MAX_ERROR_CHARACTERS = 20_000  # an error may quote what the client sent

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(AnyRequest).decode
_UNDECODABLE = (ValueError, RecursionError, MemoryError, msgspec.DecodeError)
_PING = _encode(requests.Ping())


class _Envelope(msgspec.Struct):
    """As much as can be read of a request that is wrong, or of another protocol version."""

    id: int = 0
    type: str = ""
    protocol: int = PROTOCOL_VERSION
    version: str = "unknown"


class Session:
    """What the daemon holds for one client, and the messages on their way to it."""

    def __init__(self, listener: "Listener", peer: bytes, user: str, refusal: str | None) -> None:
        self.user = user
        self.refusal = refusal  # why it may only inspect and stop the daemon
        self.is_open = True
        self.pins = Pins()
        self.transfers = listener.new_transfers()
        self.runtimes: dict[str, tuple[TaskRuntime, Caller]] = {}  # for its calls
        self.find_turn: Callable[[], Turn | None] = lambda: None  # of the job that it is part of
        self.search: int | None = None  # whose coordinator it is
        self.on_close: list[Callable[[], None]] = []
        self.requests: dict[asyncio.Future[Any], int] = {}  # under way, with their sizes
        self.request_bytes = 0
        self.threads = asyncio.Semaphore(2)  # its share of those that do the daemon's file work
        self.reads: set[asyncio.Future[Any]] = set()  # those to drop if the client leaves
        self._attached: weakref.WeakValueDictionary[str, RunJob] = weakref.WeakValueDictionary()
        self._no_surroundings = Surroundings(program=os.urandom(12).hex())
        self._programs: set[Program] = set()
        self._listener = listener
        self._peer = peer
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = 0
        self._has_sent_all = asyncio.Event()
        self._has_sent_all.set()
        self._large_replies = asyncio.Semaphore(4)  # that are being read from the store

    def caller(self, callers: Callers, surroundings: Surroundings | None) -> Caller:
        """Gives a request's caller, whose program counts as running until the session ends."""
        caller = callers.of(self.user, surroundings or self._no_surroundings)
        if self.is_open and caller.program not in self._programs:
            self._programs.add(caller.program)
            callers.hold(caller.program)
            self.on_close.append(functools.partial(callers.release, caller.program))
        return caller

    def attach(self, run: "RunJob") -> None:
        """Makes this the client of a foreground run, which is interrupted when the session ends."""
        self._attached[str(run.id)] = run
        if not self.is_open:
            run.lose_client()

    def as_client_of(self, job: str) -> "AttachedClient | None":
        run = self._attached.get(job)
        return run.client if run else None

    @contextlib.asynccontextmanager
    async def room_for_reply(self) -> AsyncIterator[None]:
        """Waits until a large reply may be made, so that they come no faster than they are read."""
        async with self._large_replies:
            await self._has_sent_all.wait()
            yield

    @property
    def is_far_behind(self) -> bool:
        return self._unsent_bytes > MAX_UNREAD_BYTES // 4

    def reply(self, request: Request, value: object) -> None:
        self.send(requests.Reply(id=request.id, value=value))  # type: ignore[arg-type]

    def refuse(self, request_id: int, error: MetewandError) -> None:
        self.send(_error(request_id, error))

    def send(self, message: requests.Message) -> None:
        if not self.is_open:
            return
        if self._unsent_bytes <= MAX_UNREAD_BYTES:
            self._send(_encode(message))
            return
        self._unsent.clear()
        self.end(
            LimitExceeded(
                f"This client left more than {MAX_UNREAD_BYTES >> 20} MiB unread, so the daemon "
                "ended its session and its executor calls. Durable jobs and their results are "
                "unaffected."
            )
        )

    def end(self, reason: MetewandError) -> None:
        """Closes the session, and tells the client why."""
        self._send(_encode(_error(0, reason)))
        self.close()

    def ping(self) -> None:
        if not self._unsent:
            self._send(_PING)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            # Later, since we may be in the middle of sending this session something.
            asyncio.get_running_loop().call_soon(self._release)

    def abandon(self) -> None:
        """Closes the session, and sends the client nothing more."""
        self._unsent.clear()
        self.close()

    def _release(self) -> None:
        self._listener.forget(self._peer, self)
        for read in self.reads:
            read.cancel()
        for callback in list(self.on_close):
            callback()
        self.on_close.clear()
        for run in list(self._attached.values()):
            run.lose_client()
        self.transfers.close()
        self.runtimes.clear()
        self.pins = Pins()

    def _send(self, message: bytes) -> None:
        if self._unsent or not self._try_to_send(message):
            self._unsent.append(message)
            self._unsent_bytes += _unread_bytes(message)
            if len(self._unsent) == 1:
                self._has_sent_all.clear()
                self._flush(0.001)

    def _flush(self, patience: float) -> None:
        while self._unsent and self._try_to_send(self._unsent[0]):
            self._unsent_bytes -= _unread_bytes(self._unsent.popleft())
            patience = 0.001
        if self._unsent:
            asyncio.get_running_loop().call_later(patience, self._flush, min(2 * patience, 1.0))
        else:
            self._has_sent_all.set()

    def _try_to_send(self, message: bytes) -> bool:
        """Sends a message, or drops it if the client has gone. Gives False if there is no room."""
        try:
            self._listener.router.send(self._peer, message)
        except zmq.Again:
            return False
        except zmq.ZMQError:
            self.close()
        return True


def is_run(job: LiveJob | None) -> TypeGuard["RunJob"]:
    """Tells a `RunJob` without importing it, which a daemon that has only tasks never does."""
    return job is not None and job.kind in ("run", "check", "profile")


def _unread_bytes(message: bytes) -> int:
    """How much a message counts toward the limit. No single one, however large, reaches it."""
    return min(len(message), requests.MIN_MESSAGE_BYTES) + 64


class Listener:
    """One socket that clients connect to, and their sessions on it."""

    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        max_message_bytes: int,
        new_transfers: Callable[[], Transfers],
        identify: Callable[[zmq.Frame], str],
        on_request: Callable[[Session, Request, int], None],
        on_change: Callable[[], None],
    ) -> None:
        self.new_transfers = new_transfers
        self.sessions: dict[bytes, Session] = {}
        self.router = Router(context, self._receive)
        self._identify = identify
        self._on_request = on_request
        self._on_change = on_change
        self._ping_timers: dict[float, asyncio.TimerHandle] = {}
        socket = self.router.socket
        socket.router_mandatory = True
        socket.maxmsgsize = max_message_bytes
        socket.sndhwm, socket.rcvhwm = 64, 16
        socket.backlog = min(socket.backlog, open_files.most_clients())
        self._connections = ConnectionWatcher(socket, self._plan_pings)

    def forget(self, peer: bytes, session: Session) -> None:
        if self.sessions.get(peer) is session:
            del self.sessions[peer]
            self._on_change()

    def close(self) -> None:
        for timer in self._ping_timers.values():
            timer.cancel()
        self._connections.close()
        self.router.close(linger_ms=1000)

    def _receive(self, peer: bytes, frame: zmq.Frame | None) -> None:
        session = self.sessions.get(peer)
        try:
            if frame is None:
                raise UsageError("A request is a single frame.")
            request = _read(frame)
            if isinstance(request, Hello):
                session = self._open_session(peer, self._identify(frame), request.version)
            if session is None:
                raise DaemonUnavailable("There is no session. Send `hello` first.")
        except MetewandError as error:
            refusal = _error(_read_envelope(frame).id if frame else 0, error)
            if session:
                session.send(refusal)
            else:
                with contextlib.suppress(zmq.ZMQError):  # nothing is kept for a stranger
                    self.router.send(peer, _encode(refusal))
        else:
            if session.is_open:
                self._on_request(session, request, len(frame))

    def _open_session(self, peer: bytes, user: str, version: str) -> Session:
        if earlier := self.sessions.pop(peer, None):
            earlier.abandon()
        refusal = version_mismatch(version, VERSION) or installation.problem()
        if len(self.sessions) >= (most := open_files.most_clients()):
            refusal = (
                f"The daemon has too many clients: its limit of {open_files.limit():,} open files "
                f"allows {most:,}. Try again when some have left, or restart it with a higher "
                "limit (`ulimit -n`, or `LimitNOFILE` in its unit)."
            )
        session = self.sessions[peer] = Session(self, peer, user, refusal)
        self._on_change()
        return session

    def _plan_pings(self) -> None:
        """Finds out which client has left: sending to it fails."""
        loop = asyncio.get_running_loop()
        for delay in _PING_DELAYS:
            if delay == _PING_DELAYS[-1] and delay in self._ping_timers:
                self._ping_timers.pop(delay).cancel()  # the last must follow the last departure
            if delay not in self._ping_timers:
                self._ping_timers[delay] = loop.call_later(delay, self._ping_all, delay)

    def _ping_all(self, delay: float) -> None:
        del self._ping_timers[delay]
        for session in list(self.sessions.values()):
            session.ping()


def _read(frame: zmq.Frame) -> Request:
    try:
        request: Request = _decode(frame.buffer)
    except _UNDECODABLE as error:
        if (envelope := _read_envelope(frame)).type == "hello":
            _check_protocol(envelope)
        raise UsageError(f"This is not a request: {str(error)[:300]}") from None
    if isinstance(request, Hello):
        _check_protocol(request)
    return request


def _read_envelope(frame: zmq.Frame) -> _Envelope:
    try:
        return msgspec.msgpack.decode(frame.buffer, type=_Envelope)
    except _UNDECODABLE:
        return _Envelope()


def _check_protocol(hello: Hello | _Envelope) -> None:
    if hello.protocol != PROTOCOL_VERSION:
        theirs = f"{hello.version[:20]} (protocol {hello.protocol})"
        ours = f"{VERSION} (protocol {PROTOCOL_VERSION})"
        raise DaemonUnavailable(version_mismatch(theirs, ours))


def local_user(frame: zmq.Frame, is_shared: bool) -> str:
    """Names the user whom the kernel reports at the other end of a Unix socket.

    On musl, ZeroMQ passes on neither that report nor the descriptor. A socket that isn't shared
    needs neither, since its mode admits only the daemon's user, and root.
    """
    with contextlib.suppress(zmq.ZMQError, ValueError):
        _, uid, _gid, _pid = str(frame.get("Peer-Address")).rsplit(":", 3)
        return user_name(int(uid))
    if not is_shared:
        return user_name(os.geteuid())
    raise DaemonUnavailable(
        'The daemon can\'t tell who you are, which `access = "group"` needs. That setting is '
        "unsupported on musl, as in Alpine, and for clients older than ZeroMQ 4. Have the "
        "daemon restarted without it, and use a daemon each or a remote client's key."
    )


def _error(request_id: int, error: MetewandError) -> Error:
    printable = str(error)[:_MAX_ERROR_CHARACTERS].encode(errors="backslashreplace").decode()
    return Error(id=request_id, code=error.code, message=printable)
