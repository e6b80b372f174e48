"""What user code may change about its process, and the next piece of work must not inherit."""

import os
import sys
from typing import Any, TextIO

# Comparing os.environ itself decodes every entry, which would cost more than an empty task.
_environment: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]

_STREAMS = ("stdin", "stdout", "stderr")


class ProcessState:
    """The working directory, environment, CPU affinity, umask and standard streams, as of now."""

    def __init__(self) -> None:
        self._directory = os.open(".", os.O_PATH)
        self._environment = _environment.copy()
        self._cpus = os.sched_getaffinity(0)
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._descriptors = [_duplicate(number) for number in range(3)]
        self._streams: list[Any] = [sys.stdin, sys.stdout, sys.stderr]

    def restore(self) -> None:
        os.fchdir(self._directory)
        if _environment != self._environment:
            os.environb.clear()
            os.environb.update(self._environment)
        if os.sched_getaffinity(0) != self._cpus:
            os.sched_setaffinity(0, self._cpus)
        os.umask(self._umask)
        for number, descriptor in enumerate(self._descriptors):
            if descriptor is not None:
                os.dup2(descriptor, number)
        for number, stream in enumerate(self._streams):
            if getattr(stream, "closed", False):
                self._streams[number] = _reopen(number)
        sys.stdin, sys.stdout, sys.stderr = self._streams

    def close(self) -> None:
        for descriptor in (self._directory, *self._descriptors):
            if descriptor is not None:
                os.close(descriptor)


def _duplicate(number: int) -> int | None:
    try:
        return os.dup(number)
    except OSError:  # user code closed it
        return None


def _reopen(number: int) -> TextIO:
    import io

    raw = io.FileIO(number, "w" if number else "r", closefd=False)
    stream = io.TextIOWrapper(raw, errors="backslashreplace", write_through=True)
    setattr(sys, f"__{_STREAMS[number]}__", stream)
    return stream


def has_children() -> bool:
    """A worker is a subreaper, so any process that it left behind is still its child."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True
