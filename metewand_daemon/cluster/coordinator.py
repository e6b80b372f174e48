"""Keeps one unit under way for each machine, until every block of the run is in the store.

Dask decides where a unit runs, and runs it again if its worker is lost. What Dask can't know is
that a worker's daemon is down, is busy or lacks a package. Such a machine is left out for a
while, since it would otherwise fail unit after unit faster than the others can take them.
"""

import asyncio
import os
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import distributed

from metewand_daemon.client import Client, Job
from metewand_daemon.cluster import placement
from metewand_daemon.cluster.messages import Declined
from metewand_daemon.cluster.unit_runner import UnitResult, UnitRunner
from metewand_daemon.cluster.units import Backlog, blocks_of
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.planning.parts import instances_of
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.planning.schedule import schedule
from metewand_daemon.protocol import requests

POLL_SECONDS = 1.0
LONGEST_BACKOFF_SECONDS = 300.0
MAX_CUT_OFFS = 3
_MAX_MACHINES = 1024


def coordinate(daemon: Client, job_id: str) -> None:
    """Measures on the cluster the blocks that the submitting `daemon` still lacks of the job."""
    connection, job = daemon.connect(), daemon.job(job_id)
    details = job.details()
    spec, setup = details.spec, details.setup
    assert spec.cluster and setup
    plan = make_plan(decode_manifest(spec.manifest), spec.experiments)
    # This machine may be one of those that measure.
    cpus = placement.spare_cpus(connection.welcome.cpus, [it.policy for it in plan.experiments])
    with placement.confined([os.getpid()], cpus):
        instances = instances_of(setup)
        schedules = ((each.name, schedule(each, instances)) for each in plan.experiments)
        backlog = Backlog(blocks_of(schedules, _delivered(daemon, job)))
        try:
            dask = distributed.Client(spec.cluster.address)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise SetupError(
                f"Can't reach a Dask scheduler at {spec.cluster.address}: {error}"
            ) from None
        try:
            _keep_busy(dask, UnitRunner(connection, dask, job_id, spec, setup, plan), backlog)
        except (Exception, asyncio.CancelledError) as error:  # Dask has many ways of saying so
            if dask.status == "running" and not isinstance(error, OSError):
                raise
            raise SetupError(
                f"The Dask scheduler at {spec.cluster.address} went away. Once it is back, "
                f"`metewand resume {job_id}` continues the run."
            ) from None


def _delivered(daemon: Client, job: Job) -> set[int]:
    progress, cursor = job.info().progress, 0
    positions: set[int] = set()
    while progress and len(positions) < progress.finished:
        page = daemon.connect().ask(
            requests.ReadEvents(job=job.id, cursor=cursor), requests.EventPage
        )
        positions.update(it.position for it in page.events if it.position is not None)
        cursor = page.cursor
    return positions


class MachineHealth:
    """Tracks which of the scheduler's workers declined a unit, and when to try each again."""

    def __init__(self) -> None:
        # For each worker: until when it is left out, for how long, and why.
        self._backoffs: dict[str, tuple[float, float, Declined]] = {}

    def available(self, present: list[str], now: float) -> list[str]:
        return [it for it in present if it not in self._backoffs or self._backoffs[it][0] <= now]

    def back_off(self, declined: Declined, now: float) -> None:
        before = self._backoffs.get(declined.worker)
        seconds = min(2 * before[1], LONGEST_BACKOFF_SECONDS) if before else 2.0
        self._backoffs[declined.worker] = now + seconds, seconds, declined

    def clear(self, worker: str) -> None:
        self._backoffs.pop(worker, None)

    def set_up_failure(self, present: list[str]) -> str | None:
        """Says why no machine can set the run up, if none can."""
        reasons = [self._backoffs[it][2] for it in present if it in self._backoffs]
        if present and len(reasons) == len(present) and all(it.cause == "set_up" for it in reasons):
            return reasons[0].reason
        return None


def _keep_busy(dask: Any, runner: UnitRunner, backlog: Backlog) -> None:
    machines, threads = MachineHealth(), ThreadPoolExecutor(_MAX_MACHINES)
    running: set[Future[UnitResult]] = set()
    while backlog or running:
        present = _workers_of(dask)
        runner.present = set(present)
        if (reason := machines.set_up_failure(present)) and not running:
            raise SetupError(f"No machine can set the run up. {reason}")
        ready = [] if reason else machines.available(present, time.monotonic())
        while backlog and len(running) < len(ready):
            running.add(threads.submit(runner.run, backlog.take(len(ready)), ready))
        if not running:
            time.sleep(POLL_SECONDS)
        ended, running = wait(running, POLL_SECONDS, FIRST_COMPLETED)
        for future in ended:
            _apply_result(future.result(), backlog, machines)


def _workers_of(dask: Any) -> list[str]:
    if dask.status != "running":
        raise ConnectionError
    return list(dask.nthreads())


def _apply_result(result: UnitResult, backlog: Backlog, machines: MachineHealth) -> None:
    if result.seconds is not None:
        backlog.learn(result.unit, result.seconds)
        machines.clear(result.worker)
        return
    if result.declined:
        machines.back_off(result.declined, time.monotonic())
    if result.cut_offs >= MAX_CUT_OFFS:
        why = result.declined.reason if result.declined else "The code may be taking machines down."
        raise SetupError(
            f"The blocks from position {result.unit[0].position} on were cut off {result.cut_offs} "
            f"times. {why}"
        )
    backlog.put_back(result.unit, result.cut_offs)
