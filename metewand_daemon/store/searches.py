"""What bisections and histories have found. Each function is one query for `Database`."""

import sqlite3

from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.jobs import SearchDetails, SearchRecord, SearchSpec
from metewand_daemon.store import jobs


def save(connection: sqlite3.Connection, job: int, record: SearchRecord) -> None:
    connection.execute(
        "INSERT OR REPLACE INTO searches VALUES (?, ?, ?, ?)",
        (job, record.conditions, record.steps, record.findings),
    )


def details(connection: sqlite3.Connection, job: int, conditions: str | None) -> SearchDetails:
    """Gives a search's own record, or else the one its user made last under these `conditions`."""
    if not isinstance(spec := jobs.spec_of(connection, job), SearchSpec):
        raise UsageError(f"Job {job} is neither a bisection nor a history.")
    row = connection.execute(
        "SELECT conditions, steps, findings FROM searches JOIN jobs ON id = job "
        "WHERE job = ?1 OR (conditions = ?2 AND user = (SELECT user FROM jobs WHERE id = ?1)) "
        "ORDER BY job = ?1 DESC, job DESC LIMIT 1",
        (job, conditions),
    ).fetchone()
    return SearchDetails(spec=spec, record=row and SearchRecord(*row))
