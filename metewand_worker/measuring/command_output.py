"""Takes a program's stdout or stderr as fast as it is written, and keeps an excerpt for the log.

The program writes to a pipe and not to /dev/null, on which `grep` and others do less work. The
start of its output is read. The rest is spliced, which copies nothing, through a second pipe into
/dev/null, so that the end is still in that pipe when the program exits.
"""

import contextlib
import fcntl
import mmap
import os

from metewand_worker.measuring.failures import OrderFailed

_PIPE_BYTES = 256 << 10
_EXCERPT_BYTES = 64 << 10  # of the start, and again of the end
_MAX_EVALUATED_BYTES = 256 << 20


class Stream:
    """One of a program's outputs. Its excerpt is added to `log`, which both of them share."""

    def __init__(self, log: bytearray, keeps_all: bool, closing: contextlib.ExitStack) -> None:
        self.reader, self.writer = _large_pipe()
        # Ours stays open during the run, so that the end of the output doesn't wake us too.
        self.close_writer = closing.enter_context(open(self.writer, "wb", 0)).close  # noqa: SIM115
        self._end, self._to_end = _large_pipe()
        self._most_held = min(_EXCERPT_BYTES, fcntl.fcntl(self._end, fcntl.F_GETPIPE_SZ) // 2)
        self._null = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (self.reader, self._end, self._to_end, self._null):
            closing.callback(os.close, descriptor)
        self._log, self._keeps_all = log, keeps_all
        self._kept = self._held = self._dropped = 0  # bytes in memory, in the second pipe, and gone
        size = _MAX_EVALUATED_BYTES + 1 if keeps_all else 2 * _EXCERPT_BYTES
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):  # fresh memory costs far less in huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
        memory[0] = 0  # which takes the first of them before the clock starts
        self._memory = memoryview(memory)

    def take(self) -> bool:
        """Takes what the pipe holds, once it is readable. Returns False if it has ended."""
        if self._kept < _EXCERPT_BYTES:
            count = os.readv(self.reader, [self._memory[self._kept : _EXCERPT_BYTES]])
            self._log += self._memory[self._kept : self._kept + count]
        elif self._keeps_all:
            count = os.readv(self.reader, [self._memory[self._kept :]])
        else:
            return self._skim()
        self._kept += count
        if self._kept > _MAX_EVALUATED_BYTES:
            message = "The command wrote more than the 256 MiB that an evaluator can be given."
            raise OrderFailed("invalid_result", message)
        return count > 0

    def finish(self) -> bytes:
        """Adds the end to the log, and returns all that was kept."""
        if self._held:
            self._kept += os.readv(self._end, [self._memory[self._kept :]])
        end_starts = max(_EXCERPT_BYTES, self._kept - _EXCERPT_BYTES)
        if gap := self._dropped + end_starts - _EXCERPT_BYTES:
            self._log += f"\n[{gap:,} bytes left out]\n".encode()
        self._log += self._memory[end_starts : self._kept]
        return bytes(self._memory[: self._kept])

    def _skim(self) -> bool:
        try:
            count = os.splice(self.reader, self._to_end, _PIPE_BYTES, flags=os.SPLICE_F_NONBLOCK)
        except BlockingIOError:  # each small piece takes a page of the second pipe, so join them
            os.write(self._to_end, os.read(self._end, self._held))
            return True
        self._held += count
        if self._held > self._most_held:
            dropped = os.splice(self._end, self._null, self._held - self._most_held)
            self._held, self._dropped = self._held - dropped, self._dropped + dropped
        return count > 0


def _large_pipe() -> tuple[int, int]:
    reader, writer = os.pipe()
    with contextlib.suppress(PermissionError):  # the user's pipes have used up their allowance
        fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return reader, writer
