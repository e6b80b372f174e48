"""What user code may change about its process, and the next piece of work must not inherit."""

import errno
import io
import os
import sys
from typing import Any, TextIO

# Comparing os.environ itself decodes every entry, which would cost more than an empty task.
_environment: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]

_STREAMS = ("stdin", "stdout", "stderr")
_FILES: tuple[int | str, ...] = (0, 1, 2, ".")  # the streams' descriptors and the directory

_Held = tuple[int, os.stat_result]  # a descriptor that keeps a file open, and which file that is


class ProcessState:
    """The working directory, environment, CPU affinity, umask and standard streams, as of now."""

    def __init__(self, outer: "ProcessState | None" = None) -> None:
        """Borrows the descriptors of an `outer` state where it can, since waits nest deeply."""
        self._environment = _environment.copy()
        self._cpus = os.sched_getaffinity(0)
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._owned: list[int] = []
        lent = outer._held if outer else [None] * len(_FILES)
        self._held: list[_Held | None] = list(map(self._hold, _FILES, lent))
        self._streams: list[Any] = [sys.stdin, sys.stdout, sys.stderr]

    def restore(self) -> None:
        """Puts all of it back."""
        *standard, directory = self._held
        if directory:
            os.fchdir(directory[0])
        if _environment != self._environment:
            os.environb.clear()
            os.environb.update(self._environment)
        if os.sched_getaffinity(0) != self._cpus:
            os.sched_setaffinity(0, self._cpus)
        os.umask(self._umask)
        for number, held in enumerate(standard):
            if held:
                os.dup2(held[0], number)
        for number, stream in enumerate(self._streams):
            if getattr(stream, "closed", False):
                self._streams[number] = _reopen(number)
        sys.stdin, sys.stdout, sys.stderr = self._streams

    def set_variable(self, name: bytes, value: bytes | None) -> None:
        if value is None:
            self._environment.pop(name, None)
        else:
            self._environment[name] = value

    def close(self) -> None:
        for descriptor in self._owned:
            os.close(descriptor)

    def _hold(self, file: int | str, lent: _Held | None) -> _Held | None:
        try:
            status = os.stat(file)
            if lent and os.path.samestat(status, lent[1]):
                return lent
            self._owned.append(os.dup(file) if isinstance(file, int) else os.open(file, os.O_PATH))
        except OSError as error:
            if error.errno != errno.EBADF:
                raise
            return None  # user code closed it
        return self._owned[-1], status


def _reopen(number: int) -> TextIO:
    raw = io.FileIO(number, "w" if number else "r", closefd=False)
    stream = io.TextIOWrapper(raw, errors="backslashreplace", write_through=True)
    setattr(sys, f"__{_STREAMS[number]}__", stream)
    return stream


def has_children() -> bool:
    """Tells whether any process that this one started still runs, and reaps those that don't.

    A worker is a subreaper, so even an orphan is still its child.
    """
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True
