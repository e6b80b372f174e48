"""Carries out the `Batches` machine's instructions: lanes' steps, commits and events."""

import asyncio
import itertools
import time

import msgspec

from metewand_daemon.dispatch import batches
from metewand_daemon.dispatch.batches import Batch, Batches, Bookmark, Instruction, Stage
from metewand_daemon.dispatch.lanes import Step, StepResult, Work
from metewand_daemon.protocol.captures import Capture, KeptOutput
from metewand_daemon.protocol.records import Attempt
from metewand_daemon.store import runs
from metewand_daemon.store.database import Database
from metewand_daemon.store.runs import AttemptRow
from metewand_daemon.supervisor.runs.attached_client import AttachedClient
from metewand_daemon.supervisor.runs.attempt_records import AttemptRecords
from metewand_daemon.supervisor.runs.command_set_up import CommandSetUp
from metewand_daemon.supervisor.runs.events import EventLog
from metewand_daemon.supervisor.runs.lane import LaneProcesses
from metewand_daemon.supervisor.runs.prepared_run import PreparedRun
from metewand_daemon.supervisor.runs.worker_group import WorkerGroup

_LOOKAHEAD = 64
_MAX_SPARES = 15
_encode = msgspec.json.Encoder().encode


class BatchDriver:
    def __init__(
        self,
        job: int,
        run: PreparedRun,
        workers: WorkerGroup,
        database: Database,
        records: AttemptRecords,
        events: EventLog,
        client: AttachedClient | None,
    ) -> None:
        self.lanes: dict[int, LaneProcesses] = {}
        self.running: Batch | None = None  # the batch that a stop would cut off
        self.set_up = CommandSetUp(run, workers)
        self._job = job
        self._run = run
        self._workers = workers
        self._database = database
        self._records = records
        self._events = events
        self._client = client
        self._stages: list[Stage] = []
        self._rows: list[AttemptRow] = []  # of the batch in hand
        self._captures: dict[str, Capture] = {}  # by slot, as is the next
        self._finished_at: dict[str, float] = {}
        self._dispatched_at = 0.0

    async def measure(self, stages: list[Stage], bookmark: Bookmark) -> bool:
        """Runs the schedule from the bookmark on. False if the client was lost before the end."""
        self._stages = stages
        machine = Batches(batches.batches_of(stages, self._run.describe, bookmark), bookmark)
        instructions = machine.start()
        while True:
            match instructions:
                case [batches.Announce(batch)]:
                    has_client = await self._announce(batch)
                    instructions = machine.acknowledged() if has_client else machine.client_lost()
                case [batches.Commit() as commit]:
                    await self._commit(commit)
                    if not self._has_client():
                        machine.client_lost()
                    instructions = machine.committed()
                case [batches.Publish(), *instructions]:
                    self._events.add_finished(self._rows)
                case [batches.End(is_complete)]:
                    return is_complete
                case [only]:  # a serial run needs no task, and no turn of the loop
                    instructions = await self._drive_lane(machine, only)
                case _:
                    async with asyncio.TaskGroup() as group:
                        lanes = [
                            group.create_task(self._drive_lane(machine, it)) for it in instructions
                        ]
                    instructions = [each for lane in lanes for each in lane.result()]

    def close(self) -> list[KeptOutput]:
        """Frees the lanes' results, and gives what a batch that was cut off had written."""
        for lane in self.lanes.values():
            lane.close()
        cut_off = self._output_of(self.running, " (cut off)") if self.running else []
        return self.set_up.outputs + cut_off

    def _has_client(self) -> bool:
        return not (self._client and self._client.why_lost)

    async def _announce(self, batch: Batch) -> bool:
        """Sends a batch's start events and readies its lanes. False if the client is lost."""
        await self.set_up.change_for(batch.works[0])
        self._rows = _rows_of(batch)
        cursor = self._events.add_started(self._rows)
        if self._client and not await self._client.catch_up(cursor):
            return False
        self.running, self._dispatched_at = batch, time.time()
        for index in batch.lanes:
            if index not in self.lanes:
                self.lanes[index] = LaneProcesses(index, self._run, self._workers, self._spares_for)
        self._captures, self._finished_at = {}, {}
        return True

    async def _drive_lane(self, machine: Batches, first: Instruction) -> list[Instruction]:
        """Performs one lane's steps. The last lane to end gets what follows them all."""
        assert isinstance(first, Step)
        step = first
        while True:
            match machine.step_done(step.lane, await self._perform(step)):
                case [Step() as step] if step.lane == first.lane:
                    continue
                case following:
                    return following

    async def _perform(self, step: Step) -> StepResult:
        lane, slot = self.lanes[step.lane], step.work.slot.id if step.work else None
        if slot and slot not in self._captures:
            self._captures[slot] = lane.begin_attempt()
        result = await lane.perform(step)
        if slot:
            self._finished_at[slot] = time.time()
        if step.action == "retire":
            del self.lanes[step.lane]
        return result

    async def _commit(self, commit: batches.Commit, more: int | None = None) -> list[Attempt]:
        """Stores a batch's attempts. `more` is how many should follow, if the plan can't say."""
        self._workers.check_files()
        batch, self.running = commit.batch, None
        attempts = []
        for lane, outcome in enumerate(commit.outcomes):
            times = self._dispatched_at, self._finished_at.get(batch.works[lane].slot.id, 0)
            attempts.append(attempt := self._records.make(batch, lane, outcome, *times))
            code = attempt.failure.code if attempt.failure else None
            self._rows[lane] = self._rows[lane]._replace(failure_code=code, record=_encode(attempt))
        outputs = self._output_of(batch)
        await self._database.write(runs.add_batch, self._job, self._rows, outputs, more)
        return attempts

    def _output_of(self, batch: Batch, remark: str = "") -> list[KeptOutput]:
        return [
            capture.kept(_title_of(work) + remark, work.slot.id)
            for work in batch.works
            if (capture := self._captures.get(work.slot.id)) and capture.size
        ]

    def _spares_for(self, work: Work) -> int:
        """Counts the further processes like this one that the next slots are sure to need."""
        policy = work.experiment.policy
        if policy.max_concurrency > 1 or policy.cpus or work.is_paired:
            return 0
        if "hello" in self._run.timeouts:  # which starting many at once could make them miss
            return 0
        assert self.running
        stage = next(each for each in self._stages if each.experiment is work.experiment)
        ahead = stage.slots[self.running.index : self.running.index + _LOOKAHEAD]
        names = [slot.specification.candidate.implementation for slot in ahead]
        entries = self._run.manifest.implementations
        needed = sum(
            entries[name].environment == entries[names[0]].environment
            for before, name in itertools.pairwise(names)
            if name != before or not policy.worker_reuse
        )
        return min(needed, 4 * len(self._run.cpus.usable) - 1, _MAX_SPARES)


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
