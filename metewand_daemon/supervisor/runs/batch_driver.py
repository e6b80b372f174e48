"""Carries out the `Batches` machine's instructions: lanes' steps, commits and events."""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator

import msgspec

from metewand_daemon.dispatch import batches
from metewand_daemon.dispatch.batches import Batch, Batches, Bookmark, Stage
from metewand_daemon.dispatch.lanes import Step, Work
from metewand_daemon.protocol.jobs import Event
from metewand_daemon.store import runs
from metewand_daemon.store.outputs import KeptOutput
from metewand_daemon.store.runs import AttemptRow
from metewand_daemon.supervisor.runs.attempt_records import Recorder
from metewand_daemon.supervisor.runs.lane import LaneProcesses
from metewand_daemon.supervisor.runs.prepared_run import Materials

_LOOKAHEAD = 64
_MAX_SPARES = 15
_encode = msgspec.json.Encoder().encode


class Dispatcher:
    def __init__(
        self,
        job: int,
        materials: Materials,
        stages: list[Stage],
        bookmark: Bookmark,
        emit: Callable[[list[Event], bool], None],
    ) -> None:
        """`emit` is given events, and whether they are start events, which need `acknowledged`."""
        self.lanes: dict[int, LaneProcesses] = {}
        self._job = job
        self._materials = materials
        self._site = materials.site
        self._stages = stages
        self._emit = emit
        self._recorder = Recorder(materials)
        self._machine = Batches(batches.batches_of(stages, materials.describe, bookmark), bookmark)
        self._batch: Batch | None = None
        self._rows: list[AttemptRow] = []
        self._dispatched_at = 0.0
        self._tasks: set[asyncio.Task[None]] = set()
        self._end: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    @property
    def is_in_a_batch(self) -> bool:
        return self._machine.phase == "running"

    async def run(self) -> bool:
        """Whether the schedule was completed."""
        self._carry_out(self._machine.start())
        try:
            return await self._end
        finally:
            for task in self._tasks:
                task.cancel()

    def acknowledged(self) -> None:
        if self._end.done() or self._machine.phase != "announcing":
            return
        assert self._batch
        self._dispatched_at = time.time()
        for index in range(len(self._batch.works)):
            if index not in self.lanes:
                self.lanes[index] = LaneProcesses(index, self._materials, self._count_spares)
            self.lanes[index].begin_attempt()
        self._carry_out(self._machine.acknowledged())

    def sink_failed(self) -> None:
        if not self._end.done():
            self._carry_out(self._machine.sink_failed())

    def unfinished_output(self) -> list[KeptOutput]:
        """What a batch that was cut off had written."""
        return self._output_of(self._batch, " (cut off)") if self.is_in_a_batch else []

    def _carry_out(self, instructions: Iterable[batches.Instruction]) -> None:
        for instruction in instructions:
            match instruction:
                case Step():
                    self._spawn(instruction)
                case batches.Announce(batch=batch):
                    self._batch = batch
                    self._emit([row.started() for row in _rows_of(batch)], True)
                case batches.Commit():
                    self._write(instruction).add_done_callback(self._committed)
                case batches.Publish():
                    self._emit([row.finished() for row in self._rows], False)
                case batches.End(is_complete=is_complete):
                    self._end.set_result(is_complete)

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._end.done():
                self._end.set_exception(error)

    def _spawn(self, step: Step) -> None:
        async def see_through() -> None:
            with self._ending_on_error():
                self._carry_out(await self._step(step))

        task = self._site.spawn(see_through())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _step(self, step: Step) -> list[batches.Instruction]:
        while True:
            result = await self.lanes[step.lane].perform(step)
            if step.action == "retire":
                del self.lanes[step.lane]
            if self._end.done():
                return []
            instructions = self._machine.step_done(step.lane, result)
            match instructions:
                case [Step() as following] if following.lane == step.lane:
                    step = following  # without a turn of the loop in between
                case _:
                    return instructions

    def _write(self, commit: batches.Commit) -> asyncio.Future[None]:
        batch, self._rows = commit.batch, []
        for lane, (row, outcome) in enumerate(zip(_rows_of(batch), commit.outcomes, strict=True)):
            times = self._dispatched_at, self.lanes[lane].finished_at
            attempt = self._recorder.attempt(batch, lane, outcome, *times)
            code = attempt.failure.code if attempt.failure else None
            self._rows.append(row._replace(failure_code=code, record=_encode(attempt)))
        output = self._output_of(batch)
        return self._site.database.write(runs.add_batch, self._job, self._rows, output)

    def _committed(self, write: asyncio.Future[None]) -> None:
        self._site.version += 1
        with self._ending_on_error():
            write.result()
            if not self._end.done():
                self._carry_out(self._machine.committed())

    def _output_of(self, batch: Batch | None, remark: str = "") -> list[KeptOutput]:
        return [
            capture.kept(_title_of(work) + remark, work.slot.id)
            for lane, work in enumerate(batch.works if batch else ())
            if (capture := self.lanes[lane].capture).size
        ]

    def _count_spares(self, work: Work) -> int:
        """How many more processes like this one the next slots are sure to need."""
        policy, blueprint = work.experiment.policy, self._materials.crew.blueprint
        if policy.max_concurrency > 1 or policy.cpus:
            return 0
        if "hello" in blueprint.timeouts:  # which starting many at once could make them miss
            return 0
        assert self._batch
        stage = next(each for each in self._stages if each.experiment is work.experiment)
        ahead = stage.slots[self._batch.index : self._batch.index + _LOOKAHEAD]
        names = [slot.specification.candidate.implementation for slot in ahead]
        entries = blueprint.manifest.implementations
        needed = sum(
            entries[name].environment == entries[names[0]].environment
            for before, name in itertools.pairwise(names)
            if name != before or not policy.worker_reuse
        )
        return min(needed, 4 * len(os.sched_getaffinity(0)) - 1, _MAX_SPARES)


def _rows_of(batch: Batch) -> list[AttemptRow]:
    return [
        AttemptRow(
            batch.position + lane,
            lane,
            work.slot.id,
            work.experiment.name,
            work.slot.specification.candidate.implementation,
        )
        for lane, work in enumerate(batch.works)
    ]


def _title_of(work: Work) -> str:
    candidate = work.slot.specification.candidate

    def named(name: str, parameters: dict[str, object]) -> str:
        listed = ", ".join(f"{key}={value}" for key, value in parameters.items())
        return f"{name}({listed})" if listed else name

    return (
        f"{named(candidate.implementation, candidate.parameters.implementation)} on "
        f"{named(candidate.dataset, candidate.parameters.dataset)}, {work.experiment.name} "
        f"{work.slot.specification.implementation_repetition}.{work.slot.measurement_index}"
    )
