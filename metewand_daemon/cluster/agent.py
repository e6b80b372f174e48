"""What runs in a bench machine's Dask worker. It only hands work to that machine's daemon."""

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
    AnyAnswer,
    Assignment,
    Cause,
    Lacking,
    Measured,
    Piece,
    Unfit,
)
from metewand_daemon.errors import DaemonUnavailable, MetewandError, SetupError
from metewand_daemon.planning.manifest import decode_manifest
from metewand_daemon.planning.plan import select_experiments
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import JobInfo, Submission, blobs_of
from metewand_worker.version import VERSION

_CANCELLATION_CHECK_SECONDS = 1.0


def measure(message: bytes) -> bytes:
    """The Dask task."""
    worker = get_worker()
    try:
        with Client() as daemon:
            answer = _measure(msgspec.msgpack.decode(message, type=Assignment), daemon, worker)
    except (MetewandError, msgspec.DecodeError) as error:
        answer = _unfit(worker, error, "lost" if isinstance(error, DaemonUnavailable) else "set_up")
    return msgspec.msgpack.encode(answer)


def _unfit(worker: Any, why: object, cause: Cause) -> Unfit:
    return Unfit(worker.address, f"On {platform.node()} ({worker.address}): {why}", cause)


def _measure(assignment: Assignment, daemon: Client, worker: Any) -> AnyAnswer:
    if assignment.version != VERSION:
        raise SetupError(f"It has metewand {VERSION}, and the run needs {assignment.version}.")
    spec = assignment.spec
    spec = replace(spec, variables=allowed_variables(is_remote=False) | spec.variables)
    ours = _own_processes(worker)
    connection = daemon.connect()
    if lacking := list(transfer.missing(connection, sorted(set(blobs_of(spec))))):
        return Lacking(worker.address, lacking)

    # Dask runs a lost worker's task again by itself, so the count has to be kept outside both.
    scheduler = get_client()
    scheduler.set_metadata([assignment.name], scheduler.get_metadata([assignment.name], 0) + 1)
    manifest = decode_manifest(spec.manifest)
    chosen = select_experiments(manifest, spec.experiments)
    policies = [manifest.execution_policies[each.execution_policy] for each in chosen]
    with placement.confined(ours, placement.spare_cpus(connection.welcome.cpus, policies)):
        # Attached, so that it stops with this process; its attempts are read only at its end.
        submission = Submission(spec=spec, label=assignment.label)
        (job_id,) = connection.ask(requests.Submit(jobs=[submission], attached=True), list[str])
        job = Job(job_id, lambda: connection)
        info = _follow(job, connection, worker, assignment.patience)
    if info.state == "queued":
        return _unfit(worker, f"It gave a unit back that waited for {info.waiting_for}.", "busy")
    if info.failure and info.failure.code == "setup_failure":
        raise SetupError(info.failure.message)
    if info.failure and info.failure.code != "attempts_failed":
        raise DaemonUnavailable(info.failure.message)
    return Measured(worker.address, list(job.records()), list(job.output()))


def _own_processes(worker: Any) -> list[int]:
    """The worker and its nanny, with the CPUs that they had before any unit confined them.

    A worker that is killed leaves its nanny confined. The next would inherit that, and pass it on
    to a daemon that it starts.
    """
    if not worker.nanny:
        return [os.getpid()]
    pids, scheduler = [os.getpid(), os.getppid()], get_client()
    key = [f"metewand-cpus-{worker.nanny}-{os.getppid()}"]
    if cpus := scheduler.get_metadata(key, None):
        for pid in pids:
            placement.pin(pid, cpus)
    else:
        scheduler.set_metadata(key, sorted(os.sched_getaffinity(os.getpid())))
    return pids


def _follow(job: Job, connection: Connection, worker: Any, patience: float) -> JobInfo:
    """How the job ended, or how it stood in the queue if it was withdrawn from there."""
    task = worker.state.tasks[worker.get_current_task()]
    cursor, deadline = 0, time.monotonic() + patience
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


async def receive(pieces: list[Piece], shipment: str, dask_worker: Any) -> None:
    """Stores blobs. Unfinished ones wait in the worker's directory, which Dask clears after it.

    `Client.run` calls this on the worker's own loop, which must go on sending heartbeats.
    """
    await asyncio.to_thread(_receive, pieces, shipment, dask_worker.local_directory)


def _receive(pieces: list[Piece], shipment: str, directory: str) -> None:
    whole: dict[str, bytes | Path] = {}
    for digest, offset, data, is_last in pieces:
        if offset == 0 and is_last:
            whole[digest] = data
            continue
        path = Path(directory, f"metewand-{shipment}-{digest}")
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
