"""Watches a listener's connections, and closes those that are too many or have gone silent."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Callable, Iterator

import zmq

from metewand_daemon.protocol import liveness
from metewand_daemon.supervisor import open_files
from metewand_daemon.supervisor.router import Reader

_SPARE_CONNECTIONS = 8  # beyond the most clients, for those who are being told so


class ConnectionWatcher:
    """ZeroMQ accepts connections by itself, and reports their descriptors afterwards."""

    def __init__(self, listening: zmq.Socket[bytes], on_departure: Callable[[], None]) -> None:
        self._listening = listening
        self._on_departure = on_departure
        self._open: set[int] = set()
        self._silence_check: asyncio.TimerHandle | None = None
        self._monitor = listening.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._reader = Reader(self._monitor, self._read_events)

    def close(self) -> None:
        if self._silence_check:
            self._silence_check.cancel()
        self._listening.disable_monitor()
        self._reader.close()

    def _read_events(self) -> None:
        """Reads every event before it closes anything, since descriptors are used again."""
        arrivals: dict[int, None] = {}
        for event, descriptor in self._waiting_events():
            if event == zmq.EVENT_ACCEPTED:
                arrivals[descriptor] = None
            elif descriptor in self._open:
                self._open.remove(descriptor)
                self._on_departure()
            else:
                arrivals.pop(descriptor, None)
        most = open_files.most_clients() + _SPARE_CONNECTIONS
        for descriptor in arrivals:
            if len(self._open) < most:
                self._open.add(descriptor)
            else:
                _hang_up(descriptor)
        if self._listening.heartbeat_ivl and not self._silence_check:
            self._close_silent()

    def _waiting_events(self) -> Iterator[tuple[int, int]]:
        with contextlib.suppress(zmq.Again):
            while True:
                yield struct.unpack("=HI", self._monitor.recv(zmq.NOBLOCK))
                self._monitor.recv()  # the endpoint

    def _close_silent(self) -> None:
        """Hangs up on dead remote clients, and looks again when the next could count as dead."""
        patience = liveness.CLIENT_SILENCE_SECONDS
        left = {each: patience - liveness.silent_seconds(each) for each in self._open}
        for descriptor, seconds in left.items():
            if seconds <= 0:
                _hang_up(descriptor)
        self._silence_check = None
        if waits := [seconds for seconds in left.values() if seconds > 0]:
            self._silence_check = asyncio.get_running_loop().call_later(
                min(waits), self._close_silent
            )


def _hang_up(descriptor: int) -> None:
    """Ends a connection as its peer would, so that ZeroMQ closes the descriptor."""
    with contextlib.suppress(OSError), liveness.borrow_socket(descriptor) as connection:
        connection.shutdown(socket.SHUT_RDWR)
