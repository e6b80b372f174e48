"""A job's row, from submission to its end. Each function is one query for `Database`."""

import itertools
import sqlite3
import time
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from metewand_daemon.dispatch.job_model import Ending
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.captures import KeptOutput
from metewand_daemon.protocol.jobs import (
    JobInfo,
    JobKind,
    JobResult,
    JobSpec,
    JobState,
    Parcel,
    Progress,
    RunSpec,
    Submission,
    TaskSpec,
)
from metewand_daemon.store import outputs
from metewand_daemon.store.pages import fill_page
from metewand_worker.outcomes import Failure, Raised

_encode = msgspec.msgpack.Encoder().encode
_decode_failure = msgspec.msgpack.Decoder(Failure).decode
_decode_raised = msgspec.msgpack.Decoder(Raised).decode
_decode_value = msgspec.msgpack.Decoder(bytes | Parcel).decode
decode_spec = msgspec.msgpack.Decoder(JobSpec).decode

_INFO = (
    "id, kind, state, title, label, user, directory, priority, pool, submitted_at, started_at, "
    "finished_at, failure, exit_status, total, finished, failed, until_sure"
)
_QUEUED = "id, kind, title, user, priority, pool, runtime, retries_left, surroundings, step_of"


class NewJob(Struct, frozen=True):
    submission: Submission
    kind: JobKind
    title: str
    total: int | None = None  # a run's measured slots
    surroundings: str | None = None  # the name of their file
    until_sure: bool = False
    step_of: int | None = None


class QueuedJob(Struct, frozen=True, gc=False):
    """As much as the daemon holds in memory of a job that waits."""

    id: int
    kind: JobKind
    title: str
    user: str
    priority: int
    pool: str | None
    runtime: str | None
    retries_left: int
    surroundings: str | None = None
    step_of: int | None = None


def setting(connection: sqlite3.Connection, name: str) -> Any:
    return connection.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()[0]


def set_paused(connection: sqlite3.Connection, paused: bool | str) -> None:
    """Stores False, or who has paused the queue. Version 0.1.0 stored True."""
    connection.execute("UPDATE settings SET value = ? WHERE name = 'paused'", (paused,))


def add(
    connection: sqlite3.Connection, jobs: Sequence[NewJob], user: str, attached: bool
) -> list[QueuedJob | int]:
    """Stores the jobs, and gives each, or the id of the job that already has its key.

    Jobs that are `attached`, to a client or to another job's turn, don't outlive this daemon.
    """
    known = _ids_by_key(connection, user, [job.submission.key for job in jobs])
    last = connection.execute("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'").fetchone()
    ids = itertools.count(last[0] + 1 if last else 1)
    added, new = list[QueuedJob | int](), list[tuple[QueuedJob, NewJob]]()
    for job in jobs:
        if (key := job.submission.key) in known:
            added.append(known[key])
        else:
            added.append(queued := _as_queued(job, next(ids), user))
            new.append((queued, job))
            if key is not None:
                known[key] = queued.id
    _insert(connection, new, attached)
    return added


def count_known(connection: sqlite3.Connection, user: str, keys: Sequence[str | None]) -> int:
    return len(_ids_by_key(connection, user, keys))


def _ids_by_key(
    connection: sqlite3.Connection, user: str, keys: Sequence[str | None]
) -> dict[str | None, int]:
    query = f"SELECT key, id FROM jobs WHERE user = ? AND key IN ({', '.join('?' * len(keys))})"
    return dict(connection.execute(query, (user, *keys)))


def _as_queued(job: NewJob, job_id: int, user: str) -> QueuedJob:
    spec, priority = job.submission.spec, job.submission.priority
    pool, runtime, retries = (
        (spec.pool, spec.runtime, spec.retries) if isinstance(spec, TaskSpec) else (None, None, 0)
    )
    origin = job.surroundings, job.step_of
    return QueuedJob(job_id, job.kind, job.title, user, priority, pool, runtime, retries, *origin)


def _insert(
    connection: sqlite3.Connection, new: list[tuple[QueuedJob, NewJob]], attached: bool
) -> None:
    now, rows, specs = time.time(), [], []
    for queued, job in new:
        submission, spec = job.submission, job.submission.spec
        origin = submission.key, submission.label, submission.directory, now, attached
        profile_of = spec.profile_of if isinstance(spec, RunSpec) else None
        rows.append((*astuple(queued), *origin, job.total, job.until_sure, profile_of))
        specs.append((queued.id, _encode(spec)))
    connection.executemany(
        f"INSERT INTO jobs ({_QUEUED}, key, label, directory, submitted_at, attached, total, "
        f"until_sure, profile_of, state) VALUES ({'?, ' * 18}'queued')",
        rows,
    )
    connection.executemany("INSERT INTO specs (job, spec) VALUES (?, ?)", specs)


def start(connection: sqlite3.Connection, job: int) -> JobSpec:
    connection.execute(
        "UPDATE jobs SET state = 'running', started_at = coalesce(started_at, ?) WHERE id = ?",
        (time.time(), job),
    )
    return spec_of(connection, job)


def spec_of(connection: sqlite3.Connection, job: int) -> JobSpec:
    row = connection.execute("SELECT spec FROM specs WHERE job = ?", (job,)).fetchone()
    if row is None:
        raise no_such_job(job)
    spec: JobSpec = decode_spec(row[0])
    return spec


def put_back(
    connection: sqlite3.Connection, job: int, retries_left: int, kept: list[KeptOutput]
) -> None:
    connection.execute(
        "UPDATE jobs SET state = 'queued', retries_left = ? WHERE id = ?", (retries_left, job)
    )
    outputs.add(connection, job, kept)


