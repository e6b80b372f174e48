"""The round machine, against workers, a store and a client that fail at random."""

import functools
import itertools
from collections import Counter
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from metewand_daemon.dispatch.batches import Announce, Bookmark, Commit, Publish
from metewand_daemon.dispatch.lanes import StepResult, Work
from metewand_daemon.dispatch.rounds import Choose, Rounds
from metewand_daemon.planning.lineups import lineups_of
from metewand_daemon.planning.plan import Plan
from metewand_worker.outcomes import Failure
from tests.planning import manifests

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
seeds = st.integers(0, 10**9)


@functools.cache
def lineups(repetitions=3, widths=2, warm_ups=0, seed=11):
    """On each of two datasets: `scan`, and `index` at so many widths."""
    changes = {
        "execution-policies.quiet": {"run-order": "paired", "warmup-runs": warm_ups},
        "main.implementation-parameters": {"index": {"width": {"grid": list(range(widths))}}},
        "main.measurement-repetitions": repetitions,
        "main.seed": seed,
    }
    return lineups_of(Plan("search", "", [manifests.experiment(changes)]), None)


class Process:
    def __init__(self, name, work):
        self.name, self.key, self.round = name, work.worker_key, work.slot.measurement_index
        self.waits_with = None  # the slot whose turns it is taking
        self.has_failed = False


class World:
    """Carries out the instructions, and checks each against the promises of paired order."""

    def __init__(self, lineups, most_alive=8, failures=0.0, commands=(), choose=None, seed=0):
        self.stored, self.batches, self.started, self.failed, self.turns = [], [], [], set(), []
        self.cut_offs = 0
        self._lineups, self._most_alive, self._commands = lineups, most_alive, commands
        self._failures, self._choose, self._random = failures, choose, Random(seed)

    def run(self, dies_at=None, loses_client_at=None):
        """Goes on from what is stored, as a daemon does. None if this one dies too."""
        self._processes, self._announced = {}, None
        instances = {it.candidates[0].dataset_configuration: "data" for it in self._lineups}
        bookmark = Bookmark(len(self.stored), self.cut_offs, self.cut_offs)
        machine = Rounds(self._lineups, instances, self._describe, bookmark, self._most_alive)
        last_round = max((work.slot.measurement_index for work, _ in self.stored), default=0)
        rules, answer = machine.run(last_round, set(self.slots)), None
        for count in itertools.count():
            if count == dies_at:
                self.cut_offs += self._announced is not None
                return None
            self._has_client = loses_client_at is None or count < loses_client_at
            try:
                answer = self._answer(rules.send(answer))
            except StopIteration as end:
                assert not self._processes
                return end.value
        return None

    @property
    def slots(self):
        return [work.slot.id for work, _ in self.stored]

    def _describe(self, experiment, slot):
        name = slot.specification.candidate.implementation
        return Work(experiment, slot, name, True, name in self._commands)

    def _answer(self, instruction):
        match instruction:
            case Choose(lineup, round_index):
                return self._choose(lineup, round_index)
            case Announce(batch):
                assert batch.position == len(self.stored) and batch.retry_index == self.cut_offs
                assert len(set(batch.lanes)) == len(batch.works)
                self._announced = batch if self._has_client else None
                return self._has_client
            case Commit(batch, outcomes):
                assert batch is self._announced
                assert not any(it.waits_with for it in self._processes.values())
                self.stored += zip(batch.works, outcomes, strict=True)
                self.batches.append(batch)
                self._announced, self.cut_offs = None, 0
                return self._has_client
            case Publish(batch):
                assert batch is self.batches[-1]
                return None
        if len(instruction) > 1:  # only what no clock sees may happen side by side
            assert {step.action for step in instruction} <= {"start", "drop", "retire"}
        return list(map(self._perform, instruction))

    def _perform(self, step):
        work, others_wait = step.work, any(it.waits_with for it in self._processes.values())
        assert not others_wait or step.action in ("measure", "turn", "finish")
        if step.action == "drop":
            del self._processes[step.lane]
        if not work:
            assert step.lane not in self._processes
            return StepResult()
        assert work in self._announced.works
        fails = self._random.random() < self._failures
        failure = Failure("implementation_crash", step.action) if fails else None
        self.failed |= {work.slot.id} if fails else set()
        if step.action == "start":
            assert step.lane not in self._processes
            if not fails:
                self._processes[step.lane] = process = Process(f"p{len(self.started)}", work)
                self.started.append(process)
                assert len(self._processes) <= self._most_alive
            return StepResult(failure=failure, process=None if fails else process.name)
        process = self._processes[step.lane]
        assert process.key == work.worker_key and not process.has_failed
        assert work.is_command or process.round == work.slot.measurement_index
        assert (process.waits_with == work.slot.id) == (step.action in ("turn", "finish"))
        waits = step.action in ("measure", "turn") and not (fails or work.is_command)
        process.has_failed, process.waits_with = fails, work.slot.id if waits else None
        self.turns += [(work.slot.id, step.calls)] * (step.action == "turn")
        return StepResult(failure=failure, turn_ns=step.calls * 30_000_000 if waits else None)


