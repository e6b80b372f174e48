"""The TCP listener: CURVE encryption, and only the keys that the configuration lists."""

from pathlib import Path
from socket import gethostbyname

import zmq

from metewand_daemon.errors import SetupError
from metewand_daemon.protocol import keys, liveness
from metewand_daemon.supervisor.config import Remote
from metewand_daemon.supervisor.failures import log
from metewand_daemon.supervisor.router import Reader
from metewand_daemon.supervisor.server.sessions import Listener

_AUTHENTICATION_ENDPOINT = "inproc://zeromq.zap.01"


def remote_user(frame: zmq.Frame) -> str:
    """The name that the authenticator gave the client's key."""
    return str(frame.get("User-Id"))


class CurveAuthenticator:
    """Answers ZeroMQ's authentication requests (RFC 27) for every socket of the context."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], remote: Remote) -> None:
        self._remote = remote
        self._socket = context.socket(zmq.REP)
        self._socket.bind(_AUTHENTICATION_ENDPOINT)
        self._reader = Reader(self._socket, self._decide)

    def open(self, listener: Listener, state_dir: Path) -> None:
        """Has the listener accept encrypted connections at the configured address."""
        secret = keys.ensure_secret_key(state_dir / keys.SERVER_KEY_NAME)
        socket = listener.router.socket
        socket.curve_server = True
        socket.curve_secretkey = secret
        socket.zap_domain = b"metewand"
        socket.ipv6 = self._remote.host.startswith("[")
        liveness.send_heartbeats(socket)
        host, port = self._remote.host, self._remote.port
        endpoint = f"tcp://{host}:{port}"
        try:
            # ZeroMQ binds to addresses, not to names.
            socket.bind(endpoint if host[0] in "[*" else f"tcp://{gethostbyname(host)}:{port}")
        except (zmq.ZMQError, OSError, UnicodeError) as error:
            raise SetupError(f"remote.listen: can't listen on {endpoint}: {error}") from None
        log.info("Listening on %s with the public key %s.", endpoint, keys.public_key(secret).hex())

    def close(self) -> None:
        self._reader.close()

    def _decide(self) -> None:
        version, request, _, _, _, mechanism, *credentials = self._socket.recv_multipart()
        if mechanism == b"CURVE" and credentials[0] in self._remote.allowed_clients:
            verdict = [b"200", b"", b"key-" + credentials[0].hex()[:12].encode()]
        else:
            verdict = [b"400", b"This key is not listed.", b""]
        self._socket.send_multipart([version, request, *verdict, b""])
