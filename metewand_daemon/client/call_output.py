"""Writes what an executor's calls print to this program's own stdout and stderr."""

import codecs
import contextlib
import functools
import sys
from collections.abc import Callable

from metewand_daemon.client.serial_thread import SerialThread
from metewand_daemon.errors import MetewandError
from metewand_daemon.protocol import requests

_has_told_of_a_wait = False


class OutputWriter:
    """Writes on a thread that may block, and tells the daemon how far it has got."""

    def __init__(self, thread: SerialThread, acknowledge: Callable[[int], object]) -> None:
        self._thread = thread
        self._acknowledge = acknowledge
        self._received = self._written = self._acknowledged = 0
        new_decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {stream: new_decoder("replace") for stream in (1, 2)}

    @property
    def is_behind(self) -> bool:
        return self._written != self._received

    def add(self, stream: int, data: bytes) -> None:
        self._received += len(data)
        self._thread.add(functools.partial(self._write, stream, data))

    def tell_of_wait(self, reason: str) -> None:
        """Says why work doesn't start, unless this program has said so before."""
        global _has_told_of_a_wait
        if not _has_told_of_a_wait:
            _has_told_of_a_wait = True
            notice = f"metewand: waiting for {reason}. See `metewand status`.\n".encode()
            self._thread.add(functools.partial(self._print, 2, notice))

    def _write(self, stream: int, data: bytes) -> None:
        self._print(stream, data)
        self._written += len(data)
        if (size := self._written - self._acknowledged) >= requests.OUTPUT_WINDOW // 4:
            self._acknowledged = self._written
            with contextlib.suppress(MetewandError):
                self._acknowledge(size)

    def _print(self, stream: int, data: bytes) -> None:
        file = sys.stdout if stream == 1 else sys.stderr
        with contextlib.suppress(Exception):  # a closed or missing stream costs no result
            if hasattr(file, "buffer"):
                file.flush()
                file.buffer.write(data)
            else:  # a notebook's, say
                file.write(self._decoders[stream].decode(data))
            file.flush()
