"""A run's events, which are derived from its stored attempts.

A batch gives all its `attempt_started` events, and then all its `attempt_finished`. A cursor counts
events, and is opaque to everything but this module and the log of a live run.
"""

import itertools
import sqlite3

from msgspec.structs import replace

from metewand_daemon.protocol.jobs import Event
from metewand_daemon.protocol.records import status_of
from metewand_daemon.store.runs import AttemptRow

_EVENTS_PER_ATTEMPT = 2
_PAGE_EVENTS = 2000


def cursor_after(attempts: int) -> int:
    return _EVENTS_PER_ATTEMPT * attempts


def started(row: AttemptRow) -> Event:
    return Event(
        event="attempt_started",
        slot=row.slot,
        position=row.position,
        experiment=row.experiment,
        implementation=row.implementation,
    )


def finished(row: AttemptRow) -> Event:
    status = status_of(row.failure_code)
    return replace(
        started(row), event="attempt_finished", status=status, failure_code=row.failure_code
    )


def page(connection: sqlite3.Connection, job: int, cursor: int) -> list[Event]:
    """Gives some events from `cursor` on."""
    batch = connection.execute(
        "SELECT arrival - lane FROM attempts WHERE job = ? AND arrival = ?",
        (job, cursor // _EVENTS_PER_ATTEMPT),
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
        found += [*map(started, members), *map(finished, members)]
        if len(found) > _PAGE_EVENTS:
            break
    rows.close()
    return found[cursor - cursor_after(batch[0]) :]
