"""Rounds on machines that end out of order, get lost, and lose their coordinator."""

from collections import Counter
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct, json
from msgspec.structs import replace

from metewand_daemon.cluster.rounds import AutoBacklog, RoundPlanner, fixed_backlog
from metewand_daemon.cluster.units import Measurements
from metewand_daemon.planning.lineups import lineups_of
from metewand_daemon.planning.plan import Plan
from metewand_daemon.protocol.jobs import Output
from tests.planning import manifests

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=25)
FIRST = 7  # the position after the run's blocks


class Record(Struct):
    slot: str
    candidate: str
    measurement_index: int


class UntilEnough:
    """Wants a number of attempts of each candidate, and insists on getting rounds in order."""

    def __init__(self, enough):
        self._enough, self._seen = enough, Counter()

    def add(self, record):
        assert record.measurement_index == self._seen[record.candidate]
        self._seen[record.candidate] += 1

    def wanted(self, lineup, round_index):
        return {it.id for it in lineup.candidates if self._seen[it.id] < self._enough[it.id]}


def lineups_with(*repetitions):
    experiments = []
    for seed, count in enumerate(repetitions):
        changes = {
            "execution-policies.quiet": {"run-order": "paired", "warmup-runs": seed},
            "main.measurement-repetitions": count,
        }
        experiments.append(replace(manifests.experiment(changes), name=f"e{seed}"))
    return lineups_of(Plan("search", "", experiments), None)


def measure(lineups, enough, machines, random):
    """Gives the stored records by position, the slots with output, and the expected totals."""
    instances = {it.candidates[0].dataset_configuration: "data" for it in lineups}
    records = {
        slot.id: Record(slot.id, slot.specification.candidate.id, index)
        for lineup in lineups
        for index in range(max(enough.values()) * 2 + 2 * machines)
        for slot in lineup.slots(instances, index, enough)
    }
    stored, outputs, more, backlog = {}, [], [], None
    while not (backlog and backlog.is_done):
        if not backlog or random.random() < 0.05:
            planner, running = RoundPlanner(lineups, instances), []
            if any(it.experiment.measurement_repetitions == "auto" for it in lineups):
                backlog = AutoBacklog(planner, UntilEnough(enough), FIRST, stored.values())
            else:
                backlog = fixed_backlog(planner, FIRST, stored)
        while len(running) < machines and (unit := backlog.take(machines)):
            running.append(unit)
        unit = running.pop(random.randrange(len(running)))
        assert [it.content for it in unit] == sorted(it.content for it in unit)
        if random.random() < 0.2:
            backlog.put_back(unit, unit[0].cut_offs + random.randrange(2))
            continue
        attempts = [[records[slot] for slot in piece.slots] for piece in unit]
        printed = [Output(source="", slot=slot, data=b"") for it in unit for slot in it.slots]
        delivery = backlog.accept(unit, Measurements(attempts, printed, random.choice([0.1, 9])))
        assert stored.keys().isdisjoint(delivery.positions)
        decoded = (json.decode(it, type=Record) for it in delivery.records)
        stored |= zip(delivery.positions, decoded, strict=True)
        outputs += [it.slot for it in delivery.outputs]
        more.append(delivery.more)
    return stored, outputs, more


@SEEDED
@given(st.sampled_from([("auto",), ("auto", 4), (6, 2)]), st.integers(1, 5), st.integers())
def test_the_store_gets_what_one_machine_would_have_measured(repetitions, machines, seed):
    random, lineups, enough = Random(seed), lineups_with(*repetitions), {}
    for lineup in lineups:
        count = lineup.experiment.measurement_repetitions
        for candidate in lineup.candidates:
            enough.setdefault(candidate.id, random.randint(1, 12) if count == "auto" else count)

    stored, outputs, more = measure(lineups, enough, machines, random)

    assert sorted(stored) == list(range(FIRST, FIRST + len(stored)))
    records = [stored[position] for position in sorted(stored)]
    rounds = [it.measurement_index for it in records]
    assert rounds == sorted(rounds)
    assert sorted((it.candidate, it.measurement_index) for it in records) == sorted(
        (candidate, index) for candidate, count in enough.items() for index in range(count)
    )
    assert sorted(outputs) == sorted(it.slot for it in records)
    if "auto" in repetitions:
        assert all(more[:-1]) and more[-1] == 0
    else:
        assert set(more) == {None}
