"""Sorts a paired experiment's candidates into lineups, and orders a round's lineups and slots."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from msgspec import Struct

from metewand_daemon.planning import identities
from metewand_daemon.planning.plan import Candidate, ExperimentPlan, Plan
from metewand_daemon.planning.schedule import Slot, randomized, slots_in
from metewand_daemon.planning.twins import original_name
from metewand_daemon.protocol.records import Block


class Lineup(Struct, frozen=True, eq=False):
    """Candidates that are compared with each other, and so take turns, on one seed."""

    experiment: ExperimentPlan
    candidates: list[Candidate]  # as planned, so the baseline is first
    repetition: int

    def slots(
        self, instances: Mapping[str, str], round_index: int, wanted: Container[str]
    ) -> list[Slot]:
        """Lists the slots of the `wanted` candidates in one round, in their random order."""
        first = self.candidates[0]
        instance = instances[first.dataset_configuration]
        block = Block(instance, first.problem_configuration, self.repetition, round_index)
        members = (it for it in self.candidates if it.id in wanted)
        return randomized(slots_in(block, self.experiment, members))


def lineups_of(plan: Plan, revision: str | None) -> list[Lineup]:
    """Lists the paired experiments' lineups. Against a `revision`, only twins are compared."""
    lineups = []
    for experiment in plan.experiments:
        if experiment.policy.run_order != "paired":
            continue
        members = defaultdict(list)
        for it in experiment.candidates:
            twins = revision is not None and (
                original_name(it.implementation, revision),
                identities.canonical(it.parameters.implementation),
            )
            members[it.dataset_configuration, it.problem_configuration, twins].append(it)
        lineups += [
            Lineup(experiment, candidates, repetition)
            for candidates in members.values()
            for repetition in range(experiment.implementation_repetitions)
        ]
    return lineups


def in_round_order(lineups: Iterable[Lineup], round_index: int) -> list[Lineup]:
    def priority(lineup: Lineup) -> str:
        seed, first = lineup.experiment.scheduling_seed, lineup.candidates[0].id
        return identities.lineup_priority(seed, first, lineup.repetition, round_index)

    return sorted(lineups, key=priority)
