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
_COPYING_BUDGET_NS = 200_000_000  # where each call needs fresh data, which is made off the clock
_MAX_GROWTH = 100


def works_to_calibrate(run: PreparedRun) -> dict[str, Work]:
    """Gives one work of each candidate that needs a count. Paired order chooses its own."""
    entries, instances = run.manifest.implementations, instances_of(run.setup)
    works: dict[str, Work] = {}
    for experiment in run.plan.experiments:
        if (
            experiment.policy.timing_scope == "cold_end_to_end"
            or experiment.policy.run_order == "paired"
        ):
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
            if candidate not in works:
                works[candidate] = run.describe(experiment, slot)
    return works


async def calibrate(run: PreparedRun, workers: WorkerGroup, work: Work) -> int:
    """Gives a work's count. One that fails gets 1, and its attempts will show why."""
    lane = LaneProcesses(0, run, workers, lambda _: 0)
    loops = 2  # even for a slow function, so that its first call is kept apart as its rivals' are
    try:
        if (await lane.perform(Step(0, "start", work))).failure:
            return 1
        while True:
            share = await _share_of_target(lane, work, loops)
            if 1 <= share < _MAX_GROWTH:  # a stall of the machine can make too few seem enough
                share = await _share_of_target(lane, work, loops)
            if share >= 1:
                break
            loops = 1 + math.ceil((loops - 1) * min(1.2 / share, _MAX_GROWTH))
    except StepFailed:
        loops = 1
    await lane.perform(Step(0, "drop"))
    return loops


async def _share_of_target(lane: LaneProcesses, work: Work, loops: int) -> float:
    """Tries a count, and says how near the calls after the first came to either bound."""
    measured = await lane.measure(work, loops)
    if failure := measured.failure or (await lane.perform(Step(0, "reset", work))).failure:
        raise StepFailed(failure)
    call, copying = measured.timing.implementation_time_ns or 1, measured.timing.copying_ns or 0
    return (loops - 1) * max(call / TARGET_NS, copying / _COPYING_BUDGET_NS)
