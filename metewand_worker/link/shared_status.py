"""A few numbers in shared memory, through which the supervisor sees where a worker is.

Writing one takes no system call, so it can happen beside the clock, and it outlives a crash.
"""

import enum
import mmap
import os
import struct
from time import monotonic_ns
from typing import NamedTuple

DESCRIPTOR = 3  # where a worker finds it

_LAYOUT = struct.Struct("4q")
_TASKS_STARTED, _PHASE, _PHASE_STARTED, _WORK_STARTED = range(4)


class Phase(enum.IntEnum):
    """Of a measurement. Only PREPARE and EXECUTE are the work itself."""

    SET_UP = 0
    PREPARE = 1
    EXECUTE = 2
    CONVERT = 3


class Reading(NamedTuple):
    tasks_started: int
    phase: int
    phase_started_ns: int
    work_started_ns: int


def create() -> int:
    descriptor = os.memfd_create("metewand-gauge")
    os.ftruncate(descriptor, _LAYOUT.size)
    return descriptor


def read(descriptor: int) -> Reading:
    return Reading(*_LAYOUT.unpack(os.pread(descriptor, _LAYOUT.size, 0)))


class SharedStatus:
    def __init__(self, descriptor: int) -> None:
        self._cells = memoryview(mmap.mmap(descriptor, _LAYOUT.size)).cast("q")
        os.close(descriptor)

    def count_task(self) -> None:
        self._cells[_TASKS_STARTED] += 1

    def begin_work(self, phase: Phase) -> None:
        self._cells[_WORK_STARTED] = monotonic_ns()
        self.enter(phase)

    def enter(self, phase: Phase) -> None:
        # The time first: a reader must never pair a new phase with an old start.
        self._cells[_PHASE_STARTED] = monotonic_ns()
        self._cells[_PHASE] = phase
