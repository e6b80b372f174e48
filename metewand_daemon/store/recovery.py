"""What a starting daemon makes of the jobs that the last one left unfinished."""

import sqlite3

from metewand_daemon.dispatch.job_model import Ending, interruption
from metewand_daemon.store import jobs
from metewand_daemon.store.jobs import QueuedJob
from metewand_worker.outcomes import Failure

MAX_DEATHS_IN_SET_UP = 10


def recover(connection: sqlite3.Connection) -> list[QueuedJob]:
    """Settles each job that was cut off, and returns the queue."""
    connection.execute(
        "UPDATE jobs SET cut_offs = cut_offs + is_dispatching, "
        "unclean_cut_offs = unclean_cut_offs + is_dispatching, "
        "deaths_in_set_up = (deaths_in_set_up + 1) * NOT is_dispatching, is_dispatching = 0 "
        "WHERE state = 'running'"
    )
    cut_off = connection.execute(
        "SELECT id, kind, attached, retries_left, deaths_in_set_up FROM jobs "
        "WHERE state = 'running' OR (state = 'queued' AND attached)"
    )
    for job, kind, attached, retries_left, deaths_in_set_up in cut_off.fetchall():
        ending = interruption(job, kind, attached, retries_left, "The daemon died.")
        if kind == "run" and deaths_in_set_up >= MAX_DEATHS_IN_SET_UP:
            message = f"The daemon died {deaths_in_set_up} times while it set this run up."
            ending = Ending("failed", Failure("repeatedly_interrupted", message))
        jobs.end(connection, job, ending)
    connection.execute(
        "UPDATE jobs SET state = 'queued', finished_at = NULL, failure = NULL, "
        "retries_left = max(retries_left - 1, 0), resumes_at_start = 0 "
        "WHERE state = 'interrupted' AND resumes_at_start"
    )
    return jobs.queued(connection)
