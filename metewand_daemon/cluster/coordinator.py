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
from metewand_daemon.cluster.courier import Courier, Trip
from metewand_daemon.cluster.messages import Unfit
from metewand_daemon.cluster.units import Backlog, blocks_of
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.manifest import decode_manifest
from metewand_daemon.planning.parts import instances_of
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.planning.schedule import schedule
from metewand_daemon.protocol import requests

ROLL_CALL_SECONDS = 1.0
LONGEST_REST_SECONDS = 300.0
MAX_CUT_OFFS = 3
_MAX_MACHINES = 1024


def coordinate(home: Client, job_id: str) -> None:
    connection, job = home.connect(), home.job(job_id)
    details = job.details()
    spec, setup = details.spec, details.setup
    assert spec.cluster and setup
    plan = make_plan(decode_manifest(spec.manifest), spec.experiments)
    # This machine may be one of those that measure.
    cpus = placement.spare_cpus(connection.welcome.cpus, [it.policy for it in plan.experiments])
    with placement.confined([os.getpid()], cpus):
        instances = instances_of(setup)
        schedules = ((each.name, schedule(each, instances)) for each in plan.experiments)
        backlog = Backlog(blocks_of(schedules, _delivered(home, job)))
        try:
            dask = distributed.Client(spec.cluster.address)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise SetupError(
                f"Can't reach a Dask scheduler at {spec.cluster.address}: {error}"
            ) from None
        try:
            _keep_busy(dask, Courier(connection, dask, job_id, spec, setup, plan), backlog)
        except (Exception, asyncio.CancelledError) as error:  # Dask has many ways of saying so
            if dask.status == "running" and not isinstance(error, OSError):
                raise
            raise SetupError(
                f"The Dask scheduler at {spec.cluster.address} went away. Once it is back, "
                f"`metewand resume {job_id}` continues the run."
            ) from None


def _delivered(home: Client, job: Job) -> set[int]:
    progress, cursor = job.info().progress, 0
    positions: set[int] = set()
    while progress and cursor < 2 * progress.finished:
        page = home.connect().ask(
            requests.ReadEvents(job=job.id, cursor=cursor), requests.EventPage
        )
        positions.update(it.position for it in page.events if it.position is not None)
        cursor = page.cursor
    return positions


class Machines:
    """Which of the scheduler's workers are worth a unit now."""

    def __init__(self) -> None:
        self._resting: dict[str, tuple[float, float, Unfit]] = {}  # until when, for how long, why

    def fit(self, present: list[str], now: float) -> list[str]:
        return [it for it in present if it not in self._resting or self._resting[it][0] <= now]

    def rest(self, unfit: Unfit, now: float) -> None:
        before = self._resting.get(unfit.worker)
        seconds = min(2 * before[1], LONGEST_REST_SECONDS) if before else 2.0
        self._resting[unfit.worker] = now + seconds, seconds, unfit

    def clear(self, worker: str) -> None:
        self._resting.pop(worker, None)

    def hopeless(self, present: list[str]) -> str | None:
        """Why no machine can set the run up, if none can."""
        reasons = [self._resting[it][2] for it in present if it in self._resting]
        if present and len(reasons) == len(present) and all(it.cause == "set_up" for it in reasons):
            return reasons[0].reason
        return None


def _keep_busy(dask: Any, courier: Courier, backlog: Backlog) -> None:
    machines, threads = Machines(), ThreadPoolExecutor(_MAX_MACHINES)
    trips: set[Future[Trip]] = set()
    while backlog or trips:
        present = _workers_of(dask)
        courier.present = set(present)
        if not trips and (reason := machines.hopeless(present)):
            raise SetupError(f"No machine can set the run up. {reason}")
        fit = [] if machines.hopeless(present) else machines.fit(present, time.monotonic())
        while backlog and len(trips) < len(fit):
            trips.add(threads.submit(courier.carry, backlog.take(len(fit)), fit))
        if not trips:
            time.sleep(ROLL_CALL_SECONDS)
        ended, trips = wait(trips, ROLL_CALL_SECONDS, FIRST_COMPLETED)
        for trip in ended:
            _take_note(trip.result(), backlog, machines)


def _workers_of(dask: Any) -> list[str]:
    if dask.status != "running":
        raise ConnectionError
    return list(dask.nthreads())


def _take_note(trip: Trip, backlog: Backlog, machines: Machines) -> None:
    if trip.seconds is not None:
        backlog.learn(trip.unit, trip.seconds)
        machines.clear(trip.worker)
        return
    if trip.unfit:
        machines.rest(trip.unfit, time.monotonic())
    if trip.cut_offs >= MAX_CUT_OFFS:
        raise SetupError(
            f"The blocks from position {trip.unit[0].position} on were cut off {trip.cut_offs} "
            f"times. {trip.unfit.reason if trip.unfit else 'The code may be taking machines down.'}"
        )
    backlog.put_back(trip.unit, trip.cut_offs)