def end(
    connection: sqlite3.Connection, job: int, ending: Ending, started_at: float | None = None
) -> None:
    """Ends a job. `started_at` is for one so quick that its start has not been written."""
    failure = ending.failure and _encode(ending.failure)
    raised = ending.raised and _encode(ending.raised)
    value = None if ending.value is None else _encode(ending.value)
    connection.execute(
        "UPDATE jobs SET state = ?, finished_at = ?, failure = ?, raised = ?, value = ?, "
        "exit_status = ?, resumes_at_start = ?, cut_offs = cut_offs + ?, is_dispatching = 0, "
        "started_at = coalesce(?, started_at) WHERE id = ?",
        (
            *(ending.state, time.time(), failure, raised, value, ending.exit_status),
            *(ending.resumes_at_start, ending.cut_off_a_batch, started_at, job),
        ),
    )
    outputs.add(connection, job, ending.outputs)


def requeue(
    connection: sqlite3.Connection, job: int, attached: bool, surroundings: str | None
) -> QueuedJob:
    connection.execute(
        "UPDATE jobs SET state = 'queued', finished_at = NULL, failure = NULL, attached = ?, "
        "surroundings = ?, resumes_at_start = 0, deaths_in_set_up = 0, "
        # Still set if the disk was too full to record the run's end.
        "cut_offs = cut_offs + is_dispatching, is_dispatching = 0 WHERE id = ?",
        (attached, surroundings, job),
    )
    return QueuedJob(*_row(connection, _QUEUED, job))


def set_priority(connection: sqlite3.Connection, job: int, priority: int) -> None:
    query = "UPDATE jobs SET priority = ? WHERE id = ? AND state = 'queued'"
    connection.execute(query, (priority, job))


def queued(connection: sqlite3.Connection) -> list[QueuedJob]:
    rows = connection.execute(f"SELECT {_QUEUED} FROM jobs WHERE state = 'queued' ORDER BY id")
    return [QueuedJob(*row) for row in rows]


def info(connection: sqlite3.Connection, job: int) -> JobInfo:
    return _info_of(_row(connection, _INFO, job))


def infos(connection: sqlite3.Connection, jobs: Sequence[int]) -> list[JobInfo]:
    return [info(connection, job) for job in jobs]


def results(connection: sqlite3.Connection, jobs: Sequence[int]) -> list[JobResult]:
    """Gives the results of the first jobs, as many as fit in a page."""
    query = (
        f"SELECT {_INFO}, raised, value FROM (SELECT value AS wanted FROM json_each(?)) "
        "LEFT JOIN jobs ON id = wanted"
    )
    rows = fill_page(connection.execute(query, (msgspec.json.encode(jobs).decode(),)))
    for job, row in zip(jobs, rows, strict=False):
        if row[0] != job:
            raise no_such_job(job)
    return [
        JobResult(
            info=_info_of(row),
            value=value and _decode_value(value),
            raised=raised and _decode_raised(raised),
        )
        for *row, raised, value in rows
    ]


def latest(
    connection: sqlite3.Connection, user: str, directory: str, kinds: Sequence[JobKind]
) -> JobInfo:
    newest = (
        "SELECT max(id) FROM jobs WHERE user = ? AND directory = ? AND kind = ? AND step_of IS NULL"
    )
    ids = [connection.execute(newest, (user, directory, kind)).fetchone()[0] for kind in set(kinds)]
    if not any(ids):
        what = "job" if "task" in kinds and len(kinds) > 1 else kinds[0]
        raise UsageError(
            f"You have submitted no {what} from {directory}. Name one: `metewand jobs` lists them."
        )
    return info(connection, max(filter(None, ids)))


def listing(
    connection: sqlite3.Connection,
    limit: int,
    states: Sequence[JobState],
    before: int | None,
    label: str | None = None,
    user: str | None = None,
    submitted_since: float = 0,
) -> list[JobInfo]:
    wanted = set(states)
    condition = f"AND state IN ({', '.join('?' * len(wanted))})" if wanted else ""
    rows = connection.execute(
        f"SELECT {_INFO} FROM jobs WHERE id < ? AND step_of IS NULL "
        "AND label IS coalesce(?, label) "
        f"AND user = coalesce(?, user) AND submitted_at >= ? {condition} ORDER BY id DESC LIMIT ?",
        (before or 2**63 - 1, label, user, submitted_since, *wanted, limit),
    ).fetchall()
    return [_info_of(row) for row in reversed(rows)]


def _row(connection: sqlite3.Connection, columns: str, job: int) -> Sequence[Any]:
    row: Sequence[Any] | None = connection.execute(
        f"SELECT {columns} FROM jobs WHERE id = ?", (job,)
    ).fetchone()
    if row is None:
        raise no_such_job(job)
    return row


def no_such_job(job: object) -> UsageError:
    return UsageError(f"There is no job {job}. `metewand jobs` lists them.")


def _info_of(row: Sequence[Any]) -> JobInfo:
    total, finished, failed, until_sure = row[14:18]
    progress = Progress(total=total, finished=finished, failed=failed, until_sure=bool(until_sure))
    return JobInfo(
        job=str(row[0]),
        kind=row[1],
        state=row[2],
        title=row[3],
        label=row[4],
        user=row[5],
        directory=row[6],
        priority=row[7],
        pool=row[8],
        submitted_at=row[9],
        started_at=row[10],
        finished_at=row[11],
        failure=row[12] and _decode_failure(row[12]),
        exit_status=row[13],
        progress=progress if total else None,
    )
