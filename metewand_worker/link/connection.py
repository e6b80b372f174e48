"""A worker's end of its connection to the supervisor's ZeroMQ socket."""

import os

import msgspec

from metewand_worker.link import zmtp
from metewand_worker.link.messages import Order, Report


class Link:
    """Sends reports and receives orders. It ends the process if the supervisor is gone."""

    def __init__(self, path: str, name: str) -> None:
        self._pid = os.getpid()
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(Order).decode
        self._socket = zmtp.connect(path)
        zmtp.shake_hands(self._socket, name)
        self._read = open(self._socket.fileno(), "rb", closefd=False).read  # noqa: SIM115

    def exchange(self, report: Report) -> Order:
        self.send(report)
        return self.receive()

    def send(self, report: Report) -> None:
        if os.getpid() != self._pid:
            os._exit(0)  # user code forked, and its child came back here instead of exiting
        frame = self._encode(report)
        self._socket.sendall(zmtp.header(len(frame)) + frame)

    def receive(self) -> Order:
        if not (flags := self._read(1)):
            os._exit(0)  # the supervisor is gone
        size = int.from_bytes(self._read(zmtp.size_bytes(flags[0])))
        order: Order = self._decode(self._read(size))
        return order
