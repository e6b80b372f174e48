"""Deleting old jobs, and then the content that no job refers to any more.

It must work on a full disk, where a commit has only the reserve to write its log in. So it goes
in small commits, each followed by a checkpoint that lets the next use the same space.
"""

import asyncio
import contextlib
import json
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from metewand_daemon.protocol.jobs import Parcel, RunSetup, Runtime, blobs_of
from metewand_daemon.protocol.requests import Cleaned
from metewand_daemon.store import jobs
from metewand_daemon.store.blobs import Blobs
from metewand_daemon.store.database import Database
from metewand_daemon.store.logs import Logs
from metewand_daemon.store.reserve import Reserve

_JOBS_PER_COMMIT = 50
_ROWS_PER_COMMIT = 100
_PAGES_PER_COMMIT = 100
_SIZES = (
    "total(400 + coalesce(length(value), 0)) FROM jobs WHERE id",  # with its indexes
    "total(length(spec)) + total(length(setup)) FROM specs WHERE job",
    "total(length(steps) + length(findings)) FROM searches WHERE job",
    "total(length(record)) FROM attempts WHERE job",
    "total(length(head) + length(tail)) FROM outputs WHERE job",
)


async def clean(
    database: Database, blobs: Blobs, logs: Logs, reserve: Reserve, before: float, user: str | None
) -> Cleaned:
    """Deletes the jobs that ended by `before`: one user's, or everybody's."""
    old = await database.read(old_jobs, before, user)
    deleted = 0
    await asyncio.to_thread(reserve.release)
    try:
        for first in range(0, len(old), _JOBS_PER_COMMIT):
            await database.read(checkpoint)
            deleted += await database.write(delete, old[first : first + _JOBS_PER_COMMIT])
        spared = blobs.begin_sweep()
        unused = await database.read(unused_blobs, blobs)
        freed = await asyncio.to_thread(blobs.sweep, unused, spared)
        freed += await asyncio.to_thread(_remove, await database.read(unused_logs, logs))
        while await database.write(delete_some_remains):
            await database.read(checkpoint)
        while shrunk := await database.write(shrink):
            freed += shrunk
            await database.read(checkpoint)
    finally:
        await asyncio.to_thread(reserve.keep)
    return Cleaned(jobs=deleted, freed_bytes=freed)


async def preview(
    database: Database, blobs: Blobs, logs: Logs, before: float, user: str | None
) -> Cleaned:
    """Says what `clean` would delete, and about how much that would free."""
    old = await database.read(old_jobs, before, user)
    unused = await database.read(unused_blobs, blobs, old) - blobs.begin_sweep().digests
    files = [*map(blobs.path, unused), *await database.read(unused_logs, logs, old)]
    in_files = await asyncio.to_thread(size_of, files)
    return Cleaned(jobs=len(old), freed_bytes=in_files + await database.read(size_in_rows, old))


def size_of(files: Iterable[Path]) -> int:
    size = 0
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            size += file.stat().st_size
    return size


def _remove(files: set[Path]) -> int:
    size = size_of(files)
    for file in files:
        file.unlink(missing_ok=True)
    return size


def size_in_rows(connection: sqlite3.Connection, ids: list[int]) -> int:
    listed = (json.dumps(ids),)
    queries = (f"SELECT {size} IN (SELECT value FROM json_each(?))" for size in _SIZES)
    return int(sum(connection.execute(query, listed).fetchone()[0] for query in queries))


def old_jobs(connection: sqlite3.Connection, before: float, user: str | None) -> list[int]:
    """A search's steps and a run's profiles go when it does, and first, so that none is left."""
    rows = connection.execute(
        "WITH old AS (SELECT id FROM jobs WHERE coalesce(step_of, id) IN (SELECT id FROM jobs "
        "WHERE finished_at <= ?1 AND NOT resumes_at_start AND (?2 IS NULL OR user = ?2))) "
        "SELECT id FROM jobs WHERE id IN old OR profile_of IN old "
        "ORDER BY profile_of IS NULL, step_of IS NULL, id",
        (before, user),
    )
    return [job for (job,) in rows]


def delete(connection: sqlite3.Connection, ids: list[int]) -> int:
    """Of these jobs, those that are still over: one may have been resumed meanwhile."""
    rows, is_over = [(job,) for job in ids], "id = ? AND finished_at IS NOT NULL"
    connection.executemany(f"INSERT INTO deleted_jobs SELECT id FROM jobs WHERE {is_over}", rows)
    return connection.executemany(f"DELETE FROM jobs WHERE {is_over}", rows).rowcount


def delete_some_remains(connection: sqlite3.Connection) -> bool:
    """Whether there were any: a `clean` that was cut off may have left some too."""
    room = _ROWS_PER_COMMIT
    found = connection.execute("SELECT job FROM deleted_jobs LIMIT ?", (room,)).fetchall()
    for (job,) in found:
        for table in ("attempts", "outputs"):
            some = f"SELECT rowid FROM {table} WHERE job = ? LIMIT {room}"
            query = f"DELETE FROM {table} WHERE rowid IN ({some})"
            room -= connection.execute(query, (job,)).rowcount
        if not room:
            break
        connection.execute("DELETE FROM deleted_jobs WHERE job = ?", (job,))
    return bool(found)


def shrink(connection: sqlite3.Connection) -> int:
    """Gives some free pages back to the file system, and returns their size."""
    before = connection.execute("PRAGMA freelist_count").fetchone()[0]
    for _ in range(min(before, _PAGES_PER_COMMIT)):
        connection.execute("PRAGMA incremental_vacuum(1)").fetchall()
    after = connection.execute("PRAGMA freelist_count").fetchone()[0]
    return int((before - after) * connection.execute("PRAGMA page_size").fetchone()[0])


def checkpoint(connection: sqlite3.Connection) -> None:
    """The file only gets smaller once the log has been written back into it."""
    with contextlib.suppress(sqlite3.OperationalError):  # there may be room after more has gone
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def unused_logs(
    connection: sqlite3.Connection, logs: Logs, without: Sequence[int] = ()
) -> set[Path]:
    """Gives the logs whose jobs are gone, or are among `without`."""
    files = logs.files()  # first, or a new job's log could be taken for one of those
    commands = {job for (job,) in connection.execute("SELECT id FROM jobs WHERE kind = 'exec'")}
    return files.difference(map(logs.path, commands.difference(without)))


def unused_blobs(
    connection: sqlite3.Connection, blobs: Blobs, without: Sequence[int] = ()
) -> set[str]:
    """Gives the blobs that no job refers to, apart from the jobs `without`."""

    def select(query: str) -> sqlite3.Cursor:
        others = f"SELECT {query} NOT IN (SELECT value FROM json_each(?))"
        return connection.execute(others, (json.dumps(without),))

    unused = set(blobs.digests())
    stored = select("DISTINCT runtime FROM jobs WHERE runtime IS NOT NULL AND id")
    for name in unused & {name for (name,) in stored}:
        runtime = msgspec.msgpack.decode(blobs.path(name).read_bytes(), type=Runtime)
        unused.discard(name)
        unused.difference_update(blobs_of(runtime))
    for spec, setup in select("spec, setup FROM specs WHERE job"):
        unused.difference_update(blobs_of(jobs.decode_spec(spec)))
        if setup:
            unused.difference_update(blobs_of(msgspec.msgpack.decode(setup, type=RunSetup)))
    for (value,) in select("value FROM jobs WHERE length(value) < 200 AND id"):
        unused.difference_update(blobs_of(msgspec.msgpack.decode(value, type=bytes | Parcel)))
    return unused
