"""Which jobs each job waits for. Each function is one query for `Database`."""

import itertools
import sqlite3
from collections.abc import Iterable
from typing import Any

from metewand_daemon.dispatch.job_model import Ending, TrackedJob, ended_job
from metewand_daemon.protocol.jobs import ENDED
from metewand_daemon.store.jobs import no_such_job

_CLEANED: tuple[Any, ...] = ("task", "failed", False)


def add(connection: sqlite3.Connection, jobs: Iterable[int], after: Iterable[int]) -> None:
    rows = itertools.product(jobs, after)
    connection.executemany("INSERT OR IGNORE INTO prerequisites VALUES (?, ?)", rows)


def of(connection: sqlite3.Connection, job: int) -> list[int]:
    rows = connection.execute("SELECT prerequisite FROM prerequisites WHERE job = ?", (job,))
    return [prerequisite for (prerequisite,) in rows]


def of_queued(connection: sqlite3.Connection) -> dict[int, list[int]]:
    """Gives the prerequisites of each queued job that has any."""
    found: dict[int, list[int]] = {}
    for job, prerequisite in connection.execute(
        "SELECT job, prerequisite FROM jobs JOIN prerequisites ON job = id WHERE state = 'queued'"
    ):
        found.setdefault(job, []).append(prerequisite)
    return found


def as_ended(
    connection: sqlite3.Connection, ids: Iterable[int], may_be_cleaned: bool
) -> dict[int, TrackedJob]:
    """Says how these jobs ended. One whose end was never recorded, or is gone, has failed."""
    found = {}
    for job in ids:
        query = "SELECT kind, state, resumes_at_start FROM jobs WHERE id = ?"
        row = connection.execute(query, (job,)).fetchone()
        if not (row or may_be_cleaned):
            raise no_such_job(job)
        kind, state, resumes = row or _CLEANED
        ending = Ending(state if state in ENDED else "failed", resumes_at_start=bool(resumes))
        found[job] = ended_job(job, kind, ending)
    return found
