"""ZeroMQ's wire format (ZMTP 3.0, RFC 23), as much as a DEALER with one local peer needs.

Workers and local clients speak it themselves. The library would put a thread of its own in their
processes, and every message would wait for that thread.
"""

import _socket  # `socket` would add to every worker's start

from metewand_worker.link.socket_path import SocketPath

_GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
_LONG, _COMMAND = 0x02, 0x04  # a frame's flags


def connect(path: str) -> _socket.socket:
    """Returns a blocking socket that is connected to `path`."""
    address = SocketPath(path)
    socket = _socket.socket(_socket.AF_UNIX)
    try:
        socket.setblocking(True)  # whatever default the program has set
        socket.connect(address.name)
    except BaseException:
        socket.close()
        raise
    finally:
        address.close()
    return socket


def shake_hands(socket: _socket.socket, identity: str = "") -> None:
    """Makes a connection ready for messages. Raises ConnectionError if the peer hangs up."""

    def read(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := socket.recv(size - len(data))):
                raise ConnectionResetError
            data += more
        return data

    socket.sendall(_GREETING, _socket.MSG_NOSIGNAL)
    read(len(_GREETING))
    properties = {b"Socket-Type": b"DEALER", b"Identity": identity.encode()}
    ready = b"\x05READY" + b"".join(
        len(key).to_bytes(1) + key + len(value).to_bytes(4) + value
        for key, value in properties.items()
    )
    socket.sendall(header(len(ready), _COMMAND) + ready, _socket.MSG_NOSIGNAL)
    read(int.from_bytes(read(size_bytes(read(1)[0]))))


def header(size: int, flags: int = 0) -> bytes:
    """Returns what goes before a frame of `size` bytes."""
    return ((flags | _LONG) << 64 | size).to_bytes(9)


def size_bytes(flags: int) -> int:
    """Says how many bytes the size takes, which follows a frame's first byte."""
    return 8 if flags & _LONG else 1
