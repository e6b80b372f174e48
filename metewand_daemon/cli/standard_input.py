"""Reads the CLI's own stdin, so that it can be given to a command many times."""

import fcntl
import os
import select
import stat
import sys
from pathlib import Path

from metewand_daemon.cli.rendering.terminal import tell
from metewand_daemon.errors import LimitExceeded

_STDIN = 0
_SILENCE_SECONDS = 1.0
_MAX_PIPED_BYTES = 1 << 30


def read() -> bytes | Path | None:
    """Returns what stdin holds, or its file. None is a pipe that is open, and has stayed silent."""
    is_closed = sys.__stdin__ is None or fcntl.fcntl(_STDIN, fcntl.F_GETFL) & os.O_WRONLY
    if is_closed or os.isatty(_STDIN):  # `nohup` leaves it open for writing only
        return b""
    if stat.S_ISREG(os.fstat(_STDIN).st_mode):
        # Opened again, so that a shell loop that reads the same file keeps its place.
        file, offset = Path("/dev/stdin"), os.lseek(_STDIN, 0, os.SEEK_CUR)
        return file.read_bytes()[offset:] if offset else file
    if not _is_ready(_SILENCE_SECONDS):
        tell("Stdin is silent, so the commands get no input. `</dev/null` saves the wait.")
        return None
    return _read_to_the_end()


def read_late() -> bytes:
    """Returns the input of a pipe that had been silent, if any has begun to come since."""
    return _read_to_the_end() if _is_ready(0) else b""


def _read_to_the_end() -> bytes:
    content, has_told = bytearray(), False
    while len(content) <= _MAX_PIPED_BYTES:
        if not _is_ready(None if has_told else _SILENCE_SECONDS):
            tell("Waiting for the end of stdin, which every run is to get.")
            has_told = True
        elif chunk := os.read(_STDIN, 1 << 20):
            content += chunk
        else:
            return bytes(content)
    raise LimitExceeded("More than 1 GiB came on stdin. Redirect it from a file, or /dev/null.")


def _is_ready(seconds: float | None) -> bool:
    return bool(select.select([_STDIN], [], [], seconds)[0])
