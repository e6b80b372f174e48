"""Opens a socket to a daemon, and explains why that failed or why the connection ended."""

import contextlib
import grp
import os
import socket
import stat
import struct
from pathlib import Path

import zmq

from metewand_daemon.errors import DaemonUnavailable
from metewand_daemon.protocol import keys, liveness
from metewand_daemon.protocol.locations import SYSTEM_RUNTIME_DIR, Address
from metewand_worker.link.socket_path import SocketPath

_WATCHED = (
    zmq.EVENT_CONNECTED
    | zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_DISCONNECTED
    | zmq.EVENT_CLOSED
)


class NotRunning(DaemonUnavailable):
    """Nothing listens at a local socket."""


class Transport:
    """A socket that connects once, and the monitor that tells when that connection is over."""

    def __init__(self, address: Address) -> None:
        """Begins to connect. A failure that comes later shows in `why_it_ended`."""
        self.address = address
        self.path: SocketPath | None = None
        self.public_key = b""
        self.check_interval_ms = 1000 if address.is_remote else None  # for `is_silent`
        self._descriptor: int | None = None
        self.is_own_user: bool | None = None  # the daemon's, by the kernel's word, once connected
        self.is_admitted = False  # by the handshake if remote, or else by the daemon's welcome
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self.socket = self._context.socket(zmq.DEALER)
        self.socket.linger = 0
        self.socket.reconnect_ivl = -1  # a restarted daemon knows nothing of this session
        self.socket.sndhwm = self.socket.rcvhwm = 0
        self.monitor = self.socket.get_monitor_socket(_WATCHED)
        try:
            (_connect_remote if address.is_remote else _connect_local)(self)
        except BaseException:
            self.close()
            raise

    def is_silent(self) -> bool:
        """Whether a remote daemon has sent nothing for so long that it counts as dead."""
        return (
            self.address.is_remote
            and self._descriptor is not None
            and liveness.silent_seconds(self._descriptor) > liveness.DAEMON_SILENCE_SECONDS
        )

    def why_it_ended(self) -> str | None:
        """Reads the monitor, and explains the connection's end if it has come."""
        where = self.address.socket
        while self.monitor.poll(0):
            event, value = struct.unpack("=HI", self.monitor.recv_multipart()[0])
            if event == zmq.EVENT_CONNECTED:
                self._descriptor = value
                self.is_own_user = not self.address.is_remote and _user_at(value) == os.geteuid()
            elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.is_admitted |= self.address.is_remote
            elif self.is_admitted:
                return f"The daemon at {where} went away."
            elif event == zmq.EVENT_CLOSED:
                return f"No daemon answers at {where}."
            elif not self.address.is_remote:
                return f"The daemon at {where} is stopping, or has too many clients. Try again."
            elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                return (
                    f"The daemon at {where} does not list this client's key. Have "
                    f"{self.public_key.hex()} added to `allowed_clients` in its configuration."
                )
            else:
                return (
                    f"The daemon at {where} refused the handshake. Check that "
                    "METEWAND_SERVER_KEY is that daemon's public key."
                )
        if self.is_silent():
            seconds = liveness.DAEMON_SILENCE_SECONDS
            return f"The daemon at {where} went away: nothing has come from it for {seconds:g} s."
        return None

    def close(self) -> None:
        self._context.destroy(linger=0)
        if self.path:
            self.path.close()


def _user_at(descriptor: int) -> int | None:
    """Returns the id of the user who listens at the other end of a Unix socket."""
    with contextlib.suppress(OSError), liveness.borrow_socket(descriptor) as connection:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int(struct.unpack("iII", credentials)[1])
    return None


def _connect_local(transport: Transport) -> None:
    path = transport.address.socket
    try:
        _refuse_foreign_directory(transport.address)
        transport.path = SocketPath(path)
        # ZeroMQ would keep the reason for a failure to itself.
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect(transport.path.name)
    except (FileNotFoundError, ConnectionRefusedError):
        is_system = Path(path).parent == SYSTEM_RUNTIME_DIR
        start = "systemctl start metewand" if is_system else "metewand daemon serve"
        raise NotRunning(f"No daemon is running at {path}. `{start}` starts one.") from None
    except PermissionError:
        raise DaemonUnavailable(_explain_permission(Path(path))) from None
    except OSError as error:
        raise DaemonUnavailable(f"Can't connect to {path}: {error.strerror}.") from None
    transport.socket.connect(transport.path.endpoint)


def _refuse_foreign_directory(address: Address) -> None:
    """Refuses a socket that a stranger may have made, since its maker gets the client's code."""
    directory = Path(address.socket).parent
    status = directory.stat()
    if address.state_dir and status.st_uid != os.geteuid():
        raise DaemonUnavailable(
            f"{directory} belongs to another user. Choose a state directory of your own, or name "
            "that user's daemon with METEWAND_SOCKET."
        )
    if status.st_mode & stat.S_IWOTH and os.stat(address.socket).st_uid != os.geteuid():
        raise DaemonUnavailable(
            f"Anyone may write to {directory}, so anyone could have made {address.socket}. "
            "Have the daemon put its socket in a directory of its own."
        )


def _explain_permission(path: Path) -> str:
    try:
        group = f'the group "{grp.getgrgid(path.parent.stat().st_gid).gr_name}"'
    except (OSError, KeyError):
        group = "the daemon's group"
    return (
        f"You may not use the daemon at {path}. Ask to be added to {group} and log in again, "
        "or set METEWAND_STATE_DIR to use a daemon of your own."
    )


def _connect_remote(transport: Transport) -> None:
    where = transport.address.socket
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
    transport.public_key = keys.public_key(secret)
    transport.socket.curve_secretkey = secret
    transport.socket.curve_publickey = transport.public_key
    transport.socket.curve_serverkey = keys.parse_key(server_key, "METEWAND_SERVER_KEY")
    transport.socket.ipv6 = where.startswith("tcp://[")
    transport.socket.connect_timeout = 5000
    liveness.send_heartbeats(transport.socket)  # a machine that loses power closes no connection
    try:
        transport.socket.connect(where)
    except zmq.ZMQError:
        raise DaemonUnavailable(f"{where} is not an address. Write tcp://HOST:PORT.") from None
