"""A run's set-up, its place in its schedule, its attempts and their events."""

import itertools
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from metewand_daemon.dispatch.batches import Bookmark
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.jobs import Event, RunDetails, RunSetup, RunSpec
from metewand_daemon.protocol.requests import AttemptPage
from metewand_daemon.store import jobs, outputs
from metewand_daemon.store.outputs import KeptOutput

_PAGE_BYTES = 1 << 20
_PAGE_ATTEMPTS = 1000


class AttemptRow(NamedTuple):
    position: int
    lane: int
    slot: str
    experiment: str
    implementation: str
    failure_code: str | None = None
    record: bytes = b""

    def started(self) -> Event:
        return Event(
            event="attempt_started",
            slot=self.slot,
            position=self.position,
            experiment=self.experiment,
            implementation=self.implementation,
        )

    def finished(self) -> Event:
        return msgspec.structs.replace(
            self.started(),
            event="attempt_finished",
            status="failed" if self.failure_code else "accepted",
            failure_code=self.failure_code,
        )


def details(connection: sqlite3.Connection, job: int) -> RunDetails:
    row = connection.execute("SELECT spec, setup FROM specs WHERE job = ?", (job,)).fetchone()
    if row is None:
        raise jobs.no_such_job(job)
    spec = jobs.decode_spec(row[0])
    if not isinstance(spec, RunSpec):
        raise UsageError(f"Job {job} is not a benchmark run.")
    return RunDetails(spec=spec, setup=row[1] and msgspec.msgpack.decode(row[1], type=RunSetup))


def save_setup(
    connection: sqlite3.Connection, job: int, setup: RunSetup, kept: list[KeptOutput]
) -> None:
    encoded = msgspec.msgpack.encode(setup)
    connection.execute("UPDATE specs SET setup = ? WHERE job = ?", (encoded, job))
    outputs.add(connection, job, kept)


def begin_dispatch(connection: sqlite3.Connection, job: int) -> Bookmark:
    """From now on, the daemon's death counts against the batch at the run's position."""
    connection.execute("UPDATE jobs SET is_dispatching = 1 WHERE id = ?", (job,))
    query = "SELECT finished, cut_offs, unclean_cut_offs FROM jobs WHERE id = ?"
    return Bookmark(*connection.execute(query, (job,)).fetchone())


def add_batch(
    connection: sqlite3.Connection, job: int, rows: Sequence[AttemptRow], kept: list[KeptOutput]
) -> None:
    first = connection.execute("SELECT finished FROM jobs WHERE id = ?", (job,)).fetchone()[0]
    connection.executemany(
        "INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [(job, arrival, *row) for arrival, row in enumerate(rows, first)],
    )
    connection.execute(
        "UPDATE jobs SET finished = finished + ?, failed = failed + ?, cut_offs = 0, "
        "unclean_cut_offs = 0 WHERE id = ?",
        (len(rows), sum(row.failure_code is not None for row in rows), job),
    )
    outputs.add(connection, job, kept)


def attempts(
    connection: sqlite3.Connection, job: int, position: int, failed_only: bool
) -> AttemptPage:
    jobs.info(connection, job)
    rows = connection.execute(
        "SELECT position, record FROM attempts WHERE job = ? AND position >= ? "
        f"{'AND failure_code IS NOT NULL' if failed_only else ''} ORDER BY position",
        (job, position),
    )
    records, size = [], 0
    for found, record in rows:
        records.append(record)
        position = found + 1
        if (size := size + len(record)) > _PAGE_BYTES:
            break
    rows.close()
    return AttemptPage(records=records, position=position)


def events(connection: sqlite3.Connection, job: int, cursor: int) -> list[Event]:
    """Some events from `cursor` on.

    A batch of k attempts that arrived after p others has the events from 2p on: k starts, then k
    ends.
    """
    batch = connection.execute(
        "SELECT arrival - lane FROM attempts WHERE job = ? AND arrival = ?", (job, cursor // 2)
    ).fetchone()
    if batch is None:
        return []
    rows = connection.execute(
        "SELECT arrival - lane, position, lane, slot, experiment, implementation, failure_code "
        "FROM attempts WHERE job = ? AND arrival >= ? ORDER BY arrival",
        (job, batch[0]),
    )
    found: list[Event] = []
    for _, group in itertools.groupby(rows, lambda row: row[0]):
        members = [AttemptRow(*row[1:]) for row in group]
        found += [row.started() for row in members] + [row.finished() for row in members]
        if len(found) > 2 * _PAGE_ATTEMPTS:
            break
    rows.close()
    return found[cursor - 2 * batch[0] :]
