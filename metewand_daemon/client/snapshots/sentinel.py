"""Knowing with one system call that no file of a snapshot has changed, however many it has."""

import ctypes
import io
import os
import select
import time
from collections.abc import Iterable

# inotify's events, as in <sys/inotify.h>
_MODIFY, _ATTRIB, _MOVE, _CREATE, _DELETE, _SELF = 0x2, 0x4, 0xC0, 0x100, 0x200, 0xC00
_OF_A_FILE = _MODIFY | _ATTRIB | _SELF
_OF_A_DIRECTORY = _MOVE | _CREATE | _DELETE | _SELF

# inotify doesn't hear of edits from another host, or through a memory map.
_TRUSTED_SECONDS = 0.05


class Sentinel:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._pid = os.getpid()
        self._generation = 0
        self._expires = 0.0
        self._poller = select.poll()
        descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._events = io.FileIO(descriptor) if descriptor >= 0 else None  # a user may have 128
        if self._events:
            self._poller.register(self._events, select.POLLIN)

    def generation(self) -> int:
        """The same number for as long as nothing that is watched can have changed."""
        now = time.monotonic()
        is_forked = self._pid != os.getpid()  # and the events are the parent's to read
        if is_forked or now > self._expires or self._poller.poll(0):
            while not is_forked and self._events and self._events.read(1 << 16):
                pass
            self._generation += 1
            self._expires = now + _TRUSTED_SECONDS
        return self._generation

    def watch(self, paths: Iterable[str]) -> bool:
        """Whether all of them are watched now. One that is absent is watched for."""
        return self._events is not None and all(self._add(self._events, path) for path in paths)

    def _add(self, events: io.FileIO, path: str) -> bool:
        while not os.path.exists(path):
            path = os.path.dirname(path) or "."
        mask = _OF_A_DIRECTORY if os.path.isdir(path) else _OF_A_FILE
        return bool(self._libc.inotify_add_watch(events.fileno(), os.fsencode(path), mask) >= 0)
