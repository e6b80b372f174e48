"""Letting quick tasks start without each waiting for a commit of its own.

A task must never run twice, so the store has to know that it may have started before it does. For
a stream of quick tasks, one commit clears the next hundred or so to start. As each starts, its id
goes into a small file, unsynced. That file outlives the daemon but not the machine. So after a
crash it tells exactly which of the cleared tasks began, and after a power cut all count as begun.
"""

import contextlib
import os
import sqlite3
import struct
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from metewand_daemon.protocol.jobs import JobSpec
from metewand_daemon.store import jobs

_ENTRY = struct.Struct("q")
_ENTRIES = 4096  # far more than can start between two commits


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class StartLog:
    """The ids of the latest tasks to start, after the file's own inode number as a header."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self._header = os.fstat(self._descriptor).st_ino.to_bytes(_ENTRY.size)
        self._count = 0

    def read(self) -> set[int] | None:
        """Gives the ids, or None if this is not the file that the last daemon wrote to."""
        content = os.pread(self._descriptor, _ENTRY.size * (1 + _ENTRIES), 0)
        entries = content[_ENTRY.size : len(content) - len(content) % _ENTRY.size]
        is_own = content.startswith(self._header)
        return {job for (job,) in _ENTRY.iter_unpack(entries)} if is_own else None

    def clear(self) -> None:
        os.ftruncate(self._descriptor, 0)
        with contextlib.suppress(OSError):  # on a full disk, the next daemon won't believe it
            self.add(0)  # which is no job's id

    def add(self, job: int) -> None:
        if not self._count:
            os.pwrite(self._descriptor, self._header, 0)
        os.pwrite(self._descriptor, _ENTRY.pack(job), (1 + self._count % _ENTRIES) * _ENTRY.size)
        self._count += 1


def record(
    connection: sqlite3.Connection, boot: str, kept: Sequence[int], new: Sequence[int]
) -> dict[int, JobSpec]:
    """Replaces the list of cleared tasks, and gives the specs of the new ones."""
    cleared = msgspec.msgpack.encode((boot, [*kept, *new]))
    connection.execute("UPDATE settings SET value = ? WHERE name = 'cleared'", (cleared,))
    query = "SELECT job, spec FROM specs WHERE job IN (SELECT value FROM json_each(?))"
    rows = connection.execute(query, (msgspec.json.encode(new).decode(),)).fetchall()
    return {job: jobs.decode_spec(spec) for job, spec in rows}


def mark_running(connection: sqlite3.Connection, job: int, started_at: float) -> None:
    connection.execute(
        "UPDATE jobs SET state = 'running', started_at = ? WHERE id = ? AND state = 'queued'",
        (started_at, job),
    )


def settle(connection: sqlite3.Connection, boot: str, logged: set[int] | None) -> None:
    """For a starting daemon: marks as running each cleared task that may have begun."""
    if cleared := jobs.setting(connection, "cleared"):
        cleared_in, ids = msgspec.msgpack.decode(cleared)
        for job in ids:
            if cleared_in != boot or logged is None or job in logged:
                mark_running(connection, job, time.time())
        connection.execute("UPDATE settings SET value = x'' WHERE name = 'cleared'")
