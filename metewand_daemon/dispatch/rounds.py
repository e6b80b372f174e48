"""Paired order: rounds of processes that stay alive side by side, and take turns.

- A round measures each open lineup once, in a random order, on new processes. Lineups that need
  the same processes follow each other, so that few are started twice. A suite's keep their order,
  from a random start, so that the set-up which neighbours share is not made anew for each.
- Each process has a lane, and there are at most `most_alive`. A larger lineup goes in several
  batches. A lane that only launches commands keeps its process, as every command is a new one.
- A batch's processes start together. From then on only one runs at a time: each makes its first
  call, then they take turns, and then each result is evaluated.
- A batch is announced, committed and published like any other. After a stop, the round goes on
  with the slots that it lacks.

The rules are a generator, which yields each instruction and is sent its answer:

    instruction         answer
    Choose              the ids of the lineup's candidates that still need measuring
    Announce, Commit    whether the run's client, if it has one, is still there
    Publish             the seconds that the batch took
    a list of Steps     their results, in order; they may be performed at the same time
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Generator, Hashable, Iterable, Mapping, Sequence
from random import Random
from typing import Any, TypeVar

from msgspec import Struct

from metewand_daemon.dispatch.batches import Announce, Batch, Bookmark, Commit, Publish
from metewand_daemon.dispatch.lanes import Lane, Outcome, Step, StepResult, Steps, Work
from metewand_daemon.dispatch.turns import TurnTaking
from metewand_daemon.planning.limits import MAX_MEASURED_SLOTS
from metewand_daemon.planning.lineups import Lineup, in_round_order
from metewand_daemon.planning.plan import ExperimentPlan
from metewand_daemon.planning.schedule import Slot

T = TypeVar("T")


class Choose(Struct, frozen=True):
    """Asks the stopping rule about a lineup whose repetitions are `auto`."""

    lineup: Lineup
    round_index: int


Instruction = Choose | Announce | Commit | Publish | list[Step]
Rules = Generator[Instruction, Any, T]


class Rounds:
    def __init__(
        self,
        lineups: Sequence[Lineup],
        instances: Mapping[str, str],
        describe: Callable[[ExperimentPlan, Slot], Work],
        bookmark: Bookmark,
        most_alive: int,
        part: Mapping[int, Iterable[str]] | None = None,
    ) -> None:
        """A `part` has the slots of some rounds, and then nothing else is measured."""
        self._part = part and {index: set(part[index]) for index in sorted(part)}
        self._instances = instances
        self._describe = describe
        self._bookmark = bookmark
        self._position = bookmark.position
        self._most_alive = most_alive
        works = {it: self._works(it, 0, {each.id for each in it.candidates}) for it in lineups}
        self._open = {it: frozenset(work.worker_key for work in works[it]) for it in lineups}
        self._places_in_suites = {it: at for at, it in enumerate(lineups) if works[it][0].in_suite}
        self._even: set[str] = set()  # the specifications whose last turns had no rare cost
        self._lanes: list[Lane] = []  # the one that was used last is last
        self._new_each_round: dict[Lane, int] = {}  # with the round that its process is from

    def run(self, first_round: int, measured: Container[str]) -> Rules[bool]:
        """Measures from `first_round` on, but not its `measured` slots. False if interrupted."""
        is_complete = True
        indices = itertools.count(first_round) if self._part is None else self._part
        for round_index in (it for it in indices if it >= first_round):
            if not (self._open and is_complete):
                break
            is_complete = yield from self._round(round_index, measured)
        yield from _finish([_Paused(lane.retire()) for lane in self._lanes])
        return is_complete

    def _round(self, index: int, measured: Container[str]) -> Rules[bool]:
        by_processes: defaultdict[Hashable, list[Lineup]] = defaultdict(list)
        for lineup in in_round_order(self._open, index):
            by_processes[self._open[lineup]].append(lineup)
        for lineup in itertools.chain(*map(self._in_suite_order, by_processes.values())):
            if not (wanted := (yield from self._wanted(lineup, index))):
                del self._open[lineup]
                continue
            works = [it for it in self._works(lineup, index, wanted) if it.slot.id not in measured]
            batches = -(-len(works) // self._most_alive)
            for number in range(batches):
                some = works[number * len(works) // batches : (number + 1) * len(works) // batches]
                if not (yield from self._batch(index, some)):
                    return False
        return True

    def _in_suite_order(self, lineups: list[Lineup]) -> list[Lineup]:
        """Puts a suite's lineups back in its own order, from the one that came first by chance."""
        if (start := self._places_in_suites.get(lineups[0])) is None:
            return lineups
        places = self._places_in_suites
        return sorted(lineups, key=lambda lineup: (places[lineup] < start, places[lineup]))

    def _wanted(self, lineup: Lineup, round_index: int) -> Rules[Container[str]]:
        if self._part is not None:
            slots = lineup.slots(self._instances, round_index, {it.id for it in lineup.candidates})
            return {
                it.specification.candidate.id for it in slots if it.id in self._part[round_index]
            }
        rounds = lineup.experiment.measurement_repetitions
        if rounds != "auto":
            return {it.id for it in lineup.candidates if round_index < rounds}
        if self._position + len(lineup.candidates) > MAX_MEASURED_SLOTS:
            return ()
        chosen: Container[str] = yield Choose(lineup, round_index)
        return chosen

    def _works(self, lineup: Lineup, round_index: int, wanted: Container[str]) -> list[Work]:
        slots = lineup.slots(self._instances, round_index, wanted)
        return [self._describe(lineup.experiment, slot) for slot in slots]

    def _batch(self, round_index: int, works: list[Work]) -> Rules[bool]:
        stale = [lane for lane, index in self._new_each_round.items() if index != round_index]
        lanes = self._assign(works, stale)
        retry_index = self._bookmark.retry_index_at(self._position)
        batch = Batch(round_index, self._position, works, retry_index, [it.index for it in lanes])
        if not (yield Announce(batch)):
            return False
        self._lanes = [lane for lane in self._lanes if lane not in lanes] + lanes
        yield from _finish([_Paused(lane.drop()) for lane in stale])
        for lane in (*stale, *lanes):
            self._new_each_round.pop(lane, None)
        for lane, work in zip(lanes, works, strict=True):
            if not work.is_command:
                self._new_each_round[lane] = round_index
        outcomes = self._bookmark.gives_up(batch) or (yield from self._measure(lanes, works))
        has_client: bool = yield Commit(batch, outcomes)
        self._position += len(works)
        yield Publish(batch)
        return has_client

    def _assign(self, works: Sequence[Work], stale: Container[Lane]) -> list[Lane]:
        """Gives each work a lane: one with its process, an empty one, or the least used of late."""
        free, chosen = self._lanes.copy(), dict[int, Lane]()
        for place, work in enumerate(works):
            if lane := next((it for it in free if it not in stale and it.can_serve(work)), None):
                chosen[place] = lane
                free.remove(lane)
        empty = [lane for lane in free if lane in stale or lane.is_empty]
        new = map(Lane, range(len(self._lanes), self._most_alive))
        others = itertools.chain(empty, new, (lane for lane in free if lane not in empty))
        return [chosen.get(place) or next(others) for place in range(len(works))]

    def _measure(self, lanes: Sequence[Lane], works: Sequence[Work]) -> Rules[list[Outcome]]:
        attempts = [_Paused(lane.attempt(work)) for lane, work in zip(lanes, works, strict=True)]
        for action in ("drop", "start"):  # in this order, so that no more than the lanes are alive
            yield from _perform([it for it in attempts if it.step and it.step.action == action])
        for attempt in attempts:
            while attempt.step and attempt.step.action != "measure":
                yield from _perform([attempt])
        measuring = {it.step.lane: it for it in attempts if it.step}
        steps = [it.step for it in attempts if it.step]
        results = yield from self._take_turns(steps, Random(works[0].slot.priority))
        for lane, attempt in measuring.items():
            attempt.send(results[lane])
            yield from _finish([attempt])
        return [attempt.value for attempt in attempts]

    def _take_turns(self, measures: Sequence[Step], chance: Random) -> Rules[dict[int, StepResult]]:
        """Gives the result of each lane's `measure`, which a function draws out over its turns."""
        results: dict[int, StepResult] = {}
        for step in measures:
            [results[step.lane]] = yield [step]
        work_of = {step.lane: step.work for step in measures if step.work}
        waiting = {
            lane: work.slot.specification.id
            for lane, work in work_of.items()
            if results[lane].turn_ns is not None
        }
        turns = TurnTaking({lane: it not in self._even for lane, it in waiting.items()}, chance)
        copies = _copies_at_a_time([results[lane] for lane in waiting])
        for lane, calls in turns:
            [results[lane]] = yield [Step(lane, "turn", work_of[lane], calls, copies)]
            if (turn_ns := results[lane].turn_ns) is None:
                turns.remove(lane)
            else:
                turns.record(lane, calls, turn_ns)
        self._even.difference_update(waiting.values())
        self._even.update(waiting[lane] for lane in turns.even_lanes())
        for lane, result in results.items():
            if result.turn_ns is not None:
                [results[lane]] = yield [Step(lane, "finish", work_of[lane])]
        return results


