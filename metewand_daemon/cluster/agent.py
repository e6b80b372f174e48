"""Hands units to a bench machine's daemon, from inside that machine's Dask worker."""

import asyncio
import os
import platform
import time
from pathlib import Path
from typing import Any

import msgspec
from distributed import Status, get_client, get_worker
from msgspec.structs import replace

from metewand_daemon.client import Client, Job, transfer
from metewand_daemon.client.connection import Connection
from metewand_daemon.cluster import placement
from metewand_daemon.cluster.messages import (
    AnyReply,
    Assignment,
    Cause,
    Chunk,
    Declined,
    MeasuredUnit,
    MissingBlobs,
)
from metewand_daemon.errors import DaemonUnavailable, MetewandError, SetupError
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.planning.plan import select_experiments
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import JobInfo, Submission, blobs_of
from metewand_worker.surroundings import Surroundings
from metewand_worker.version import VERSION

_CANCELLATION_CHECK_SECONDS = 1.0


def measure(message: bytes) -> bytes:
    """Has this machine's daemon measure one `Assignment`. Dask runs this as a task."""
    worker = get_worker()
    try:
        with Client() as daemon:
            reply = _measure(msgspec.msgpack.decode(message, type=Assignment), daemon, worker)
    except (MetewandError, msgspec.DecodeError) as error:
        is_lost = isinstance(error, DaemonUnavailable)
        reply = _decline(worker, error, "lost" if is_lost else "set_up")
    return msgspec.msgpack.encode(reply)


def _decline(worker: Any, why: object, cause: Cause) -> Declined:
    return Declined(worker.address, f"On {platform.node()} ({worker.address}): {why}", cause)


def _measure(assignment: Assignment, daemon: Client, worker: Any) -> AnyReply:
    if assignment.version != VERSION:
        raise SetupError(f"It has metewand {VERSION}, and the run needs {assignment.version}.")
    spec = assignment.spec
    spec = replace(spec, variables=allowed_variables(is_remote=False) | spec.variables)
    connection = daemon.connect()
    if missing := list(transfer.missing(connection, sorted(set(blobs_of(spec))))):
        return MissingBlobs(worker.address, missing)

    # Dask runs a lost worker's task again by itself, so the count has to be kept outside both.
    scheduler = get_client()
    scheduler.set_metadata([assignment.name], scheduler.get_metadata([assignment.name], 0) + 1)
    manifest = decode_manifest(spec.manifest)
    chosen = select_experiments(manifest, spec.experiments)
    policies = [manifest.execution_policies[each.execution_policy] for each in chosen]
    ours = [os.getpid(), os.getppid()] if worker.nanny else [os.getpid()]
    with placement.confined(ours, placement.spare_cpus(connection.welcome.cpus, policies)):
        # Attached, so that it stops with this process; its attempts are read only at its end.
        submission = Submission(spec=spec, label=assignment.label)
        given = Surroundings(added=assignment.added)
        request = requests.Submit(jobs=[submission], attached=True, surroundings=given)
        (job_id,) = connection.ask(request, list[str])
        job = Job(job_id, lambda: connection)
        info = _follow(job, connection, worker, assignment.queue_timeout)
    if info.state == "queued":
        return _decline(worker, f"It gave a unit back that waited for {info.waiting_for}.", "busy")
    if info.failure and info.failure.code == "setup_failure":
        raise SetupError(info.failure.message)
    if info.failure and info.failure.code != "attempts_failed":
        raise DaemonUnavailable(info.failure.message)
    return MeasuredUnit(worker.address, list(job.records()), list(job.output()))


def _follow(job: Job, connection: Connection, worker: Any, queue_timeout: float) -> JobInfo:
    """Waits for the job and gives its last info, which is `queued` if it was withdrawn."""
    task = worker.state.tasks[worker.get_current_task()]
    cursor, deadline = 0, time.monotonic() + queue_timeout
    while True:
        request = requests.ReadEvents(job=job.id, cursor=cursor)
        pending, page = connection.send(request, requests.EventPage), None
        while page is None:
            # Dask can't stop a running task. It only marks it, so we look for the mark.
            if task.state == "cancelled" or worker.status in (Status.closing, Status.closed):
                return job.cancel()
            try:
                page = pending.result(_CANCELLATION_CHECK_SECONDS)
            except TimeoutError:
                is_overdue = cursor == 0 and time.monotonic() > deadline
                if is_overdue and (info := job.info()).state == "queued" and _is_a_machine_idle():
                    job.cancel()
                    return info
        if page.events[-1].event == "job_finished":
            return job.info()
        cursor = page.cursor


def _is_a_machine_idle() -> bool:
    return not all(get_client().processing().values())


async def receive(chunks: list[Chunk], transfer_id: str, dask_worker: Any) -> None:
    """Stores blobs. Unfinished ones wait in the worker's directory, which Dask clears after it.

    `Client.run` calls this on the worker's own loop, which must go on sending heartbeats.
    """
    await asyncio.to_thread(_receive, chunks, transfer_id, dask_worker.local_directory)


def _receive(chunks: list[Chunk], transfer_id: str, directory: str) -> None:
    whole: dict[str, bytes | Path] = {}
    for digest, offset, data, is_last in chunks:
        if offset == 0 and is_last:
            whole[digest] = data
            continue
        path = Path(directory, f"metewand-{transfer_id}-{digest}")
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
            file.write(data)
        if is_last:
            whole[digest] = path
    try:
        with Client() as daemon:
            transfer.store_blobs(daemon.connect(), whole)
    finally:
        for content in whole.values():
            if isinstance(content, Path):
                content.unlink()
