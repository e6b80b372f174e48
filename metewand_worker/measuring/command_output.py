"""Takes a program's stdout or stderr as fast as it is written, and keeps an excerpt for the log.

The program writes to a pipe and not to /dev/null, on which `grep` and others do less work. The
start of its output is kept. The rest goes round in a buffer, so that only its end is left.
"""

import contextlib
import fcntl
import functools
import mmap
import os

from metewand_worker.measuring.failures import OrderFailed

_PIPE_BYTES = 256 << 10
_EXCERPT_BYTES = 64 << 10  # of the start, and again of the end
_MAX_EVALUATED_BYTES = 256 << 20


class Stream:
    """One of a program's outputs. Its excerpt is added to `log`, which both of them share."""

    def __init__(
        self, number: int, log: bytearray, keeps_all: bool, closing: contextlib.ExitStack
    ) -> None:
        self.reader, self.writer = os.pipe()
        closing.callback(os.close, self.reader)
        # Ours stays open during the run, so that the end of the output doesn't wake us too.
        self.close_writer = closing.enter_context(open(self.writer, "wb", 0)).close  # noqa: SIM115
        with contextlib.suppress(PermissionError):  # the user's pipes have used up their allowance
            fcntl.fcntl(self.reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._log, self._keeps_all = log, keeps_all
        self._taken = 0
        self._buffer = _new_buffer(_MAX_EVALUATED_BYTES + 1) if keeps_all else _ring_for(number)

    def take(self) -> bool:
        """Takes what the pipe holds, once it is readable. Returns False if it has ended."""
        start = self._taken % len(self._buffer)
        count = os.readv(self.reader, [self._buffer[start:]])
        self._log += self._buffer[self._taken : min(self._taken + count, _EXCERPT_BYTES)]
        self._taken += count
        if self._keeps_all and self._taken > _MAX_EVALUATED_BYTES:
            message = "The command wrote more than the 256 MiB that an evaluator can be given."
            raise OrderFailed("invalid_result", message)
        return count > 0

    def finish(self) -> bytes:
        """Adds the end to the log, and returns the output, or as much of its end as is left."""
        newest = self._taken % len(self._buffer)
        kept = b"".join([self._buffer[newest : self._taken], self._buffer[:newest]])
        if (rest := self._taken - _EXCERPT_BYTES) > _EXCERPT_BYTES:
            self._log += f"\n[{rest - _EXCERPT_BYTES:,} bytes left out]\n".encode()
        self._log += kept[len(kept) - min(rest, _EXCERPT_BYTES) :]
        return kept


def _new_buffer(size: int) -> memoryview:
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # fresh memory costs far less in huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    memory[:_PIPE_BYTES] = bytes(_PIPE_BYTES)  # which takes those pages before the clock starts
    return memoryview(memory)


@functools.cache
def _ring_for(number: int) -> memoryview:
    """Gives the buffer that this stream of every program goes round in."""
    return _new_buffer(_PIPE_BYTES)