def _copies_at_a_time(first_calls: Sequence[StepResult]) -> int:
    """Gives how many fresh copies of its inputs each side times together, or 0 if none needs any.

    All sides get the same, since a call runs faster on data that it has just seen, and in a batch.
    """
    are_needed = any(it.needs_copies for it in first_calls)
    return min(it.most_copies for it in first_calls) if are_needed else 0


class _Paused:
    """A lane's rules, held at the step that they want next. At their end they have a `value`."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self.send(None)

    def send(self, result: Any) -> None:
        try:
            self.step: Step | None = self._steps.send(result)
        except StopIteration as end:
            self.step, self.value = None, end.value


def _perform(some: Sequence[_Paused]) -> Rules[None]:
    """Has the next step of each performed, all at the same time."""
    if some:
        results = yield [it.step for it in some if it.step]
        for paused, result in zip(some, results, strict=True):
            paused.send(result)


def _finish(some: Sequence[_Paused]) -> Rules[None]:
    """Has all the steps that are left performed, those of different lanes at the same time."""
    while some := [it for it in some if it.step]:
        yield from _perform(some)


def alone(steps: Steps) -> Rules[Any]:
    """Has one lane's steps performed to their end, and gives their value."""
    yield from _finish([paused := _Paused(steps)])
    return paused.value
