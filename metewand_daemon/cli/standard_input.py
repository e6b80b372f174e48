"""Reads the CLI's own stdin, so that it can be stored with a job."""

import contextlib
import ctypes
import fcntl
import math
import os
import select
import stat
import sys
import tempfile
import time
from pathlib import Path

import psutil

from metewand_daemon.cli.rendering.terminal import STDOUT, tell
from metewand_daemon.errors import LimitExceeded

_STDIN = 0
_SILENCE_SECONDS = 1.0
_PATIENCE_SECONDS = 10.0
_MAX_PIPED_BYTES = 4 << 30
_PIPE_BYTES = 1 << 20
_WAITING = "Waiting for the end of stdin. If it isn't meant as input, add `</dev/null`."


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
        return read_stream() if is_ready(_SILENCE_SECONDS) or _is_marked() else None
    # The offset stays, so that a shell loop that reads the same file keeps its place.
    offset, file = os.lseek(_STDIN, 0, os.SEEK_CUR), Path("/dev/stdin")
    if offset or not os.access(file, os.R_OK):
        try:
            return _read_to_the_end()
        finally:
            os.lseek(_STDIN, offset, os.SEEK_SET)
    return file


def is_ready(seconds: float | None) -> bool:
    """Waits for input, or for its end, and says whether it came."""
    return bool(select.select([_STDIN], [], [], seconds)[0])


def is_held_by_a_parent() -> bool:
    """Says whether stdin comes from a program that started this one, not from a pipeline."""
    stdin = os.fstat(_STDIN)
    for parent in psutil.Process().parents():
        with contextlib.suppress(OSError):
            for entry in Path(f"/proc/{parent.pid}/fd").iterdir():
                with contextlib.suppress(FileNotFoundError):
                    if entry.lstat().st_mode & stat.S_IWUSR and os.path.samestat(
                        entry.stat(), stdin
                    ):
                        return True
    return stat.S_ISSOCK(stdin.st_mode)


def read_stream() -> bytes | Path:
    """Waits for the end of stdin, and returns it all. What fits in a pipe is also left there."""
    content = _peek_to_the_end() if stat.S_ISFIFO(os.fstat(_STDIN).st_mode) else None
    return _read_to_the_end() if content is None else content


def _peek_to_the_end() -> bytes | None:
    """Copies the pipe once it has ended, or gives None once it is full.

    It takes nothing out, so that a shell loop that reads the same pipe loses no lines.
    """
    reader, writer = os.pipe()
    with open(reader, "rb", 0) as copy, open(writer, "wb", 0):
        try:
            for pipe in (writer, _STDIN):  # alike, so that the copy is full when stdin is
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        except OSError:  # the user's pipes have used up their quota
            return None
        (end := select.poll()).register(_STDIN, select.POLLHUP)
        tell_at = time.monotonic() + _PATIENCE_SECONDS
        while True:
            has_ended = end.poll(50)
            size = ctypes.CDLL(None).tee(_STDIN, writer, _PIPE_BYTES, os.SPLICE_F_NONBLOCK)
            if not select.select([], [writer], [], 0)[1]:
                return None
            content = copy.read(size) if size > 0 else b""
            if has_ended:
                return content if size >= 0 else None
            if time.monotonic() > tell_at:
                tell(_WAITING)
                tell_at = math.inf


def _read_to_the_end() -> bytes | Path:
    """Copies stdin to a file that lasts as long as this process. Returns b"" if it was empty."""
    with tempfile.TemporaryFile() as copy:
        has_told = False
        while copy.tell() <= _MAX_PIPED_BYTES:
            if not is_ready(None if has_told else _PATIENCE_SECONDS):
                tell(_WAITING)
                has_told = True
            elif not copy.write(os.read(_STDIN, _PIPE_BYTES)):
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
