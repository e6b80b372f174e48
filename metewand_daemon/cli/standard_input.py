"""Reads the CLI's own stdin, so that it can be stored with a job."""

import contextlib
import fcntl
import os
import select
import stat
import sys
import tempfile
from pathlib import Path

from metewand_daemon.cli.rendering.terminal import STDOUT, tell
from metewand_daemon.errors import LimitExceeded

_STDIN = 0
_SILENCE_SECONDS = 1.0
_PATIENCE_SECONDS = 10.0
_MAX_PIPED_BYTES = 4 << 30


def mark_stdout() -> None:
    """Locks a pipe on stdout, which tells a `metewand` that reads it to wait for its end.

    That one's job would otherwise take the machine, and wait for a job that can't start.
    """
    with contextlib.suppress(OSError):
        if stat.S_ISFIFO(os.fstat(STDOUT).st_mode):
            os.lockf(STDOUT, os.F_TLOCK, 0)


def read() -> bytes | Path | None:
    """Returns a file with what stdin holds, or b"". None is an open pipe that has stayed silent."""
    is_closed = sys.__stdin__ is None or fcntl.fcntl(_STDIN, fcntl.F_GETFL) & os.O_WRONLY
    if is_closed or os.isatty(_STDIN):  # `nohup` leaves it open for writing only
        return b""
    if not stat.S_ISREG(os.fstat(_STDIN).st_mode):
        return read_to_the_end() if is_ready(_SILENCE_SECONDS) or _is_marked() else None
    # The offset stays, so that a shell loop that reads the same file keeps its place.
    offset, file = os.lseek(_STDIN, 0, os.SEEK_CUR), Path("/dev/stdin")
    if offset or not os.access(file, os.R_OK):
        try:
            return read_to_the_end()
        finally:
            os.lseek(_STDIN, offset, os.SEEK_SET)
    return file


def is_ready(seconds: float | None) -> bool:
    """Waits for input, or for its end, and says whether it came."""
    return bool(select.select([_STDIN], [], [], seconds)[0])


def read_to_the_end() -> bytes | Path:
    """Copies stdin to a file that lasts as long as this process. Returns b"" if it was empty."""
    with tempfile.TemporaryFile() as copy:
        has_told = False
        while copy.tell() <= _MAX_PIPED_BYTES:
            if not is_ready(None if has_told else _PATIENCE_SECONDS):
                tell("Waiting for the end of stdin. If it isn't meant as input, add `</dev/null`.")
                has_told = True
            elif not copy.write(os.read(_STDIN, 1 << 20)):
                return Path(f"/proc/self/fd/{os.dup(copy.fileno())}") if copy.tell() else b""
    raise LimitExceeded(
        "More than 4 GiB came on stdin. Redirect it from a file, or make the pipe part of the "
        "command, as in `sh -c 'yes | COMMAND'`."
    )


def _is_marked() -> bool:
    try:
        os.lockf(_STDIN, os.F_TEST, 0)
    except OSError:
        return True
    return False
