"""Notices, through inotify, that files were deleted, moved or replaced."""

import asyncio
import ctypes
import errno
import functools
import os
import select
import struct
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator

from metewand_daemon.supervisor.failures import log

# Reacting at once would get in the way of an `rm -r` that is still at work.
_PATIENCE_SECONDS = 0.1

_ENTRY_LOST = 0x40 | 0x80 | 0x200  # IN_MOVED_FROM, IN_MOVED_TO and IN_DELETE
_ITSELF_MOVED = 0x800 | 0x20000000  # IN_MOVE_SELF, added to what is watched already
_EVENT = struct.Struct("i8xI")  # the directory's number, and the length of the name that follows
_OVERFLOW = (-1, b"")

_libc = ctypes.CDLL(None, use_errno=True)
_warn_once = functools.cache(log.warning)


class Watch:
    """Says whether any of some files has gone. It lasts for as long as something holds it."""

    def __init__(self) -> None:
        self.is_lost = False
        self.entries = {_OVERFLOW}  # a directory's number, and a name in it or none for itself


class FileWatcher:
    """Marks watches as lost, and then calls its listeners."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[], None]] = []
        self._descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._events = select.poll()
        self._watches: weakref.WeakSet[Watch] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._has_news = False

    def start(self) -> None:
        if self._descriptor >= 0:
            self._events.register(self._descriptor, select.POLLIN)
            asyncio.get_running_loop().add_reader(self._descriptor, self._read)

    def watch(self, paths: Iterable[str | os.PathLike[str]]) -> Watch:
        """Watches files, and the directories above them. Any thread may call it."""
        watch, numbers = Watch(), dict[bytes, int]()
        with self._lock:
            self._watches.add(watch)
        for path in paths:
            parent, name = os.path.split(os.fsencode(path))
            if parent not in numbers:
                numbers[parent] = self._add(parent, _ENTRY_LOST | _ITSELF_MOVED)
                watch.entries.add((numbers[parent], b""))
                above = parent
                while above != (above := os.path.dirname(above)):
                    watch.entries.add((self._add(above, _ITSELF_MOVED), b""))
            watch.entries.add((numbers[parent], name))
            os.lstat(path)  # which raises if it went before the kernel was watching
        return watch

    def catch_up(self) -> None:
        """Has the listeners act on every loss so far. It takes one system call if there is none."""
        if self._events.poll(0):
            self._read()
        if self._has_news:
            self._has_news = False
            for listener in self.listeners:
                listener()

    def _add(self, directory: bytes, mask: int) -> int:
        number: int = _libc.inotify_add_watch(self._descriptor, directory, mask)
        if number < 0 and ctypes.get_errno() in (errno.EBADF, errno.ENOSPC):
            _warn_once("Deleted files may go unnoticed. Raise the limits in /proc/sys/fs/inotify.")
        return number

    def _read(self) -> None:
        gone = set(self._take_events())
        with self._lock:
            lost = [it for it in self._watches if not it.entries.isdisjoint(gone)]
        for watch in lost:
            watch.is_lost = self._has_news = True
        if lost:
            asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self.catch_up)

    def _take_events(self) -> Iterator[tuple[int, bytes]]:
        while self._events.poll(0):
            events, end = os.read(self._descriptor, 1 << 16), 0
            while end < len(events):
                number, length = _EVENT.unpack_from(events, end)
                end += _EVENT.size + length
                yield number, events[end - length : end].rstrip(b"\0")
