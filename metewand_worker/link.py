"""A worker's end of its socket to the supervisor."""

import os

import msgspec
import zmq

from metewand_worker.ipc import SocketPath
from metewand_worker.messages import Order, Report


class Link:
    def __init__(self, path: str, name: str) -> None:
        self._pid = os.getpid()
        self._path = SocketPath(path)
        self._socket: zmq.Socket[bytes] = zmq.Context().socket(zmq.DEALER)
        self._socket.routing_id = name.encode()
        self._socket.connect(self._path.endpoint)
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(Order).decode

    def exchange(self, report: Report) -> Order:
        if os.getpid() != self._pid:
            os._exit(0)  # user code forked, and its child came back here instead of exiting
        self._socket.send(self._encode(report))
        order: Order = self._decode(self._socket.recv())
        return order
