"""The lock by which the daemons of one host take turns with the machine.

A run or a command needs it exclusively, and tasks and builds need a share of it. It is
an `flock` on a file. But cleaners of /tmp delete files, so a daemon also marks its directory,
with read locks on single bytes. Each kind of mark has a range, and a byte's place is its value:

    exclusive, shared, waiting    the user of a daemon that has the lock, or waits for it
    holder                        the id of a daemon that has it
    arrival                       when a daemon began to wait. It goes after all earlier ones.
"""

import contextlib
import fcntl
import os
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Literal

from metewand_daemon.errors import SetupError
from metewand_daemon.protocol.locations import enclosing_jobs

DEFAULT_PATH = "/tmp/metewand-machine.lock"  # the one place where every user may make it
BUILDER = "a build"  # in place of a daemon's id

# What others do with the lock is no event that one could wait for.
POLL_SECONDS = 0.1

Mode = Literal["exclusive", "shared"]

_RANGES = ("exclusive", "shared", "waiting", "holder", "arrival")
_RANGE_BYTES = 1 << 32
_RIVALS = {"exclusive": ("exclusive", "shared"), "shared": ("exclusive",)}
_FLOCKS = {"exclusive": fcntl.LOCK_EX, "shared": fcntl.LOCK_SH}
_F_OFD_GETLK, _F_OFD_SETLK = 36, 37  # which not every build of Python names
_FLOCK = struct.Struct("hhqqi0q")  # struct flock


class MachineLock:
    def __init__(self, daemon_id: str, path: str = "") -> None:
        """A job that encloses this process counts as holding the lock, unless `path` names it."""
        self.path = os.path.abspath(path or os.environ.get("METEWAND_MACHINE_LOCK") or DEFAULT_PATH)
        self.mode: Mode | None = None
        self.is_held_above = not path and bool(enclosing_jobs())
        self._daemon_id = daemon_id
        self._first_range = len(_RANGES) * (_hash(os.path.basename(self.path)) >> 4)
        self._arrival = 0
        self._held: contextlib.ExitStack | None = None  # the lock, or the place in line for it

    def try_to_take(self, mode: Mode) -> bool:
        """Takes the lock if it is free. If not, this daemon stays in line until `release`."""
        try:
            if not self.is_held_above:
                if not self._held:
                    self._join_line()
                self._take(mode)
        except BlockingIOError:
            return False
        except OSError as error:
            self.release()
            if mode == "exclusive":  # tasks need not fail for want of it
                raise SetupError(
                    f"Can't open the machine lock {self.path}: {error.strerror}. "
                    "METEWAND_MACHINE_LOCK moves it."
                ) from None
        self.mode = mode
        return True

    def is_wanted(self) -> bool:
        """Whether another daemon waits for the lock that this one holds."""
        return bool(self._held) and self._look_up("waiting") is not None

    def is_held_by(self, daemon_id: str) -> bool:
        """Whether that daemon has the lock, and so can keep this one from taking it."""
        return not self.is_held_above and self._look_up("holder", _hash(daemon_id), 1) is not None

    def user_ahead(self) -> int | None:
        """Gives the user id of a daemon that this one waits for."""
        marks = (
            ("exclusive", "shared") if self._held and not self.mode else ("exclusive", "waiting")
        )
        return next((user for user in map(self._look_up, marks) if user is not None), None)

    def release(self) -> None:
        if self._held:
            self._held.close()
        self.mode = self._held = None

    def _join_line(self) -> None:
        self._arrival = 1 + int(time.monotonic() * 100) % (_RANGE_BYTES - 1)
        self._held = contextlib.ExitStack()
        directory = self._open_directory(self._held)
        self._mark(directory, "arrival", self._arrival)
        self._mark(directory, "waiting", os.geteuid())

    def _take(self, mode: Mode) -> None:
        """Exchanges the place in line for the lock, or raises BlockingIOError and keeps that."""
        with contextlib.ExitStack() as opened:
            directory = self._open_directory(opened)
            if self._find(directory, "arrival", 0, self._arrival) is not None:
                raise BlockingIOError
            opened.callback(os.close, file := self._open_file())
            fcntl.flock(file, _FLOCKS[mode] | fcntl.LOCK_NB)
            self._mark(directory, "holder", _hash(self._daemon_id))
            self._mark(directory, mode, os.geteuid())
            if any(self._find(directory, rival) is not None for rival in _RIVALS[mode]):
                raise BlockingIOError
            self.release()
            self._held = opened.pop_all()

    def _mark(self, directory: int, mark: str, byte: int) -> None:
        fcntl.fcntl(directory, _F_OFD_SETLK, self._bytes(fcntl.F_RDLCK, mark, byte, 1))

    def _look_up(self, mark: str, first: int = 0, count: int = _RANGE_BYTES) -> int | None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
            return self._find(self._open_directory(opened), mark, first, count)
        return None

    def _find(
        self, directory: int, mark: str, first: int = 0, count: int = _RANGE_BYTES
    ) -> int | None:
        """Gives a byte of the range that is marked, other than through this descriptor."""
        found = fcntl.fcntl(directory, _F_OFD_GETLK, self._bytes(fcntl.F_WRLCK, mark, first, count))
        kind, _, start, _, _ = _FLOCK.unpack(found)
        return None if kind == fcntl.F_UNLCK else start % _RANGE_BYTES

    def _bytes(self, kind: int, mark: str, first: int, count: int) -> bytes:
        start = (self._first_range + _RANGES.index(mark)) * _RANGE_BYTES + first
        return _FLOCK.pack(kind, os.SEEK_SET, start, count, 0)

    def _open_directory(self, opened: contextlib.ExitStack) -> int:
        opened.callback(os.close, directory := os.open(os.path.dirname(self.path), os.O_RDONLY))
        return directory

    def _open_file(self) -> int:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            descriptor = os.open(self.path, flags | os.O_CREAT | os.O_EXCL)
        except FileExistsError:  # in /tmp, O_CREAT alone is refused on another user's file
            return os.open(self.path, flags)
        os.fchmod(descriptor, 0o444)
        return descriptor


@contextlib.contextmanager
def share_of_machine(on_wait: Callable[[], None], path: str = "") -> Iterator[None]:
    """Waits until no job has the machine to itself, and keeps it so for the block."""
    lock = MachineLock(BUILDER, path)
    try:
        if not lock.try_to_take("shared"):
            on_wait()
            while not lock.try_to_take("shared"):
                time.sleep(POLL_SECONDS)
        yield
    finally:
        lock.release()


def _hash(name: str) -> int:
    return zlib.crc32(os.fsencode(name))
