"""Lists an experiment's measured slots, in the order in which they run.

A slot's place in a randomized order comes from hashes of the slot alone, never from a shuffle.
So adding slots to an experiment leaves the others in the order that they had.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from operator import attrgetter

from msgspec import Struct

from metewand_daemon.planning import identities
from metewand_daemon.planning.identities import (
    SCHEDULING_POLICY_VERSION as SCHEDULING_POLICY_VERSION,
)
from metewand_daemon.planning.plan import Candidate, ExperimentPlan
from metewand_daemon.protocol.records import Block, Seed


class Specification(Struct, frozen=True, gc=False):
    """A candidate with one seed. Measuring it again repeats exactly the same work."""

    id: str
    candidate: Candidate
    implementation_repetition: int
    seed: Seed


class Slot(Struct, frozen=True, gc=False):
    """One measurement to make."""

    id: str
    observation_slot: str
    specification: Specification
    measurement_index: int
    priority: str
    block: Block
    block_priority: str


def schedule(experiment: ExperimentPlan, instances: Mapping[str, str]) -> list[Slot]:
    """Lists the slots in order. `instances` has what was built for each dataset configuration."""
    slots = _logical_slots(experiment, instances)
    return randomized(slots) if experiment.policy.run_order == "randomized" else list(slots)


def schedule_blocks(
    experiment: ExperimentPlan, instances: Mapping[str, str], blocks: Iterable[Block]
) -> list[Slot]:
    """Lists these blocks' slots as the whole randomized schedule would, without the rest."""
    members = defaultdict(list)
    for candidate in experiment.candidates:
        instance = instances.get(candidate.dataset_configuration)
        members[instance, candidate.problem_configuration].append(candidate)
    slots: list[Slot] = []
    for block in dict.fromkeys(blocks):
        present = members[block.dataset_instance, block.problem_configuration]
        slots += slots_in(block, experiment, present)
    return randomized(slots)


def slots_in(
    block: Block, experiment: ExperimentPlan, candidates: Iterable[Candidate]
) -> Iterator[Slot]:
    """Makes the slot that each of these candidates has in a block."""
    priority = identities.block_priority(experiment.scheduling_seed, block)
    repetition = block.implementation_repetition
    for candidate in candidates:
        seed = identities.implementation_seed(
            candidate.dataset_configuration,
            block.problem_configuration,
            experiment.seed,
            repetition,
        )
        specification = _specification(candidate, repetition, seed)
        yield _slot(experiment.scheduling_seed, specification, block, priority)


def randomized(slots: Iterable[Slot]) -> list[Slot]:
    """Sorts blocks by priority and then fields, and their slots by priority and identity."""
    by_priority = defaultdict(list)  # quicker than one sort on all four keys
    for slot in slots:
        by_priority[slot.block_priority].append(slot)
    rest = attrgetter("block", "priority", "id")
    return [slot for key in sorted(by_priority) for slot in sorted(by_priority[key], key=rest)]


def warmup_slot_id(experiment: ExperimentPlan, specification: Specification, index: int) -> str:
    priority = identities.warmup_priority(experiment.scheduling_seed, specification.id, index)
    return identities.warmup_slot_id(specification.id, priority, index)


def _logical_slots(experiment: ExperimentPlan, instances: Mapping[str, str]) -> Iterator[Slot]:
    order_seed, measurements = experiment.scheduling_seed, experiment.measurement_repetitions
    assert measurements != "auto"

    @cache
    def replication(
        dataset: str, problem: str, repetition: int
    ) -> tuple[Seed, list[tuple[Block, str]]]:
        """Gives the seed and the blocks that all the implementations of one comparison share."""
        seed = identities.implementation_seed(dataset, problem, experiment.seed, repetition)
        blocks = (
            Block(instances[dataset], problem, repetition, index) for index in range(measurements)
        )
        return seed, [(block, identities.block_priority(order_seed, block)) for block in blocks]

    for candidate in experiment.candidates:
        for repetition in range(experiment.implementation_repetitions):
            seed, blocks = replication(
                candidate.dataset_configuration, candidate.problem_configuration, repetition
            )
            specification = _specification(candidate, repetition, seed)
            for block, block_priority in blocks:
                yield _slot(order_seed, specification, block, block_priority)


def _specification(candidate: Candidate, repetition: int, seed: Seed) -> Specification:
    key = identities.specification_id(candidate.id, repetition, seed)
    return Specification(key, candidate, repetition, seed)


def _slot(
    order_seed: Seed, specification: Specification, block: Block, block_priority: str
) -> Slot:
    index = block.measurement_index
    observation = identities.observation_slot_id(specification.id, index)
    priority = identities.measured_priority(order_seed, observation)
    slot_id = identities.measured_slot_id(specification.id, priority, observation)
    return Slot(slot_id, observation, specification, index, priority, block, block_priority)
