"""Asks the kernel for short time slices, with which a thread that is woken runs first.

Linux honours this from 6.12 on, without privileges, and gives the thread no larger share of a CPU.
"""

import contextlib
import ctypes
import os
import struct
import sys
from collections.abc import Iterator

_SHORTEST_NS, _DEFAULT = 100_000, 0
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # its number, since few C libraries wrap it
_ATTRIBUTES = struct.Struct("IIQiIQ16x")  # size, policy, flags, niceness, priority and slice


@contextlib.contextmanager
def short_for_new_threads() -> Iterator[None]:
    """Gives short slices to the threads that the block starts, which inherit this one's."""
    _ask_for(_SHORTEST_NS)
    try:
        yield
    finally:
        _ask_for(_DEFAULT)


def _ask_for(slice_ns: int) -> None:
    number = _SCHED_SETATTR.get(getattr(sys.implementation, "_multiarch", "").partition("-")[0])
    if number and os.sched_getscheduler(0) == os.SCHED_OTHER:
        niceness = os.getpriority(os.PRIO_PROCESS, 0)
        attributes = _ATTRIBUTES.pack(_ATTRIBUTES.size, os.SCHED_OTHER, 0, niceness, 0, slice_ns)
        ctypes.CDLL(None).syscall(number, 0, attributes, 0)
