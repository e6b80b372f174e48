"""The peak of resident memory that some work adds to what its process held before.

An allocator keeps what was freed, and work that reuses it would seem to need nothing. So that is
first given back or filled up. Both slow the next call, which is why `weigh` makes one of its own.
"""

import functools
import gc
import os
import resource
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from metewand_worker import descendants, process_stat
from metewand_worker.measuring.resource_usage import contents_of, forget_peak

_NOTABLE_BYTES = 1 << 20
_SAMPLE_SECONDS = 0.001
_FORKED_WITHOUT_EXEC = 0x40  # among a process's flags
# Each size of object that Python keeps in arenas, with the bytes to fill at a time. The first also
# takes the empty pools, which serve any size, so its batch is larger than a half-used arena.
_FILLINGS = [(512, 3 << 19), *((size, 16 << 10) for size in range(496, 16, -16))]


class _Resident:
    """A process's resident memory without the pages of files, such as libraries' code."""

    def __init__(self, pid: int) -> None:
        status = contents_of(f"/proc/{pid}/status")
        total, peak, files = (
            1024 * int((status.partition(name)[2].split(None, 1) or [b"0"])[0])
            for name in (b"VmRSS:", b"VmHWM:", b"RssFile:")
        )
        self.now, self.peak = total - files, peak - files


class MemoryMeter:
    """Follows what this process, its helpers and the processes below it add from now on."""

    def __init__(self, helper_pids: list[int]) -> None:
        self._pid = os.getpid()
        pids = [self._pid, *helper_pids, *descendants.below({self._pid})]
        for pid in pids:
            forget_peak(pid)
        self._before = {pid: _Resident(pid).now for pid in pids}
        self._inherited: dict[int, int] = {}
        self._modules = len(sys.modules)
        self._ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        self._added = self._in_new_processes = 0

    def read(self) -> int:
        """Returns the most that was added so far. Call it before anything resets the peak."""
        added = sum(max(0, _Resident(pid).peak - held) for pid, held in self._before.items())
        self._added = max(self._added, added)
        self._sample_new_processes()
        return self._added + self._in_new_processes

    def is_doubtful(self) -> bool:
        """Tells whether the last reading may hold imports, or lack a large child that has ended."""
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        if ended != self._ended:  # a child's peak starts from ours, so only a higher one shows
            ours = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            if (ended.ru_maxrss - ours) * 1024 > _NOTABLE_BYTES:
                return True
        return len(sys.modules) > self._modules and self._added > _NOTABLE_BYTES

    @contextmanager
    def watching_children(self) -> Iterator[None]:
        """Samples new processes from a thread, since the kernel forgets the peak of each."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_SAMPLE_SECONDS):
                self._sample_new_processes()

        (watcher := threading.Thread(target=watch)).start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def _sample_new_processes(self) -> None:
        new = descendants.below({self._pid}) - self._before.keys()
        self._in_new_processes = max(self._in_new_processes, sum(map(self._added_by, new)))

    def _added_by(self, pid: int) -> int:
        """Returns all that a new program has held, or what a fork holds beyond its inheritance."""
        if not (facts := process_stat.fields(contents_of(f"/proc/{pid}/stat"))):
            return 0
        if not int(facts[6]) & _FORKED_WITHOUT_EXEC:
            return _Resident(pid).peak
        inherited = self._inherited.setdefault(pid, _Resident(int(facts[1])).now)
        return max(0, _Resident(pid).now - inherited)


def weigh(call: Callable[[], object], helper_pids: list[int]) -> int:
    """Makes a call off the clock, and returns the most bytes that it added.

    Calls like it have been made before, so what they import or cache is there already.
    """
    gc.collect()
    ballast = _fill_arenas()
    return_freed_memory()
    meter = MemoryMeter(helper_pids)
    has_children = any(resource.getrusage(resource.RUSAGE_CHILDREN)) or descendants.children()
    with meter.watching_children() if has_children else nullcontext():
        call()
    added = meter.read()
    del ballast, meter
    gc.collect()  # or garbage would hold on to the new arenas, and each weighing would fill more
    return added


def return_freed_memory() -> None:
    """Has glibc's allocator give its free pages back. musl's does so by itself."""
    if trim := _malloc_trim():
        trim(0)


@functools.cache  # each look-up would leave objects behind, which hold on to a new arena
def _malloc_trim() -> Callable[[int], int] | None:
    import ctypes

    return getattr(ctypes.CDLL(None), "malloc_trim", None)


def _fill_arenas() -> list[list[int]]:
    """Takes up the free room in Python's arenas, which it keeps while one object lives in each.

    It makes integers of each size until a batch of them needs new pages.
    """
    ballast, pid, digit = [], os.getpid(), sys.int_info
    for size, batch in _FILLINGS:
        first = 1 << (size - 32) // digit.sizeof_digit * digit.bits_per_digit + 16
        held = _Resident(pid).now
        for _ in range(held // batch):
            ballast.append(list(range(first, first + batch // size)))
            before, held = held, _Resident(pid).now
            if held - before > batch * 3 / 4:  # more than the list itself can explain
                break
    return ballast
