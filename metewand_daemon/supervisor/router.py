"""A ZeroMQ ROUTER socket on the loop."""

import asyncio
import functools
import os
from collections.abc import Callable
from pathlib import Path

import zmq
import zmq.backend

from metewand_daemon.errors import SetupError
from metewand_daemon.supervisor import time_slices
from metewand_worker.link.socket_path import SocketPath

_NOW, _NOW_AND_MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
_send: Callable[..., object] = zmq.backend.Socket.send  # without a wrapper that costs as much again
_MESSAGES_PER_TURN = 64  # so that a flood leaves the loop time for everything else


def new_context() -> zmq.Context[zmq.Socket[bytes]]:
    """Makes a context whose thread needn't wait for a CPU, since every message waits for it."""
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
    with time_slices.short_for_new_threads():
        context.socket(zmq.PAIR).close()  # the first socket starts it
    return context


class Reader:
    """Calls `receive` for each message on a socket.

    A socket's descriptor signals only changes, and any call on the socket may swallow the signal.
    So after a send or a bind the socket is looked at again.
    """

    def __init__(self, socket: zmq.Socket[bytes], receive: Callable[[], None]) -> None:
        self._socket = socket
        self._receive = receive
        # Reading `zmq.EVENTS` costs half as much again, since it goes through Python's enums.
        self._has_input = functools.partial(zmq.backend.zmq_poll, [(socket, int(zmq.POLLIN))], 0)
        self._loop = asyncio.get_running_loop()
        self._will_look = False
        self._loop.add_reader(socket.fileno(), self._drain)
        self.look_again()

    def look_again(self) -> None:
        if not self._will_look and self._has_input():
            self._will_look = True
            self._loop.call_soon(self._drain)

    def close(self, linger_ms: int = 0) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close(linger_ms)

    def _drain(self) -> None:
        if self._socket.closed:
            return
        self._will_look, is_empty = True, False
        try:
            for _ in range(_MESSAGES_PER_TURN):
                if is_empty := not self._has_input():
                    break
                self._receive()
        finally:
            self._will_look = False
            if not is_empty:
                self.look_again()


class Router:
    """Passes each peer's messages to a callback, and sends to peers by name."""

    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        on_message: Callable[[bytes, zmq.Frame | None], None],
    ) -> None:
        """`on_message` gets the peer and its message, or None for one of several frames."""
        self.socket = context.socket(zmq.ROUTER)
        self.socket.backlog = 4096
        self._on_message = on_message
        self._reader = Reader(self.socket, self._receive)

    def bind_path(self, path: Path, mode: int) -> None:
        address = SocketPath(str(path))
        try:
            self.socket.bind(address.endpoint)  # which replaces a stale socket file
        except zmq.ZMQError as error:
            raise SetupError(f"Can't listen at {path}: {os.strerror(error.errno or 0)}.") from None
        finally:
            address.close()
        os.chmod(path, mode)
        self._reader.look_again()  # a peer may have come by a path that was bound earlier

    def send(self, peer: bytes, message: bytes) -> None:
        try:
            _send(self.socket, peer, _NOW_AND_MORE)
            _send(self.socket, message, _NOW)  # a copy, since the other way starts a thread
        finally:
            self._reader.look_again()

    def close(self, linger_ms: int = 0) -> None:
        self._reader.close(linger_ms)

    def _receive(self) -> None:
        peer = self.socket.recv()
        frame = last = self.socket.recv(copy=False)
        while last.more:
            last = self.socket.recv(copy=False)
        self._on_message(peer, frame if frame is last else None)
