"""A run's set-up, its place in its schedule, and its attempts."""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.captures import KeptOutput
from metewand_daemon.protocol.jobs import RunDetails, RunSetup, RunSpec
from metewand_daemon.protocol.records import status_of
from metewand_daemon.protocol.requests import AttemptPage
from metewand_daemon.store import jobs, outputs
from metewand_daemon.store.pages import fill_page


class AttemptRow(NamedTuple):
    position: int
    lane: int
    slot: str
    experiment: str
    implementation: str
    failure_code: str | None = None
    record: bytes = b""


def details(connection: sqlite3.Connection, job: int) -> RunDetails:
    row = connection.execute("SELECT spec, setup FROM specs WHERE job = ?", (job,)).fetchone()
    if row is None:
        raise jobs.no_such_job(job)
    spec = jobs.decode_spec(row[0])
    if not isinstance(spec, RunSpec):
        raise UsageError(f"Job {job} is not a benchmark run.")
    setup = row[1] and msgspec.msgpack.decode(row[1], type=RunSetup)
    query = "SELECT max(id) FROM jobs WHERE profile_of = ? AND finished = total"
    profile = connection.execute(query, (job,)).fetchone()[0]
    return RunDetails(spec=spec, setup=setup, profile=profile and str(profile))


def save_setup(
    connection: sqlite3.Connection, job: int, setup: RunSetup, kept: list[KeptOutput]
) -> None:
    encoded = msgspec.msgpack.encode(setup)
    connection.execute("UPDATE specs SET setup = ? WHERE job = ?", (encoded, job))
    outputs.add(connection, job, kept)


def begin_dispatch(connection: sqlite3.Connection, job: int) -> tuple[int, int, int]:
    """Gives the run's position. From now on, the daemon's death counts against the batch there."""
    connection.execute("UPDATE jobs SET is_dispatching = 1 WHERE id = ?", (job,))
    query = "SELECT finished, cut_offs, unclean_cut_offs FROM jobs WHERE id = ?"
    bookmark: tuple[int, int, int] = connection.execute(query, (job,)).fetchone()
    return bookmark


def count_cut_off(connection: sqlite3.Connection, job: int, kept: list[KeptOutput]) -> None:
    query = "UPDATE jobs SET cut_offs = cut_offs + 1, is_dispatching = 0 WHERE id = ?"
    connection.execute(query, (job,))
    outputs.add(connection, job, kept)


def add_batch(
    connection: sqlite3.Connection,
    job: int,
    rows: Sequence[AttemptRow],
    kept: list[KeptOutput],
    more: int | None = None,
) -> None:
    first = connection.execute("SELECT finished FROM jobs WHERE id = ?", (job,)).fetchone()[0]
    connection.executemany(
        "INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [(job, arrival, *row) for arrival, row in enumerate(rows, first)],
    )
    connection.execute(
        "UPDATE jobs SET finished = finished + ?, failed = failed + ?, cut_offs = 0, "
        "unclean_cut_offs = 0 WHERE id = ?",
        (len(rows), sum(status_of(row.failure_code) == "failed" for row in rows), job),
    )
    outputs.add(connection, job, kept)
    if more is not None:
        expect_more(connection, job, more)


def expect_more(connection: sqlite3.Connection, job: int, attempts: int) -> None:
    """Sets the total of a run that measures until it is sure: what it has, and so many more."""
    connection.execute("UPDATE jobs SET total = finished + ? WHERE id = ?", (attempts, job))


def attempts(
    connection: sqlite3.Connection, job: int, position: int, failed_only: bool
) -> AttemptPage:
    jobs.info(connection, job)
    condition = "AND failure_code != 'skipped'" if failed_only else ""
    rows = connection.execute(
        "SELECT position, record FROM attempts WHERE job = ? AND position >= ? "
        f"{condition} ORDER BY position",
        (job, position),
    )
    page = fill_page(rows)
    return AttemptPage(
        records=[record for _, record in page], position=page[-1][0] + 1 if page else position
    )
