"""One session with the daemon: requests out from any thread, responses in on one thread.

That reader never blocks and never runs the user's code, since every request depends on it.
"""

import contextlib
import functools
import itertools
import os
import select
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec
import zmq
import zmq.backend

from metewand_daemon.client import forks
from metewand_daemon.client.call_output import OutputWriter
from metewand_daemon.client.serial_thread import SerialThread
from metewand_daemon.client.transport import Transport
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

_GREETING_SECONDS = 15
_MANY_CALLS = 32
_GATHERING_MS = 2
_TEXT_OR_NONE: Any = str | None
_EVENTS, _POLLIN, _NOW = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.NOBLOCK)
_send: Callable[..., object] = zmq.backend.Socket.send  # without its costly wrapper
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(requests.AnyResponse).decode


@functools.cache
def _decoder_for(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)


class Pending(Generic[T]):
    """The reply to a request that has been sent, which `result` waits for."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        self._response: msgspec.Raw | MetewandError | None = None
        self._unsettled = threading.Lock()  # as a latch, much lighter than an Event
        self._unsettled.acquire()

    def settle(self, response: msgspec.Raw | MetewandError) -> None:
        self._response = response
        self._unsettled.release()

    def wait(self, timeout: float | None) -> bool:
        """Tells whether the reply has come within `timeout`."""
        if self._response is None:
            if not self._unsettled.acquire(timeout=-1 if timeout is None else max(timeout, 0)):
                return False
            self._unsettled.release()
        return True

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
        self._transport = Transport(address)
        self._lock = threading.Lock()  # guards the socket and everything below
        self._numbers = itertools.count(1)
        self._pending: dict[int, Pending[Any]] = {}
        self._listeners: dict[int, Callable[[Answer | MetewandError], None]] = {}
        self._unsent_calls: list[Call] = []
        self._is_gathering = False
        self._wake_up = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._monitor_fd = self._transport.monitor.fileno()
        self._poller = select.poll()
        for descriptor in (self._wake_up, self._transport.socket.fileno(), self._monitor_fd):
            self._poller.register(descriptor, select.POLLIN)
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
            return self.send(hello, requests.Welcome).result(_GREETING_SECONDS)
        except TimeoutError:
            raise DaemonUnavailable(
                f"The daemon at {self.address.socket} did not answer in {_GREETING_SECONDS} s."
            ) from None

    def reset_after_fork(self) -> None:
        """Marks the child's copy as lost, since the socket and the threads are the parent's."""
        self.lost = DaemonUnavailable("This connection belongs to the parent process.")
        self._lock = threading.Lock()
        self.callback_thread = SerialThread("metewand-callbacks")

    @property
    def is_own_user(self) -> bool:
        """Whether the daemon runs as this user on this machine, and so may be given secrets."""
        return bool(self._transport.is_own_user)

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
        pending: Pending[T] = Pending(kind)
        request.id = next(self._numbers)
        message = self.encode(request)
        with self._lock:
            self._raise_if_lost()
            self._send_calls()
            self._pending[request.id] = pending
            self._send(message)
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

    def next_call_number(self) -> int:
        return next(self._numbers)

    def call(self, call: Call, listener: Callable[[Answer | MetewandError], None]) -> None:
        """Sends an executor call: at once if it is alone, or else in a message with the next."""
        with self._lock:
            self._raise_if_lost()
            self._unsent_calls.append(call)
            self._listeners[call.number] = listener
            if len(self._listeners) == 1:
                self._send_calls()
            elif len(self._unsent_calls) == 1 and not self._is_gathering:
                os.eventfd_write(self._wake_up, 1)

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
        return threading.current_thread() is not self._reader and not self._lock.locked()

    def close(self) -> None:
        self._lose(DaemonUnavailable("The client was closed."))
        if threading.current_thread() is not self._reader:
            self._reader.join()

    def _raise_if_lost(self) -> None:
        if self.lost:
            raise type(self.lost)(*self.lost.args)

    def _send(self, message: bytes) -> None:
        try:
            _send(self._transport.socket, message, _NOW, len(message) < 65536)
        except zmq.Again:  # no peer is left, and the reader is about to say so
            return
        # Any use of the socket may swallow the edge that would have woken the reader.
        if self._has_input():
            os.eventfd_write(self._wake_up, 1)

    def _has_input(self) -> bool:
        return bool(self._transport.socket.get(_EVENTS) & _POLLIN)  # type: ignore[operator]

    def _send_calls(self) -> None:
        calls, self._unsent_calls = self._unsent_calls, []
        first = size = 0
        for last, call in enumerate(calls, 1):
            size += 1024 + (len(call.arguments) if isinstance(call.arguments, bytes) else 0)
            if last == len(calls) or size > requests.MIN_MESSAGE_BYTES // 8:
                self._send(_encode(requests.Calls(calls=calls[first:last])))
                first, size = last, 0

    def _read(self) -> None:
        try:
            os.eventfd_write(self._wake_up, 1)
            self._check_transport()
            while not self.lost:
                self._read_once()
        except Exception as error:
            self._lose(MetewandError(f"The client failed to read from the daemon: {error!r}"))
        finally:
            with self._lock:
                self._transport.close()
                os.close(self._wake_up)

    def _read_once(self) -> None:
        timeout = _GATHERING_MS if self._is_gathering else self._transport.check_interval_ms
        ready = [descriptor for descriptor, _ in self._poller.poll(timeout)]
        if self._wake_up in ready:
            os.eventfd_read(self._wake_up)
        self._receive()
        is_new = self._transport.is_own_user is None
        if self._monitor_fd in ready or is_new or self._transport.is_silent():
            self._check_transport()

    def _check_transport(self) -> None:
        if reason := self._transport.why_it_ended():
            self._receive()  # what the daemon said last may explain more
            self._lose(DaemonUnavailable(reason))

    def _receive(self) -> None:
        messages = []
        with self._lock:
            # In a stream of calls, looking now and then costs less than being woken for each.
            self._is_gathering = bool(self._unsent_calls) and len(self._listeners) > _MANY_CALLS
            if self._unsent_calls:
                self._send_calls()
            while self._has_input():
                messages.append(self._transport.socket.recv(copy=False))
        for message in messages:
            match _decode(message.buffer):
                case Answers() as batch:
                    for answer in batch.answers:
                        if listener := self._listeners.pop(answer.number, None):
                            listener(answer)
                case requests.CallOutput(stream=stream, data=data):
                    self.output.add(stream, data)
                case requests.CallsHeld(waiting_for=reason):
                    self.output.tell_of_wait(reason)
                case Reply(id=number, value=value):
                    self._settle(number, value)
                case Error(id=0, code=code, message=text):
                    self._lose(error_for(code, text))
                case Error(id=number, code=code, message=text):
                    self._settle(number, error_for(code, text))

    def _settle(self, number: int, response: msgspec.Raw | MetewandError) -> None:
        if pending := self._pending.pop(number, None):
            pending.settle(response)

    def _lose(self, reason: MetewandError) -> None:
        with self._lock:
            if self.lost:
                return
            self.lost = reason
            pending, self._pending = self._pending, {}
            listeners, self._listeners = self._listeners, {}
            os.eventfd_write(self._wake_up, 1)
        while pending:  # one by one, since the reader may be settling one of them too
            with contextlib.suppress(KeyError):
                pending.popitem()[1].settle(reason)
        for listener in list(listeners.values()):
            listener(reason)