def rounds_of(world):
    return Counter(work.slot.specification.candidate.id for work, _ in world.stored)


def test_a_round_starts_one_process_a_side_for_all_its_lineups():
    world = World(lineups(repetitions=3))
    assert world.run()
    assert set(rounds_of(world).values()) == {3} and len(set(world.slots)) == 2 * 3 * 3
    assert Counter(process.round for process in world.started) == {0: 3, 1: 3, 2: 3}
    assert [batch.index for batch in world.batches] == [0, 0, 1, 1, 2, 2]
    assert all(outcome.process and not outcome.measurement.failure for _, outcome in world.stored)


def test_the_order_follows_from_the_seed_and_changes_with_the_round():
    one, again, other = (World(lineups(12, seed=seed)) for seed in (1, 1, 2))
    assert one.run() and again.run() and other.run()
    assert (one.slots, one.turns) == (again.slots, again.turns)

    def firsts(world):
        candidates = [batch.works[0].slot.specification.candidate for batch in world.batches[::2]]
        return [(it.parameters.dataset["count"], it.implementation) for it in candidates]

    assert firsts(one) != firsts(other) and len(set(firsts(one))) == 4


def test_a_command_is_warmed_up_once_and_keeps_its_worker():
    world = World(lineups(4, widths=1, warm_ups=2)[:1], commands={"scan"})
    assert world.run()
    assert Counter(process.key for process in world.started) == {"scan": 1, "index": 4}
    warm_ups = [len(outcome.warm_ups) for work, outcome in world.stored if work.is_command]
    assert warm_ups == [2, 0, 0, 0]


def test_auto_measures_only_what_the_stopping_rule_still_wants():
    small, large = all_of_them = lineups("auto")
    needs = dict(zip((it.id for it in small.candidates), (5, 2, 5), strict=True))
    needs |= {it.id: 1 for it in large.candidates}

    def choose(lineup, round_index):
        return {it.id for it in lineup.candidates if round_index < needs[it.id]}

    world = World(all_of_them, choose=choose)
    assert world.run() and rounds_of(world) == needs


def test_later_rounds_make_fewer_calls_once_the_turns_were_even():
    world = World(lineups(3)[:1])
    assert world.run()
    calls = Counter(slot for slot, _ in world.turns)
    first, *later = (calls[batch.works[0].slot.id] for batch in world.batches)
    assert first >= 10 > max(later)


@seeded
@given(seeds, st.integers(2, 8), st.integers(1, 6), st.sampled_from([(), ("scan",)]))
def test_a_failure_costs_only_its_own_attempt(seed, most_alive, widths, commands):
    planned = lineups(2, widths, warm_ups=1)
    world, clean = World(planned, most_alive, 0.04, commands, seed=seed), World(planned)
    assert world.run() and clean.run()
    assert world.slots == clean.slots
    assert {work.slot.id for work, it in world.stored if it.measurement.failure} == world.failed


@seeded
@given(seeds, st.integers(2, 4))
def test_crashes_and_lost_clients_neither_lose_nor_repeat_nor_reorder_a_slot(seed, most_alive):
    chance, clean = Random(seed), World(lineups())
    world = World(lineups(), most_alive, 0.01, seed=seed)
    while not world.run(**{chance.choice(["dies_at", "loses_client_at"]): chance.randrange(150)}):
        pass
    assert clean.run() and world.slots == clean.slots


def test_a_batch_that_has_killed_the_daemon_three_times_is_given_up():
    world = World(lineups(1))
    for _ in range(3):
        assert world.run(dies_at=4) is None
    assert world.run()
    codes = [it.measurement.failure and it.measurement.failure.code for _, it in world.stored]
    assert codes == ["repeatedly_interrupted"] * 3 + [None] * 3


def test_against_a_revision_only_twins_take_turns_together():
    experiment = lineups()[0].experiment
    twins = [
        replace(it, implementation=f"{it.implementation}@main") for it in experiment.candidates
    ]
    plan = Plan("search", "", [replace(experiment, candidates=twins + experiment.candidates)])
    names = [[it.implementation for it in each.candidates] for each in lineups_of(plan, "main")]
    assert Counter(map(tuple, names)) == {("scan@main", "scan"): 2, ("index@main", "index"): 4}
