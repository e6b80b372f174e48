"""The lock that every daemon on a host takes before a job has the machine to itself.

The way to it leads through a second lock, the turnstile, which a daemon holds while it waits. So
one with many such jobs can't take the lock back before a waiting one has had its turn.
"""

import contextlib
import fcntl
import os

from metewand_daemon.errors import SetupError

DEFAULT_PATH = "/tmp/metewand-machine.lock"  # the one place where every user may make it
HELD_VARIABLE = "METEWAND_HAS_THE_MACHINE"  # set for the processes of a job that holds it


class MachineLock:
    def __init__(self) -> None:
        self.path = os.environ.get("METEWAND_MACHINE_LOCK") or DEFAULT_PATH
        self._is_held_above = HELD_VARIABLE in os.environ
        self._lock = _FileLock(self.path)
        self._turnstile = _FileLock(f"{self.path}.next")

    def try_to_take(self) -> bool:
        """After a refusal, this daemon may be next in line until `stop_waiting`."""
        if self._is_held_above:
            return True
        with contextlib.suppress(SetupError):  # the lock may be in a directory that isn't ours
            if not self._turnstile.try_to_take():
                return False
        if not self._lock.try_to_take():
            return False
        self.stop_waiting()
        return True

    def stop_waiting(self) -> None:
        self._turnstile.release()

    def release(self) -> None:
        self._lock.release()


class _FileLock:
    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None

    def try_to_take(self) -> bool:
        if self._descriptor is not None:
            return True
        try:
            descriptor = self._open()
        except OSError as error:
            raise SetupError(
                f"Can't open the machine lock {self._path}: {error.strerror}. "
                "METEWAND_MACHINE_LOCK moves it."
            ) from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._descriptor = descriptor
        return True

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _open(self) -> int:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            descriptor = os.open(self._path, flags | os.O_CREAT | os.O_EXCL)
        except FileExistsError:  # in /tmp, O_CREAT alone is refused on another user's file
            return os.open(self._path, flags)
        os.fchmod(descriptor, 0o444)
        return descriptor
