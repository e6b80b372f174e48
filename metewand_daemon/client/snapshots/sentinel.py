"""Knowing with one system call that no file of a snapshot has changed, however many it has."""

import contextlib
import ctypes
import io
import os
import select
import time
from collections.abc import Iterable, Iterator

# inotify's events, as in <sys/inotify.h>
_MODIFY, _ATTRIB, _MOVE, _CREATE, _DELETE, _SELF = 0x2, 0x4, 0xC0, 0x100, 0x200, 0xC00
_DONT_FOLLOW, _MASK_ADD = 0x2000000, 0x20000000
_OF_A_FILE = _MODIFY | _ATTRIB | _SELF
_OF_A_DIRECTORY = _MOVE | _CREATE | _DELETE | _SELF
_OF_A_STEP = _SELF | _DONT_FOLLOW | _MASK_ADD

# inotify doesn't hear of edits from another host, or through a memory map.
_TRUSTED_SECONDS = 0.25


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
        if self._events is None:
            return False
        descriptor, add = self._events.fileno(), self._libc.inotify_add_watch
        return all(add(descriptor, os.fsencode(path), mask) >= 0 for path, mask in _watches(paths))


def _watches(paths: Iterable[str]) -> Iterator[tuple[str, int]]:
    """Each path, and the directories and links that lead to it, since those can be swapped."""
    steps = []
    for path in paths:
        while not os.path.exists(path):
            path = os.path.dirname(path) or "."
        yield path, _OF_A_DIRECTORY if os.path.isdir(path) else _OF_A_FILE
        steps.append(path)
    seen = {""}
    for step in steps:
        if step not in seen:
            seen.add(step)
            yield step, _OF_A_STEP
            steps.append(os.path.dirname(step))
            with contextlib.suppress(OSError):  # it is no link
                steps.append(os.path.join(os.path.dirname(step), os.readlink(step)))
