"""The results of a batch of calls so far, in memory that a worker shares with the supervisor.

A batch must behave as if its calls were sent one by one. So a result has to outlive a crash in the
next call, and the supervisor must be able to take back the calls that haven't begun, from a worker
that is busy. Both hang on the file's offset, which the two share and the kernel moves atomically:

- The worker writes a result and moves the offset past it, which also claims the next call.
- The supervisor closes the log by adding `_CLOSED`. A worker that then finds it there stops.

So the worker is always at the call after the last result in the log. That one ends like any task.
"""

import os

START, ROOM = 64, 32 << 10  # in the file of the shared status
_CLOSED = 1 << 30


class ResultLog:
    """The worker's end, which writes."""

    def __init__(self, descriptor: int, memory: memoryview) -> None:
        self._descriptor = descriptor
        self._memory = memory[START:]
        self._size = 0

    def begin(self) -> None:
        self._size = 0

    def add(self, result: bytes) -> bool:
        """Logs a result and claims the next call. Returns False if it did neither."""
        record = len(result).to_bytes(4) + result
        start, self._size = self._size, self._size + len(record)
        if self._size > ROOM:
            return False
        self._memory[start : self._size] = record
        return os.lseek(self._descriptor, len(record), os.SEEK_CUR) == self._size


def reopen(descriptor: int) -> None:
    """Empties the log of a worker that is about to get a batch."""
    os.lseek(descriptor, 0, os.SEEK_SET)


def close(descriptor: int) -> list[bytes]:
    """Keeps the worker from beginning another call of its batch, and returns the logged results."""
    size = os.lseek(descriptor, _CLOSED, os.SEEK_CUR) - _CLOSED
    records = os.pread(descriptor, min(size, ROOM), START)
    results, end = [], 0
    while end < len(records):
        start = end + 4
        end = start + int.from_bytes(records[end:start])
        results.append(records[start:end])
    return results
