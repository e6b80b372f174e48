"""Keeps one unit under way for each machine, until the whole run is in the store.

Dask decides where a unit runs, and runs it again if its worker is lost. What Dask can't know is
that a worker's daemon is down, is busy or lacks a package. Such a machine is left out for a
while, since it would otherwise fail unit after unit faster than the others can take them.
"""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import distributed
import msgspec

from metewand_daemon.analysis.stopping import Stopping
from metewand_daemon.client import Client, Job, transfer
from metewand_daemon.cluster import placement
from metewand_daemon.cluster.messages import Declined
from metewand_daemon.cluster.rounds import AutoBacklog, RoundPlanner, fixed_backlog
from metewand_daemon.cluster.unit_runner import UnitResult, UnitRunner
from metewand_daemon.cluster.units import Backlog, blocks_of
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.planning.lineups import lineups_of
from metewand_daemon.planning.parts import instances_of
from metewand_daemon.planning.plan import Plan, make_plan
from metewand_daemon.planning.schedule import schedule
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import Delivery, Output, RunSetup, RunSpec
from metewand_daemon.protocol.records import Attempt

POLL_SECONDS = 1.0
LONGEST_BACKOFF_SECONDS = 300.0
MAX_CUT_OFFS = 3
_MAX_MACHINES = 1024


def coordinate(daemon: Client, job_id: str) -> None:
    """Measures on the cluster what the submitting `daemon` still lacks of the job."""
    connection, job = daemon.connect(), daemon.job(job_id)
    details = job.details()
    spec, setup = details.spec, details.setup
    assert spec.cluster and setup
    plan = make_plan(decode_manifest(spec.manifest), spec.experiments)

    def store(delivery: Delivery) -> None:
        encoded = transfer.send_value(connection, [msgspec.msgpack.encode(delivery)])
        connection.tell(requests.Deliver(job=job_id, delivery=encoded))

    # This machine may be one of those that measure.
    cpus = placement.spare_cpus(connection.welcome.cpus, [it.policy for it in plan.experiments])
    with placement.confined([os.getpid()], cpus):
        try:
            dask = distributed.Client(spec.cluster.address)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise SetupError(
                f"Can't reach a Dask scheduler at {spec.cluster.address}: {error}"
            ) from None
        try:
            runner = UnitRunner(connection, dask, job_id, spec, setup, plan)
            for backlog in _backlogs(job, spec, setup, plan, _delivered(daemon, job)):
                _keep_busy(dask, runner, backlog, store)
        except (Exception, asyncio.CancelledError) as error:  # Dask has many ways of saying so
            if dask.status == "running" and not isinstance(error, OSError):
                raise
            raise SetupError(
                f"The Dask scheduler at {spec.cluster.address} went away. Once it is back, "
                f"`metewand resume {job_id}` continues the run."
            ) from None


def _backlogs(
    job: Job, spec: RunSpec, setup: RunSetup, plan: Plan, delivered: set[int]
) -> Iterator[Backlog]:
    """Yields the blocks that are missing, and then the rounds, which follow as in a local run."""
    instances = instances_of(setup)
    in_blocks = [each for each in plan.experiments if each.policy.run_order != "paired"]
    yield Backlog(blocks_of(((it.name, schedule(it, instances)) for it in in_blocks), delivered))
    first = sum(each.measured_slots for each in in_blocks)
    planner = RoundPlanner(lineups_of(plan, spec.gate.revision if spec.gate else None), instances)
    if any(each.measurement_repetitions == "auto" for each in plan.experiments):
        stored = map(msgspec.json.Decoder(Attempt).decode, job.records(position=first))
        yield AutoBacklog(planner, Stopping(spec, plan), first, stored)
    else:
        yield fixed_backlog(planner, first, delivered)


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


def _keep_busy(
    dask: Any, runner: UnitRunner, backlog: Backlog, store: Callable[[Delivery], None]
) -> None:
    machines, threads = MachineHealth(), ThreadPoolExecutor(_MAX_MACHINES)
    running: set[Future[UnitResult]] = set()
    while not backlog.is_done:
        present = _workers_of(dask)
        runner.present = set(present)
        if (reason := machines.set_up_failure(present)) and not running:
            raise SetupError(f"No machine can set the run up. {reason}")
        ready = [] if reason else machines.available(present, time.monotonic())
        while len(running) < len(ready) and (unit := backlog.take(len(ready))):
            running.add(threads.submit(runner.run, unit, ready))
        if not running:
            time.sleep(POLL_SECONDS)
        ended, running = wait(running, POLL_SECONDS, FIRST_COMPLETED)
        for future in ended:
            if not backlog.is_done:  # or else it was one of the rounds ahead
                _apply_result(future.result(), backlog, machines, store)


def _workers_of(dask: Any) -> list[str]:
    if dask.status != "running":
        raise ConnectionError
    return list(dask.nthreads())


def _apply_result(
    result: UnitResult, backlog: Backlog, machines: MachineHealth, store: Callable[[Delivery], None]
) -> None:
    if result.measured:
        store(backlog.accept(result.unit, result.measured))
        machines.clear(result.worker)
        return
    if result.declined:
        note = Output(source="the cluster", slot=None, data=f"{result.declined.reason}\n".encode())
        store(Delivery(positions=[], records=[], outputs=[note]))
        machines.back_off(result.declined, time.monotonic())
    if result.cut_offs >= MAX_CUT_OFFS:
        why = result.declined.reason if result.declined else "The code may be taking machines down."
        raise SetupError(
            f"The attempts from position {result.unit[0].position} on were cut off "
            f"{result.cut_offs} times. {why}"
        )
    backlog.put_back(result.unit, result.cut_offs)
