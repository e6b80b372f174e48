"""Passes what calls write on to their client, no faster than it can write that out itself."""

from collections.abc import Callable

from metewand_daemon.protocol import requests
from metewand_daemon.supervisor.processes.spawner import Process


class OutputRelay:
    """One session's output. While the client is behind, writers block and no task begins."""

    def __init__(self, send: Callable[[requests.Message], None]) -> None:
        self.is_behind = False
        self.postponed: list[Callable[[], None]] = []  # until the client has caught up
        self._send = send
        self._room: float = requests.OUTPUT_WINDOW

    def forward(self, process: Process, stream: int, data: bytes) -> None:
        self._send(requests.CallOutput(stream=stream, data=data))
        self._room -= len(data)
        if self._room <= 0:
            self.is_behind = True
            process.pause_output()
            self.postponed.append(process.resume_output)

    def acknowledge(self, size: float) -> None:
        self._room += size
        if self._room > 0:
            actions, self.postponed, self.is_behind = self.postponed, [], False
            for action in actions:
                action()
