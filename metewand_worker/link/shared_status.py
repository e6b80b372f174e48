"""A few numbers in shared memory, through which the supervisor sees where a worker is.

Writing one takes no system call, so it can happen beside the clock, and it outlives a crash.
"""

import enum
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from metewand_worker.clocks import Clock
from metewand_worker.link import result_log

DESCRIPTOR = 3  # where a worker finds it

_LAYOUT = struct.Struct("4q")
_FILE_BYTES = result_log.START + result_log.ROOM
_TASKS_STARTED, _PHASE, _PHASE_STARTED, _WORK_STARTED = range(4)


class Phase(enum.IntEnum):
    """The part of a measurement that a worker is in. Only PREPARE and EXECUTE are the work."""

    SET_UP = 0
    PREPARE = 1
    EXECUTE = 2
    CONVERT = 3


class WorkerStatus(NamedTuple):
    tasks_started: int
    phase: int
    phase_started_ns: int
    work_started_ns: int


def create(directory: str | os.PathLike[str]) -> int:
    """Returns the descriptor of a new status: a file without a name, which any Python can make."""
    import tempfile

    with tempfile.TemporaryFile(dir=directory) as file:
        file.write(bytes(_FILE_BYTES))  # not a hole, which a full disk would turn into SIGBUS
        return os.dup(file.fileno())


def read(descriptor: int) -> WorkerStatus:
    return WorkerStatus(*_LAYOUT.unpack(os.pread(descriptor, _LAYOUT.size, 0)))


class SharedStatus:
    """The worker's end, which writes."""

    def __init__(self, descriptor: int) -> None:
        memory = memoryview(mmap.mmap(descriptor, _FILE_BYTES))
        self._cells = memory[: _LAYOUT.size].cast("q")
        self.result_log = result_log.ResultLog(descriptor, memory)
        os.set_inheritable(descriptor, False)

    def count_task(self) -> None:
        self._cells[_TASKS_STARTED] += 1

    def begin_work(self, phase: Phase) -> None:
        self._cells[_WORK_STARTED] = Clock.wall_ns()
        self.enter(phase)

    def enter(self, phase: Phase) -> None:
        # The time first: a reader must never pair a new phase with an old start.
        self._cells[_PHASE_STARTED] = Clock.wall_ns()
        self._cells[_PHASE] = phase

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Counts our own chores amid the work as set-up, and not against the work's time limits."""
        phase, phase_started = self._cells[_PHASE], self._cells[_PHASE_STARTED]
        self.enter(Phase.SET_UP)
        yield
        pause = Clock.wall_ns() - self._cells[_PHASE_STARTED]
        self._cells[_WORK_STARTED] += pause
        self._cells[_PHASE_STARTED] = phase_started + pause
        self._cells[_PHASE] = phase
