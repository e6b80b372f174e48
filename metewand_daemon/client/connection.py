"""One session with the daemon: requests go out from any thread, and a reader takes responses in.

That reader never blocks and never runs the user's code, since every request depends on it. A thread
that waits for the only response that is due reads it itself, which saves waking two threads.
"""

import contextlib
import functools
import itertools
import threading
import time
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from metewand_daemon.client import forks
from metewand_daemon.client.call_output import OutputWriter
from metewand_daemon.client.serial_thread import SerialThread
from metewand_daemon.client.transport import GREETING_SECONDS, LocalTransport, Transport, no_answer
from metewand_daemon.errors import (
    DaemonUnavailable,
    LimitExceeded,
    MetewandError,
    UsageError,
    error_for,
    version_mismatch,
)
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import JobInfo
from metewand_daemon.protocol.locations import Address, enclosing_jobs
from metewand_daemon.protocol.requests import Answer, Answers, Call, Error, Reply, Request
from metewand_worker.version import PROTOCOL_VERSION, VERSION

T = TypeVar("T")

_MANY_CALLS = 32
_BYTES_PER_MESSAGE = requests.MIN_MESSAGE_BYTES // 8
_GATHERING_SECONDS = 0.002
_LONGEST_SLEEP_SECONDS = 1e6  # the kernel counts milliseconds in 32 bits
_TEXT_OR_NONE: Any = str | None
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(requests.AnyResponse).decode


@functools.cache
def _decoder_for(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)


class AnswerReceiver(Protocol):
    """Whatever waits for a call's answer."""

    def receive(self, answer: Answer | MetewandError) -> None:
        """Takes the answer. It must not block, and must ignore a second one."""


class Pending(Generic[T]):
    """The reply to a request that has been sent, which one thread waits for."""

    def __init__(self, connection: "Connection", number: int, kind: Any) -> None:
        self._connection = connection
        self._number = number
        self._kind = kind
        self._response: msgspec.Raw | MetewandError | None = None
        self._unsettled = threading.Lock()  # as a latch, much lighter than an Event
        self._unsettled.acquire()

    def settle(self, response: msgspec.Raw | MetewandError) -> None:
        if self._response is None:
            self._response = response
        with contextlib.suppress(RuntimeError):  # it was settled before
            self._unsettled.release()

    def wait(self, timeout: float | None) -> bool:
        """Tells whether the reply has come within `timeout`."""
        if self._response is None:
            timeout = self._connection.read_own(self._number, timeout)
        if self._response is None:
            self._unsettled.acquire(timeout=-1 if timeout is None else max(timeout, 0))
        return self._response is not None

    def result(self, timeout: float | None = None) -> T:
        if not self.wait(timeout):
            raise TimeoutError
        if isinstance(self._response, MetewandError):
            raise type(self._response)(*self._response.args)
        assert self._response is not None
        value: T = _decoder_for(self._kind).decode(self._response)
        return value


