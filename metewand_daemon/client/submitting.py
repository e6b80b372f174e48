"""Queues any number of jobs with one request, so that the daemon takes all of them or none."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from metewand_daemon.client import transfer
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.surroundings import surroundings_for
from metewand_daemon.errors import DaemonUnavailable, StorageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import JobSpec, Parcel, Submission, TaskSpec

# Uploads what the jobs need to a session, and gives their specs.
SpecMaker = Callable[[Connection], Iterable[JobSpec]]

_JOBS_PER_GROUP = 1000


def submit(
    connect: Callable[[], Connection],
    make_specs: SpecMaker,
    priority: int,
    label: str | None,
    key: str | None,
    attached: bool,
    after: list[str],
    added: dict[str, str],
) -> tuple[Connection, list[str]]:
    """Returns the session that took the jobs, and their ids. A lost daemon gets a second try."""
    prefix, directory = os.urandom(12).hex(), os.getcwd()

    def send_to(connection: Connection) -> tuple[Connection, list[str]]:
        submissions = (
            Submission(
                spec=replace(spec, needs_variables=[*added]) if added else spec,
                key=key or f"{prefix}-{index}",
                priority=priority,
                label=label,
                directory=directory,
            )
            for index, spec in enumerate(make_specs(connection))
        )
        surroundings = surroundings_for(connection, added)
        request = requests.Submit(
            jobs=[], attached=attached, after=after, surroundings=surroundings
        )
        return connection, _send(connection, submissions, request)

    connection = connect()
    try:
        return send_to(connection)
    except (DaemonUnavailable, StorageError):
        connection.stored_runtimes.clear()  # whose sources may have been deleted
        return send_to(connect())  # the keys make it the same jobs if the first try got in


def _send(
    connection: Connection, submissions: Iterable[Submission], request: requests.Submit
) -> list[str]:
    """Sends the first group of jobs in the request, and the others ahead of it as parcels."""
    arguments: list[Parcel] = []
    more_jobs: list[Parcel] = []
    try:
        groups = _in_groups(submissions, arguments)
        first = next(groups, [])
        for group in groups:
            more_jobs.append(transfer.upload(connection, [connection.encode(group)]))
        return connection.ask(replace(request, jobs=first, more_jobs=more_jobs), list[str])
    except BaseException:
        with contextlib.suppress(DaemonUnavailable):  # a session's parcels end with it
            for parcel in arguments + more_jobs:
                connection.tell(requests.Discard(name=parcel.name))
        raise


def _in_groups(
    submissions: Iterable[Submission], parcels: list[Parcel]
) -> Iterator[list[Submission]]:
    """Yields groups that fit a message, and notes the tasks' uploaded arguments in `parcels`."""
    group: list[Submission] = []
    size = 0
    for submission in submissions:
        group.append(submission)
        match submission.spec:
            case TaskSpec(arguments=bytes(arguments)):
                size += len(arguments)
            case TaskSpec(arguments=Parcel() as parcel):
                parcels.append(parcel)
        if len(group) == _JOBS_PER_GROUP or size > requests.CHUNK_BYTES // 2:
            yield group
            group, size = [], 0
    if group:
        yield group
