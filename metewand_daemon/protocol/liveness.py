"""Tells when the other end of a TCP connection is dead: when no byte has come from it for long.

Both ends send heartbeats, and neither waits for the answers, as ZeroMQ's own timeout would. On a
slow link an answer can be minutes behind a large message, but that message's bytes keep coming.
"""

import contextlib
import socket
import struct
from collections.abc import Iterator

import zmq

HEARTBEAT_SECONDS = 2.0
DAEMON_SILENCE_SECONDS = 10.0  # after which a client gives up
CLIENT_SILENCE_SECONDS = 70.0  # after which the daemon does

_LAST_DATA_RECEIVED = struct.Struct("52xI")  # `tcpi_last_data_recv` in the kernel's `tcp_info`


def send_heartbeats(connection: zmq.Socket[bytes]) -> None:
    connection.heartbeat_ivl = round(HEARTBEAT_SECONDS * 1000)
    connection.heartbeat_timeout = 0


def silent_seconds(descriptor: int) -> float:
    """How long ago a connection's last byte came, or 0 if ZeroMQ has closed it meanwhile."""
    with contextlib.suppress(OSError), borrow_socket(descriptor) as tcp:
        info = tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECEIVED.size)
        return float(_LAST_DATA_RECEIVED.unpack(info)[0]) / 1000
    return 0


@contextlib.contextmanager
def borrow_socket(descriptor: int) -> Iterator[socket.socket]:
    """Wraps a descriptor of ZeroMQ's in a socket, and leaves it open."""
    borrowed = socket.socket(fileno=descriptor)
    try:
        yield borrowed
    finally:
        borrowed.detach()
