"""Connected clients. Whatever one of them does or fails to do costs only itself."""

import asyncio
import contextlib
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec
import zmq

from metewand_daemon.errors import DaemonUnavailable, LimitExceeded, MetewandError, UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.requests import AnyRequest, Error, Hello, Request
from metewand_daemon.store.blobs import Pins
from metewand_daemon.supervisor.path_checks import user_name
from metewand_daemon.supervisor.pools.runtimes import TaskRuntime
from metewand_daemon.supervisor.router import Reader, Router
from metewand_daemon.supervisor.runs.job import RunJob
from metewand_daemon.supervisor.server.transfers import Transfers
from metewand_worker.surroundings import Surroundings
from metewand_worker.version import PROTOCOL_VERSION, VERSION

MAX_UNREAD_BYTES = 128 << 20
# ZeroMQ says that some peer has gone, but not which, and a moment before it stops routing to it.
_ROLL_CALL_DELAYS = (0.005, 0.1, 1.0)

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
    def __init__(self, listener: "Listener", peer: bytes, user: str) -> None:
        self.user = user
        self.is_open = True
        self.pins = Pins()
        self.transfers = listener.new_transfers()
        self.runtimes: dict[str, TaskRuntime] = {}
        self.surroundings: Surroundings | None = None
        self.on_close: list[Callable[[], None]] = []
        self.requests: dict[asyncio.Future[Any], int] = {}  # under way, with their sizes
        self.request_bytes = 0
        self.threads = asyncio.Semaphore(2)  # its share of those that do the daemon's file work
        self.reads: set[asyncio.Future[Any]] = set()  # those to drop if the client leaves
        self._attached: weakref.WeakValueDictionary[str, RunJob] = weakref.WeakValueDictionary()
        self._listener = listener
        self._peer = peer
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = 0

    def attach(self, run: RunJob) -> None:
        """Makes this the client of a foreground run, which is interrupted when the session ends."""
        self._attached[str(run.id)] = run
        if not self.is_open:
            run.lose_client()

    def acknowledge_events(self, job: str, cursor: int) -> None:
        if (run := self._attached.get(job)) and run.client:
            run.client.acknowledge(cursor)

    def reply(self, request: Request, value: object) -> None:
        self.send(requests.Reply(id=request.id, value=value))  # type: ignore[arg-type]

    def refuse(self, request_id: int, error: MetewandError) -> None:
        self.send(Error(id=request_id, code=error.code, message=printable(error)))

    def send(self, message: requests.Message) -> None:
        if not self.is_open:
            return
        if self._unsent_bytes <= MAX_UNREAD_BYTES:
            self._send(_encode(message))
            return
        # The session ends, and this is all that the client will find when it reads on.
        error = LimitExceeded(
            f"This client left more than {MAX_UNREAD_BYTES >> 20} MiB unread, so the daemon ended "
            "its session and its executor calls. Durable jobs and their results are unaffected."
        )
        self.close()
        self._unsent = deque([_encode(Error(id=0, code=error.code, message=str(error)))])

    def ping(self) -> None:
        if not self._unsent:
            self._send(_PING)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            # Later, since we may be in the middle of sending this session something.
            asyncio.get_running_loop().call_soon(self._release)

    def abandon(self) -> None:
        """Closes it, and sends it nothing more."""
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
        self._unsent.append(message)
        self._unsent_bytes += len(message) + 64
        if len(self._unsent) == 1:
            self._flush(0.001)

    def _flush(self, patience: float) -> None:
        while self._unsent:
            try:
                self._listener.router.send(self._peer, self._unsent[0])
            except zmq.Again:
                loop = asyncio.get_running_loop()
                loop.call_later(patience, self._flush, min(2 * patience, 1.0))
                return
            except zmq.ZMQError:  # it has gone
                self.abandon()
                return
            self._unsent_bytes -= len(self._unsent.popleft()) + 64
            patience = 0.001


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
        self._roll_calls: dict[float, asyncio.TimerHandle] = {}
        socket = self.router.socket
        socket.router_mandatory = True
        socket.maxmsgsize = max_message_bytes
        socket.sndhwm, socket.rcvhwm = 64, 16
        self._monitor = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._monitor_reader = Reader(self._monitor, self._someone_left)

    def forget(self, peer: bytes, session: Session) -> None:
        if self.sessions.get(peer) is session:
            del self.sessions[peer]
            self._on_change()

    def close(self) -> None:
        for timer in self._roll_calls.values():
            timer.cancel()
        self.router.socket.disable_monitor()
        self._monitor_reader.close()
        self.router.close(linger_ms=1000)

    def _receive(self, peer: bytes, frame: zmq.Frame | None) -> None:
        session = self.sessions.get(peer)
        try:
            request = _read(frame)
            assert frame is not None
            user = self._identify(frame) if isinstance(request, Hello) else None
        except _Unreadable as refusal:
            self._refuse(peer, session, refusal.request_id, refusal.error)
            return
        if user:
            if session:
                session.abandon()
            session = self.sessions[peer] = Session(self, peer, user)
            self._on_change()
        if session is None:
            error = DaemonUnavailable("There is no session. Send `hello` first.")
            self._refuse(peer, None, request.id, error)
        elif session.is_open:
            self._on_request(session, request, len(frame))

    def _refuse(
        self, peer: bytes, session: Session | None, request_id: int, error: MetewandError
    ) -> None:
        if session:
            session.refuse(request_id, error)
            return
        message = _encode(Error(id=request_id, code=error.code, message=printable(error)))
        with contextlib.suppress(zmq.ZMQError):  # nothing is kept for a stranger
            self.router.send(peer, message)

    def _someone_left(self) -> None:
        self._monitor.recv_multipart()
        loop = asyncio.get_running_loop()
        for delay in _ROLL_CALL_DELAYS:
            if delay == _ROLL_CALL_DELAYS[-1] and delay in self._roll_calls:
                self._roll_calls.pop(delay).cancel()  # the last must follow the last departure
            if delay not in self._roll_calls:
                self._roll_calls[delay] = loop.call_later(delay, self._call_the_roll, delay)

    def _call_the_roll(self, delay: float) -> None:
        del self._roll_calls[delay]
        for session in list(self.sessions.values()):
            session.ping()


