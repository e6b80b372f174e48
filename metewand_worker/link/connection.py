"""A worker's end of its connection to the supervisor's ZeroMQ socket.

It is a DEALER that speaks ZeroMQ's wire format (ZMTP 3.0, RFC 23) on a blocking socket. The library
would put a thread of its own in the process that is being measured, and every message would wait
for that thread. One peer, taking turns with single frames, needs nothing else that it offers.
"""

import _socket  # `socket` would add to every worker's start
import os

import msgspec

from metewand_worker.link.messages import Order, Report
from metewand_worker.link.socket_path import SocketPath

_GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
_LONG, _COMMAND = 0x02, 0x04  # a frame's flags


class Link:
    """Sends reports and receives orders. It ends the process if the supervisor is gone."""

    def __init__(self, path: str, name: str) -> None:
        self._pid = os.getpid()
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(Order).decode
        self._socket = _socket.socket(_socket.AF_UNIX)
        self._socket.setblocking(True)  # whatever default a sitecustomize has set
        address = SocketPath(path)
        self._socket.connect(address.name)
        address.close()
        self._read = open(self._socket.fileno(), "rb", closefd=False).read  # noqa: SIM115
        self._socket.sendall(_GREETING)
        self._read(len(_GREETING))
        properties = {b"Socket-Type": b"DEALER", b"Identity": name.encode()}
        ready = b"\x05READY" + b"".join(
            len(key).to_bytes(1) + key + len(value).to_bytes(4) + value
            for key, value in properties.items()
        )
        self._write_frame(ready, _COMMAND)
        self._read_frame()

    def exchange(self, report: Report) -> Order:
        self.send(report)
        return self.receive()

    def send(self, report: Report) -> None:
        if os.getpid() != self._pid:
            os._exit(0)  # user code forked, and its child came back here instead of exiting
        self._write_frame(self._encode(report))

    def receive(self) -> Order:
        order: Order = self._decode(self._read_frame())
        return order

    def _write_frame(self, frame: bytes, flags: int = 0) -> None:
        self._socket.sendall((flags | _LONG).to_bytes(1) + len(frame).to_bytes(8) + frame)

    def _read_frame(self) -> bytes:
        header = self._read(1)
        if not header:
            os._exit(0)  # the supervisor is gone
        return self._read(int.from_bytes(self._read(8 if header[0] & _LONG else 1)))
