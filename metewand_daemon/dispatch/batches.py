"""A run's schedule, dispatched to lanes in fixed batches.

Each batch goes through these phases, and the next begins only after the last:

    phase        instructions out                  ends with
    retiring     Step, for lanes past the bound    step_done, for each
    announcing   Announce: the start events        acknowledged
    running      Step, on one lane a position      step_done, until every attempt has ended
    committing   Commit: all its outcomes          committed, then Publish: the terminal events

If a foreground run's client is lost, the running batch is finished and kept, and no other begun.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from metewand_daemon.dispatch.lanes import Lane, Outcome, Step, StepResult, Steps, Use, Work
from metewand_daemon.planning.plan import ExperimentPlan
from metewand_daemon.planning.schedule import Slot
from metewand_worker.outcomes import Failure

MAX_UNCLEAN_CUT_OFFS = 3

_GIVEN_UP = Failure(
    "repeatedly_interrupted",
    f"The daemon died during this batch {MAX_UNCLEAN_CUT_OFFS} times, so it was not tried again.",
)


class Stage(Struct, frozen=True):
    """An experiment's slots, in schedule order."""

    experiment: ExperimentPlan
    slots: Sequence[Slot]


class Bookmark(Struct, frozen=True):
    """Where a run goes on, and how often the batch there has been cut off."""

    position: int = 0
    cut_offs: int = 0
    unclean_cut_offs: int = 0

    def retry_index_at(self, position: int) -> int:
        return self.cut_offs if position == self.position else 0

    def gives_up(self, batch: "Batch") -> list[Outcome]:
        """Gives the outcomes of a batch that seems to be what kills the daemon, or else none."""
        if batch.position != self.position or self.unclean_cut_offs < MAX_UNCLEAN_CUT_OFFS:
            return []
        return [Outcome(measurement=Use(failure=_GIVEN_UP))] * len(batch.works)


class Batch(Struct, frozen=True):
    index: int  # within its experiment
    position: int  # of its first slot, within the run
    works: list[Work]
    retry_index: int
    lanes: Sequence[int]  # the one that serves each work


class Announce(Struct, frozen=True):
    batch: Batch


class Commit(Struct, frozen=True):
    batch: Batch
    outcomes: list[Outcome]  # in schedule order


class Publish(Struct, frozen=True):
    batch: Batch


class End(Struct, frozen=True):
    is_complete: bool


Instruction = Step | Announce | Commit | Publish | End


def batches_of(
    stages: Sequence[Stage], describe: Callable[[ExperimentPlan, Slot], Work], bookmark: Bookmark
) -> Iterator[Batch]:
    """Consecutive slots of one experiment, at most `max-concurrency` at a time."""
    first_of_stage = 0
    for stage in stages:
        bound = stage.experiment.policy.max_concurrency
        for first in range(0, len(stage.slots), bound):
            if (position := first_of_stage + first) >= bookmark.position:
                slots = stage.slots[first : first + bound]
                works = [describe(stage.experiment, slot) for slot in slots]
                retry_index = bookmark.retry_index_at(position)
                yield Batch(first // bound, position, works, retry_index, range(len(works)))
        first_of_stage += len(stage.slots)


class Batches:
    def __init__(self, batches: Iterator[Batch], bookmark: Bookmark) -> None:
        self.phase: Literal["retiring", "announcing", "running", "committing", "ended"] = "retiring"
        self._batches = batches
        self._bookmark = bookmark
        self._batch: Batch | None = None
        self._is_client_lost = False
        self._is_complete = False
        self._lanes: list[Lane] = []
        self._busy: dict[int, Steps] = {}
        self._outcomes: dict[int, Outcome] = {}

    def start(self) -> list[Instruction]:
        self._batch = next(self._batches, None)
        self._is_complete = self._batch is None
        return self._retire_excess_lanes()

    def acknowledged(self) -> list[Instruction]:
        """The client has the start events."""
        if self.phase != "announcing":
            return []
        assert self._batch
        works = self._batch.works
        if outcomes := self._bookmark.gives_up(self._batch):
            self.phase = "committing"
            return [Commit(self._batch, outcomes)]
        self.phase = "running"
        self._lanes += map(Lane, range(len(self._lanes), len(works)))
        self._busy = {index: self._lanes[index].attempt(work) for index, work in enumerate(works)}
        return [next(steps) for steps in self._busy.values()]

    def client_lost(self) -> list[Instruction]:
        self._is_client_lost = True
        return self._retire_excess_lanes() if self.phase == "announcing" else []

    def step_done(self, lane: int, result: StepResult) -> list[Instruction]:
        try:
            return [self._busy[lane].send(result)]
        except StopIteration as end:
            del self._busy[lane]
            if self.phase == "running":
                self._outcomes[lane] = end.value
        if self._busy:
            return []
        if self.phase == "retiring":
            return self._retire_excess_lanes()
        assert self._batch
        self.phase = "committing"
        outcomes = [self._outcomes.pop(index) for index in range(len(self._batch.works))]
        return [Commit(self._batch, outcomes)]

    def committed(self) -> list[Instruction]:
        assert self._batch
        return [Publish(self._batch), *self.start()]

    def _retire_excess_lanes(self) -> list[Instruction]:
        batch = None if self._is_client_lost else self._batch
        bound = batch.works[0].experiment.policy.max_concurrency if batch else 0
        if excess := self._lanes[bound:]:
            self.phase = "retiring"
            del self._lanes[bound:]
            self._busy = {lane.index: lane.retire() for lane in excess}
            return [next(steps) for steps in self._busy.values()]
        if batch:
            self.phase = "announcing"
            return [Announce(batch)]
        self.phase = "ended"
        return [End(self._is_complete)]
