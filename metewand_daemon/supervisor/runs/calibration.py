"""Choosing the count for `loops: auto`, once, before anything is measured."""

import math

import msgspec

from metewand_daemon.dispatch.lanes import Step, Work
from metewand_daemon.planning.parts import instances_of
from metewand_daemon.planning.schedule import schedule
from metewand_daemon.supervisor.runs.lane import LaneProcesses
from metewand_daemon.supervisor.runs.prepared_run import PreparedRun
from metewand_daemon.supervisor.runs.worker_group import StepFailed, WorkerGroup

TARGET_NS = 10_000_000
_MAX_GROWTH = 100
_TRIES = 2  # the first call of a process is often much the slowest


async def calibrate(run: PreparedRun, workers: WorkerGroup) -> dict[str, int]:
    """Gives the counts by candidate. One that fails gets 1, and its attempts will show why."""
    entries, instances = run.manifest.implementations, instances_of(run.setup)
    loops: dict[str, int] = {}
    for experiment in run.plan.experiments:
        if experiment.policy.timing_scope == "cold_end_to_end":
            continue
        automatic = [
            it for it in experiment.candidates if entries[it.implementation].loops == "auto"
        ]
        once = msgspec.structs.replace(
            experiment,
            candidates=automatic,
            implementation_repetitions=1,
            measurement_repetitions=1,
        )
        for slot in schedule(once, instances):
            candidate = slot.specification.candidate.id
            if candidate not in loops:
                loops[candidate] = await _calibrate(run, workers, run.describe(experiment, slot))
    return loops


async def _calibrate(run: PreparedRun, workers: WorkerGroup, work: Work) -> int:
    lane = LaneProcesses(0, run, workers, lambda _: 0)
    loops = 1
    try:
        if (await lane.perform(Step(0, "start", work))).failure:
            return 1
        while (span := await _shortest_span(lane, work, loops)) < TARGET_NS:
            loops = math.ceil(loops * min(1.2 * TARGET_NS / span, _MAX_GROWTH))
    except StepFailed:
        loops = 1
    await lane.perform(Step(0, "drop"))
    return loops


async def _shortest_span(lane: LaneProcesses, work: Work, loops: int) -> float:
    spans = []
    for _ in range(_TRIES):
        measured = await lane.measure(work, loops)
        if failure := measured.failure or (await lane.perform(Step(0, "reset", work))).failure:
            raise StepFailed(failure)
        spans.append((measured.timing.implementation_time_ns or 1) * loops)
    return min(spans)
