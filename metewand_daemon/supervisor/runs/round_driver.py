"""Carries out the `Rounds` machine's instructions, on the lanes that batches use too."""

import asyncio
import os
import time
from typing import Any

import msgspec

from metewand_daemon.analysis.stopping import Stopping
from metewand_daemon.dispatch import batches, rounds
from metewand_daemon.dispatch.batches import Bookmark, Stage
from metewand_daemon.dispatch.command_rounds import CommandRounds
from metewand_daemon.planning.lineups import lineups_of
from metewand_daemon.planning.parts import instances_of
from metewand_daemon.protocol.records import Attempt
from metewand_daemon.store import runs
from metewand_daemon.supervisor.runs.batch_driver import BatchDriver
from metewand_daemon.supervisor.runs.prepared_run import PreparedRun
from metewand_worker.values import spill

MOST_ALIVE = 8
_PROCESS_BYTES = 256 << 20  # a guess at an interpreter with large libraries
_DATA_COPIES = 4  # decoded data is larger than encoded, and the work needs room too

_decode = msgspec.json.Decoder(Attempt).decode


class RoundDriver(BatchDriver):
    """Measures a run that has paired experiments. They follow its other experiments."""

    async def measure(self, stages: list[Stage], bookmark: Bookmark) -> bool:
        if not await super().measure(stages, bookmark):
            return False
        run, first = self._run, sum(len(stage.slots) for stage in stages)
        bookmark = bookmark if bookmark.position >= first else Bookmark(first)
        self._stopping = await asyncio.to_thread(Stopping, run.spec, run.plan)
        last_round, measured = await self._read_stored(first)
        lineups = await asyncio.to_thread(
            lineups_of, run.plan, run.spec.gate.revision if run.spec.gate else None
        )
        machine = await asyncio.to_thread(
            CommandRounds if run.spec.command_lines and len(lineups) == 1 else rounds.Rounds,
            lineups,
            instances_of(run.setup),
            run.describe,
            bookmark,
            _most_alive(run),
            run.spec.part.rounds if run.spec.part else None,
        )
        rules, answer = machine.run(last_round, measured), None
        try:
            while True:
                answer = await self._carry_out(rules.send(answer))
        except StopIteration as end:
            is_complete: bool = end.value
        if is_complete:
            await self._database.write(runs.expect_more, self._job, 0)
        return is_complete

    async def _read_stored(self, position: int) -> tuple[int, set[str]]:
        """Tells the stopping rule what was measured before, and gives the last round's slots."""
        last_round, measured = 0, set[str]()
        while (
            page := await self._database.read(runs.attempts, self._job, position, False)
        ).records:
            for attempt in map(_decode, page.records):
                self._stopping.add(attempt)
                if attempt.measurement_index > last_round:
                    last_round, measured = attempt.measurement_index, set()
                measured.add(attempt.slot)
            position = page.position
        return last_round, measured

    async def _carry_out(self, instruction: rounds.Instruction) -> Any:
        match instruction:
            case [step]:
                return [await self._perform(step)]
            case [*steps]:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(self._perform(step)) for step in steps]
                return [task.result() for task in tasks]
            case rounds.Choose(lineup, round_index):
                return await asyncio.to_thread(self._stopping.wanted, lineup, round_index)
            case batches.Announce(batch):
                return await self._announce(batch)
            case batches.Commit(batch) as commit:
                is_auto = batch.works[0].experiment.measurement_repetitions == "auto"
                more = len(batch.works) if is_auto and not self._run.spec.part else None
                for attempt in await self._commit(commit, more):
                    self._stopping.add(attempt)
                return self._has_client()
            case batches.Publish():
                self._events.add_finished(self._rows)
                return time.time() - self._dispatched_at
        return None


def _most_alive(run: PreparedRun) -> int:
    """Gives how many processes may be alive at once, so that they fit in half of the memory."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    candidates = (it for each in run.plan.experiments for it in each.candidates)
    data = [*run.data.values(), *filter(None, map(run.arguments_of, candidates))]
    guess = _PROCESS_BYTES + _DATA_COPIES * max(map(spill.size_of, data))
    each = max(limits.memory or guess for limits in run.limits.values())
    return max(2, min(MOST_ALIVE, memory // 2 // each))
