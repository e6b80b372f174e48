"""Carries messages to and from a daemon over TCP, with ZeroMQ's encryption and heartbeats."""

import contextlib
import os
import struct
from collections import deque

import zmq

from metewand_daemon.client.transport import Handler, Transport
from metewand_daemon.errors import DaemonUnavailable
from metewand_daemon.protocol import keys, liveness

_WATCHED = (
    zmq.EVENT_CONNECTED
    | zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_DISCONNECTED
    | zmq.EVENT_CLOSED
)
_SILENCE_CHECK_SECONDS = 1.0


class RemoteTransport(Transport):
    """A ZeroMQ socket that only the reader uses, and the monitor that tells of its end."""

    def __init__(self, where: str) -> None:
        """Begins to connect. A failure that comes later shows in `receive`."""
        self._where = where
        self._descriptor: int | None = None
        self._unsent: deque[bytes] = deque()
        self._wake_up = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        self._socket.linger = 0
        self._socket.reconnect_ivl = -1  # a restarted daemon knows nothing of this session
        self._socket.sndhwm = self._socket.rcvhwm = 0
        self._monitor = self._socket.get_monitor_socket(_WATCHED)
        self._poller = zmq.Poller()
        for source in (self._socket, self._monitor, self._wake_up):
            self._poller.register(source, zmq.POLLIN)
        try:
            _connect(self._socket, where)
        except BaseException:
            self.close()
            raise

    def send(self, message: bytes) -> None:
        self._unsent.append(message)
        self.wake()

    def wait(self, timeout: float | None) -> None:
        while self._unsent:
            with contextlib.suppress(zmq.Again):  # no peer is left, which `receive` will say
                self._socket.send(self._unsent.popleft(), zmq.NOBLOCK, copy=False)
        ready = self._poller.poll(round(1000 * (timeout or _SILENCE_CHECK_SECONDS)))
        if self._wake_up in dict(ready):
            os.eventfd_read(self._wake_up)

    def wake(self) -> None:
        os.eventfd_write(self._wake_up, 1)

    def receive(self, handle: Handler) -> None:
        reason = self._why_it_ended()
        while self._socket.poll(0):  # what the daemon said last may explain more
            handle(self._socket.recv(copy=False).buffer)
        if reason:
            raise DaemonUnavailable(reason)

    def close(self) -> None:
        self._context.destroy(linger=0)
        os.close(self._wake_up)

    def _why_it_ended(self) -> str | None:
        """Reads the monitor, and explains the connection's end if it has come."""
        where, patience = self._where, liveness.DAEMON_SILENCE_SECONDS
        while self._monitor.poll(0):
            event, value = struct.unpack("=HI", self._monitor.recv_multipart()[0])
            if event == zmq.EVENT_CONNECTED:
                self._descriptor = value
            elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.is_admitted = True
            elif self.is_admitted:
                return f"The daemon at {where} went away."
            elif event == zmq.EVENT_CLOSED:
                return f"No daemon answers at {where}."
            elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                key = keys.public_key(keys.read_secret_key(keys.client_key_path()))
                return (
                    f"The daemon at {where} does not list this client's key. Have "
                    f"{key.hex()} added to `allowed_clients` in its configuration."
                )
            else:
                return (
                    f"The daemon at {where} refused the handshake. Check that "
                    "METEWAND_SERVER_KEY is that daemon's public key."
                )
        if self._descriptor is not None and liveness.silent_seconds(self._descriptor) > patience:
            return f"The daemon at {where} went away: nothing has come from it for {patience:g} s."
        return None


def _connect(socket: zmq.Socket[bytes], where: str) -> None:
    key_path = keys.client_key_path()
    if not key_path.exists():
        raise DaemonUnavailable(
            f"The daemon at {where} admits only clients with a key, and there is none in "
            f"{key_path}. Run `metewand keys`, and have the key it prints added to the daemon's "
            "`allowed_clients`."
        )
    if not (server_key := os.environ.get("METEWAND_SERVER_KEY")):
        raise DaemonUnavailable(
            f"Set METEWAND_SERVER_KEY to the public key of the daemon at {where}. "
            "`metewand keys --server` prints it there."
        )
    secret = keys.read_secret_key(key_path)
    socket.curve_secretkey = secret
    socket.curve_publickey = keys.public_key(secret)
    socket.curve_serverkey = keys.parse_key(server_key, "METEWAND_SERVER_KEY")
    socket.ipv6 = where.startswith("tcp://[")
    socket.connect_timeout = 5000
    liveness.send_heartbeats(socket)  # a machine that loses power closes no connection
    try:
        socket.connect(where)
    except zmq.ZMQError:
        raise DaemonUnavailable(f"{where} is not an address. Write tcp://HOST:PORT.") from None