class _Unreadable(Exception):
    def __init__(self, request_id: int, error: MetewandError) -> None:
        self.request_id = request_id
        self.error = error


def _read(frame: zmq.Frame | None) -> Request:
    if frame is None:
        raise _Unreadable(0, UsageError("A request is a single frame."))
    try:
        request: Request = _decode(frame.buffer)
        if not isinstance(request, Hello) or request.protocol == PROTOCOL_VERSION:
            return request
        problem = ""
    except _UNDECODABLE as error:
        problem = str(error)
    try:
        envelope = msgspec.msgpack.decode(frame.buffer, type=_Envelope)
    except _UNDECODABLE:
        envelope = _Envelope()
    if envelope.type == "hello" and envelope.protocol != PROTOCOL_VERSION:
        mismatch = DaemonUnavailable(
            f"This client is metewand {envelope.version[:40]} (protocol {envelope.protocol}), and "
            f"the daemon is {VERSION} (protocol {PROTOCOL_VERSION}). Install the same version for "
            "both, and restart the daemon."
        )
        raise _Unreadable(envelope.id, mismatch)
    raise _Unreadable(envelope.id, UsageError(f"This is not a request: {problem[:300]}"))


def local_user(frame: zmq.Frame) -> str:
    """Whom the kernel says is at the other end. Any other property is the peer's own word."""
    try:
        _, uid, _gid, _pid = str(frame.get("Peer-Address")).rsplit(":", 3)
    except (zmq.ZMQError, ValueError):
        raise _Unreadable(0, UsageError("Connect with ZMTP 3, as ZeroMQ 4 does.")) from None
    return user_name(int(uid))


def printable(error: MetewandError) -> str:
    return str(error)[:_MAX_ERROR_CHARACTERS].encode(errors="backslashreplace").decode()
