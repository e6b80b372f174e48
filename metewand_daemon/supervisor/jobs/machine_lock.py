"""The lock by which the daemons of one host take turns with the machine.

A run or a command needs it exclusively, and tasks need a share of it. The way to it leads through
a second lock, the turnstile, which a daemon holds while it waits. So whoever has the machine sees
that it is wanted, and can't take it back before the waiting daemon has had its turn.
"""

import contextlib
import fcntl
import os
import struct
import zlib
from typing import Literal

from metewand_daemon.errors import SetupError
from metewand_daemon.protocol.locations import INSIDE_VARIABLE

DEFAULT_PATH = "/tmp/metewand-machine.lock"  # the one place where every user may make it
HELD_VARIABLE = "METEWAND_HAS_THE_MACHINE"  # set for the processes of a job that holds it

Mode = Literal["exclusive", "shared"]

_F_OFD_GETLK, _F_OFD_SETLK = 36, 37  # which not every build of Python names
_RANGE = struct.Struct("hhqqi0q")  # struct flock


class MachineLock:
    def __init__(self) -> None:
        self.path = os.environ.get("METEWAND_MACHINE_LOCK") or DEFAULT_PATH
        self.mode: Mode | None = None
        self._is_held_above = INSIDE_VARIABLE in os.environ  # by the job that started this daemon
        self._lock = _PathLock(self.path)
        self._turnstile = _PathLock(f"{self.path}.next")

    def try_to_take(self, mode: Mode) -> bool:
        """Takes the lock if it is free. If not, this daemon may be next until `release`."""
        if not self._is_held_above:
            with contextlib.suppress(OSError):  # its directory may not be ours to write in
                if not self._turnstile.try_to_take("exclusive"):
                    return False
            try:
                if not self._lock.try_to_take(mode):
                    return False
            except OSError as error:
                if mode == "exclusive":  # tasks need not fail for want of it
                    raise SetupError(
                        f"Can't open the machine lock {self.path}: {error.strerror}. "
                        "METEWAND_MACHINE_LOCK moves it."
                    ) from None
            self._turnstile.release()
        self.mode = mode
        return True

    def is_wanted(self) -> bool:
        """Whether another daemon waits for it."""
        with contextlib.suppress(OSError):
            return not self._is_held_above and self._turnstile.is_taken()
        return False

    def release(self) -> None:
        self.mode = None
        self._lock.release()
        self._turnstile.release()


class _PathLock:
    """An `flock` on a file, which holds even if the file is deleted, as cleaners of /tmp do.

    For that, its holder also marks the file's directory with a read lock on one byte: the first of
    the name's two if it holds it exclusively, and the second if it shares it.
    """

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)
        self._first_byte = 2 * zlib.crc32(os.fsencode(os.path.basename(path)))
        self._held: contextlib.ExitStack | None = None

    def try_to_take(self, mode: Mode) -> bool:
        if self._held:
            return True
        is_shared = mode == "shared"
        with contextlib.ExitStack() as held:
            held.callback(os.close, file := self._open_file())
            try:
                fcntl.flock(file, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            held.callback(os.close, directory := self._open_directory())
            mark = _RANGE.pack(fcntl.F_RDLCK, os.SEEK_SET, self._first_byte + is_shared, 1, 0)
            fcntl.fcntl(directory, _F_OFD_SETLK, mark)
            if self._others_have_marked(directory, 1 if is_shared else 2):
                return False
            self._held = held.pop_all()
        return True

    def is_taken(self) -> bool:
        directory = self._open_directory()
        try:
            return self._others_have_marked(directory, 2)
        finally:
            os.close(directory)

    def release(self) -> None:
        if self._held:
            self._held.close()
            self._held = None

    def _others_have_marked(self, directory: int, length: int) -> bool:
        query = _RANGE.pack(fcntl.F_WRLCK, os.SEEK_SET, self._first_byte, length, 0)
        return bool(_RANGE.unpack(fcntl.fcntl(directory, _F_OFD_GETLK, query))[0] != fcntl.F_UNLCK)

    def _open_directory(self) -> int:
        return os.open(os.path.dirname(self._path), os.O_RDONLY | os.O_DIRECTORY)

    def _open_file(self) -> int:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            descriptor = os.open(self._path, flags | os.O_CREAT | os.O_EXCL)
        except FileExistsError:  # in /tmp, O_CREAT alone is refused on another user's file
            return os.open(self._path, flags)
        os.fchmod(descriptor, 0o444)
        return descriptor
