"""The ends for which `on_finish` has yet to run. Each function is one query for `Database`."""

import sqlite3

from metewand_daemon.protocol.jobs import JobInfo
from metewand_daemon.store import jobs


def note_ends(connection: sqlite3.Connection) -> None:
    """Makes a hook due in each commit that ends a run, a search or a command, for this daemon."""
    connection.execute(
        "CREATE TEMP TRIGGER note_end AFTER UPDATE OF finished_at ON jobs "
        "WHEN new.kind NOT IN ('task', 'check', 'profile') AND new.step_of IS NULL "
        "AND new.finished_at AND NOT new.resumes_at_start "
        "BEGIN INSERT OR IGNORE INTO due_hooks VALUES (new.id); END"
    )


def take_due(connection: sqlite3.Connection) -> JobInfo | None:
    """Gives the oldest job whose hook is due, and never gives it again."""
    query = "SELECT job FROM due_hooks CROSS JOIN jobs ON job = id WHERE finished_at LIMIT 1"
    if row := connection.execute(query).fetchone():
        connection.execute("DELETE FROM due_hooks WHERE job = ?", row)
        return jobs.info(connection, row[0])
    return None