class Connection:
    """Sends requests and executor calls to a daemon, and hands out its responses.

    Once lost, it stays lost: whatever was waiting fails, and the client makes a new one.
    """

    def __init__(self, address: Address) -> None:
        self.address = address
        self.lost: MetewandError | None = None
        self.trusts_any_user = False
        self.stored_runtimes: dict[object, tuple[str, object]] = {}
        # Two threads, so that a callback may wait for another call's large result.
        self.download_thread = SerialThread("metewand-downloads")
        self.callback_thread = SerialThread("metewand-callbacks")
        self.output = OutputWriter(
            self.download_thread,
            lambda size: self.send(requests.AcknowledgeOutput(size=size), object),
        )
        # With more at once, the chunks in flight would pass the daemon's limits for a session.
        self.upload_slots = threading.Semaphore(8)
        self.download_slots = threading.Semaphore(8)
        self._transport = _connect(address)
        self._lock = threading.Lock()  # guards sending, and everything below
        self.new_number = itertools.count(1).__next__  # for a request or a call
        self._pending: dict[int, Pending[Any]] = {}
        self._listeners: dict[int, AnswerReceiver] = {}
        self._unsent_calls: list[Call] = []
        self._unsent_bytes = 0
        self._is_gathering = False
        self._reading = threading.Lock()
        self._shortcut = threading.Lock()  # held by the thread that reads its own response
        self._reader = threading.Thread(target=self._read, name="metewand-client", daemon=True)
        self._reader.start()
        forks.reset_in_child.add(self)
        try:
            self.welcome = self._greet()
        except BaseException:
            self.close()
            raise
        self._transport.is_admitted = True
        self.refusal = self.welcome.refusal or version_mismatch(VERSION, self.welcome.version)
        self._opened_at = time.time()
        self._why_not_to_wait = None
        if not self.refusal and (inside := enclosing_jobs()):
            self._why_not_to_wait = self.ask(requests.JoinTurn(inside=inside), _TEXT_OR_NONE)

    def _greet(self) -> requests.Welcome:
        hello = requests.Hello(protocol=PROTOCOL_VERSION, version=VERSION)
        try:
            return self.send(hello, requests.Welcome).result(GREETING_SECONDS)
        except TimeoutError:
            raise no_answer(self.address.socket) from None

    def reset_after_fork(self) -> None:
        """Marks the child's copy as lost, since the socket and the threads are the parent's."""
        self.lost = DaemonUnavailable("This connection belongs to the parent process.")
        self._lock, self._reading = threading.Lock(), threading.Lock()
        self._unsent_calls = []
        self.callback_thread = SerialThread("metewand-callbacks")

    @property
    def is_own_user(self) -> bool:
        """Whether the daemon runs as this user on this machine, and so may be given secrets."""
        return self._transport.is_own_user

    @property
    def is_trusted(self) -> bool:
        """Whether this daemon's pickles may be loaded, which lets it run code as this user."""
        return self.trusts_any_user or self.is_own_user

    def refuse_to_wait_from_inside(self, *jobs: str) -> None:
        """Raises UsageError if this process is part of a job that must not wait for the daemon.

        It may read `jobs` that ended before it connected. Later ends would pass only by luck.
        """
        if self._why_not_to_wait:
            ends = (self.ask(requests.GetJob(job=job), JobInfo).finished_at for job in jobs)
            if not (jobs and all(end and end < self._opened_at for end in ends)):
                raise UsageError(self._why_not_to_wait)

    def ask(self, request: Request, kind: type[T]) -> T:
        """Sends a request, and returns its reply as a `kind`."""
        return self.send(request, kind).result()

    def tell(self, request: Request) -> None:
        """Sends a request, and returns once it has succeeded."""
        self.send(request, object).result()

    def send(self, request: Request, kind: type[T]) -> Pending[T]:
        request.id = self.new_number()
        pending: Pending[T] = Pending(self, request.id, kind)
        message = self.encode(request)
        with self._lock:
            self._raise_if_lost()
            self._send_calls()
            self._pending[request.id] = pending
            self._transport.send(message)
        return pending

    def encode(self, content: object) -> bytes:
        """Encodes a message, or raises if the daemon couldn't take it."""
        try:
            message = _encode(content)
        except (UnicodeEncodeError, OverflowError, TypeError) as error:
            raise UsageError(f"This can't be sent to the daemon: {error}") from None
        if len(message) > requests.MIN_MESSAGE_BYTES:
            limit = self.welcome.max_message_bytes
            if len(message) > limit:
                raise LimitExceeded(
                    f"The request takes {len(message):,} bytes, and the daemon's "
                    f"`max_message_size` is {limit:,}."
                )
        return message

    def call(self, call: Call, listener: AnswerReceiver) -> None:
        """Sends an executor call: at once if it is alone, or else in a message with the next."""
        with self._lock:
            if self.lost:
                self._raise_if_lost()
            self._listeners[call.number] = listener
            self._unsent_calls.append(call)
            size = len(call.arguments) if type(call.arguments) is bytes else 0
            self._unsent_bytes += 512 + size
            if len(self._listeners) == 1 or self._unsent_bytes > _BYTES_PER_MESSAGE:
                self._send_calls()
            elif len(self._unsent_calls) == 1 and not self._is_gathering:
                self._transport.wake()

    def read_own(self, number: int, timeout: float | None) -> float | None:
        """Reads until request or call `number` has its response, if no other is due.

        Returns what is left of `timeout`, for the caller to wait in the ordinary way.
        """
        if self._unsent_calls:
            with self._lock:
                self._send_calls()
        doorbell = self._transport.shortcut
        is_alone = len(self._pending) + len(self._listeners) == 1
        if not (doorbell and is_alone and self._shortcut.acquire(blocking=False)):
            return timeout
        try:
            deadline = timeout and time.monotonic() + timeout
            while not self.lost and (number in self._listeners or number in self._pending):
                if timeout is not None and timeout <= 0:
                    break
                doorbell.wait(timeout and min(timeout, _LONGEST_SLEEP_SECONDS))
                self._receive()
                timeout = deadline and deadline - time.monotonic()
        except BaseException:  # such as Ctrl-C, which may leave a message half handled
            if not self.lost:
                self._transport.wake()
            raise
        finally:
            self._shortcut.release()
        return timeout

    def withdraw(self, numbers: list[int], spares_starting: bool) -> list[int]:
        """Takes back those of the calls that haven't started, and returns their numbers."""
        withdrawn = self.ask(
            requests.Withdraw(numbers=numbers, spares_starting=spares_starting), list[int]
        )
        with self._lock:
            for number in withdrawn:
                self._listeners.pop(number, None)
        return withdrawn

    @property
    def is_safe_to_ask(self) -> bool:
        """Whether `ask` can't deadlock here. A finalizer may run on any thread, under any lock."""
        is_locked = self._lock.locked() or self._reading.locked()
        return threading.current_thread() is not self._reader and not is_locked

    def close(self) -> None:
        self._lose(DaemonUnavailable("The client was closed."))
        # A signal's handler may have interrupted the thread that has the shortcut.
        if threading.current_thread() is not self._reader and not self._shortcut.locked():
            self._reader.join()

    def _raise_if_lost(self) -> None:
        if self.lost:
            raise type(self.lost)(*self.lost.args)

    def _send_calls(self) -> None:
        if self._unsent_calls:
            message = _encode(requests.Calls(calls=self._unsent_calls))
            self._unsent_calls, self._unsent_bytes = [], 0
            self._transport.send(message)

    def _read(self) -> None:
        try:
            while not self.lost:
                self._transport.wait(_GATHERING_SECONDS if self._is_gathering else None)
                with self._lock:
                    # In a stream of calls, looking now and then costs less than being woken.
                    is_stream = len(self._listeners) > _MANY_CALLS
                    self._is_gathering = is_stream and bool(self._unsent_calls)
                    self._send_calls()
                self._receive()
                if self._transport.shortcut and self._shortcut.locked():
                    self._transport.shortcut.ring()  # its response may have been among these
        except Exception as error:
            self._lose(MetewandError(f"The client failed to read from the daemon: {error!r}"))
        finally:
            with self._shortcut, self._lock:
                self._transport.close()

    def _receive(self) -> None:
        try:
            with self._reading:
                self._transport.receive(self._handle)
        except DaemonUnavailable as end:
            self._lose(DaemonUnavailable(*end.args))

    def _handle(self, message: memoryview) -> None:
        """Forgets who waits only after telling them, since this may be cut short and repeated."""
        match _decode(message):
            case Answers(answers=answers):
                listeners = self._listeners
                for answer in answers:
                    if listener := listeners.get(answer.number):
                        listener.receive(answer)
                        listeners.pop(answer.number, None)
            case Reply(id=number, value=value):
                self._settle(number, value)
            case requests.CallOutput(stream=stream, data=data):
                self.output.add(stream, data)
            case requests.CallsHeld(waiting_for=reason):
                self.output.tell_of_wait(reason)
            case Error(id=0, code=code, message=text):
                self._lose(error_for(code, text))
            case Error(id=number, code=code, message=text):
                self._settle(number, error_for(code, text))

    def _settle(self, number: int, response: msgspec.Raw | MetewandError) -> None:
        if pending := self._pending.get(number):
            pending.settle(response)
            self._pending.pop(number, None)

    def _lose(self, reason: MetewandError) -> None:
        with self._lock:
            if self.lost:
                return
            self.lost = reason
            pending, self._pending = self._pending, {}
            listeners, self._listeners = self._listeners, {}
            self._unsent_calls = []
            self._transport.wake()
            if self._transport.shortcut:
                self._transport.shortcut.ring()
        for each in list(pending.values()):
            each.settle(reason)
        for listener in list(listeners.values()):
            listener.receive(reason)


def _connect(address: Address) -> Transport:
    if not address.is_remote:
        return LocalTransport(address)
    with forks.no_fork:
        from metewand_daemon.client.remote_transport import RemoteTransport
    return RemoteTransport(address.socket)
