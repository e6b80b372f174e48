"""CURVE keys, for clients that reach the daemon over TCP."""

import contextlib
import os
import re
from pathlib import Path

import zmq

from metewand_daemon.errors import ConfigurationError
from metewand_daemon.protocol.locations import user_config_dir

SERVER_KEY_NAME = "server.key"  # in the state directory

_KEY = re.compile(r"[0-9a-fA-F]{64}")


def client_key_path() -> Path:
    chosen = os.environ.get("METEWAND_CLIENT_KEY")
    return Path(chosen) if chosen else user_config_dir() / "client.key"


def parse_key(text: str, place: str) -> bytes:
    """Keys are written in hex: ZeroMQ's own Z85 has characters that shells and TOML mangle."""
    if not _KEY.fullmatch(text.strip()):
        raise ConfigurationError(
            f"{place} is not a key. A key is 64 hexadecimal digits, as `metewand keys` prints it."
        )
    return bytes.fromhex(text.strip())


def read_secret_key(path: Path) -> bytes:
    return parse_key(path.read_text(errors="replace"), f"The content of {path}")


def ensure_secret_key(path: Path) -> bytes:
    """The key in this file, which is made first if there is none. None is ever overwritten."""
    import tempfile

    from zmq.utils import z85

    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:  # which is private
            file.write(z85.decode(zmq.curve_keypair()[1]).hex() + "\n")
            file.flush()
            os.fsync(file.fileno())
            with contextlib.suppress(FileExistsError):  # somebody else was quicker
                os.link(file.name, path)
    return read_secret_key(path)


def public_key(secret: bytes) -> bytes:
    from zmq.utils import z85

    return bytes(z85.decode(zmq.curve_public(z85.encode(secret))))
