import itertools
from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from metewand_daemon.planning.identities import attempt_id, derive_seed, identity, seed_record
from metewand_daemon.planning.schedule import randomized, warmup_slot_id
from metewand_daemon.protocol.records import Block
from tests.planning.manifests import document, experiment, slots

MAIN = document()["experiments"][0]

ADDITIONS = {
    "implementation parameter choice": {
        "main.implementation-parameters.index.width.grid": [1, 2, 4, 8]
    },
    "implementation": {
        "implementations.new.function": "bench.py:new",
        "main.implementations": ["new", "scan", "index"],
    },
    "dataset configuration": {"datasets.words.parameters.count.grid": [5, 20, 10]},
    "dataset": {"datasets.new.function": "bench.py:new", "main.datasets": ["new", "words"]},
    "problem configuration": {"main.problem-parameters.share.grid": [0.1, 0.5]},
    "case": {"main.cases": [{"name": "new", "problem-parameters": {"share": 1}}, {"name": "old"}]},
    "implementation repetition": {"main.implementation-repetitions": 3},
    "measurement repetition": {"main.measurement-repetitions": 7},
}


def facts(slot):
    specification = slot.specification
    seeds = specification.seed, specification.candidate.dataset_seed
    return slot.id, slot.observation_slot, slot.priority, slot.block_priority, seeds


@pytest.mark.parametrize("addition", ADDITIONS)
def test_an_addition_keeps_the_identities_seeds_and_order_of_existing_slots(addition):
    before, after = slots(), slots(ADDITIONS[addition])
    existing = {slot.id for slot in before}
    assert len(after) > len(before) == 18
    assert [facts(slot) for slot in after if slot.id in existing] == list(map(facts, before))


def test_an_unrelated_experiment_changes_nothing():
    assert slots({"experiments": [{**MAIN, "name": "first", "seed": 1}, MAIN]}) == slots()


def test_sequential_order_is_candidates_then_repetitions_then_measurements():
    changes = {
        "execution-policies.quiet.run-order": "sequential",
        "main.implementation-repetitions": 2,
    }
    assert [
        (s.specification.candidate, s.specification.implementation_repetition, s.measurement_index)
        for s in slots(changes)
    ] == list(itertools.product(experiment(changes).candidates, range(2), range(3)))


def test_randomized_order_finishes_each_block_before_the_next():
    blocks = [list(group) for _, group in itertools.groupby(slots(), lambda slot: slot.block)]
    assert [len(block) for block in blocks] == [3] * 6
    priorities = [(slot.block_priority, slot.priority) for slot in slots()]
    assert priorities == sorted(priorities)
    assert len({block[0].specification.candidate.implementation for block in blocks}) == 2


def test_blocks_follow_the_built_data_but_slot_identities_do_not():
    first, second = slots(data="00"), slots(data="ff")
    assert {slot.id for slot in first} == {slot.id for slot in second}
    assert not {slot.block_priority for slot in first} & {slot.block_priority for slot in second}


def test_equal_priorities_fall_back_on_block_fields_and_then_on_slot_identity():
    template = replace(slots()[0], block_priority="same")
    expected = [
        replace(template, block=Block(*fields), priority=priority, id=name)
        for fields in itertools.product("ab", "ab", (2, 10), (2, 10))
        for priority, name in [("0", "z"), ("1", "x"), ("1", "y")]
    ]
    assert randomized(reversed(expected)) == expected
    assert randomized([]) == []


def test_compared_implementations_and_their_measurements_share_one_seed():
    seeds = {}
    for slot in slots({"main.implementation-repetitions": 2, **ADDITIONS["problem configuration"]}):
        block = slot.block
        key = block.dataset_instance, block.problem_configuration, block.implementation_repetition
        assert seeds.setdefault(key, slot.specification.seed) == slot.specification.seed
    assert len(set(seeds.values())) == len(seeds) == 2 * 2 * 2


@pytest.mark.parametrize(
    ("changes", "changed"),
    [
        ({"main.seed": 12}, {"dataset", "implementation", "scheduling"}),
        ({"name": "renamed"}, {"scheduling"}),
        ({"datasets.words.function": "bench.py:other"}, {"dataset", "implementation"}),
        ({"main.dataset-parameters.words.count": 3}, {"dataset", "implementation"}),
        ({"main.problem-parameters.share": 0.1}, {"implementation"}),
        ({"implementations.scan.function": "bench.py:other"}, set()),
        ({"execution-policies.quiet.max-concurrency": 4}, set()),
    ],
)
def test_each_seed_changes_with_its_own_inputs_only(changes, changed):
    def seeds(changes):
        specifications = [slot.specification for slot in slots(changes)]
        return {
            "dataset": {each.candidate.dataset_seed for each in specifications},
            "implementation": {each.seed for each in specifications},
            "scheduling": experiment(changes).scheduling_seed,
        }

    before, after = seeds({}), seeds(changes)
    assert {role for role in before if before[role] != after[role]} == changed


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(st.integers(0, 2**53 - 1), st.integers(1, 2), st.integers(1, 11), st.integers(0, 2**53 - 1))
def test_the_fast_paths_equal_the_general_construction(seed, repetitions, measurements, index):
    changes = {
        "main.seed": seed,
        "main.implementation-repetitions": repetitions,
        "main.measurement-repetitions": measurements,
    }
    planned = experiment(changes)

    def expected_slot(specification, role, anchor):
        digest = bytes.fromhex(planned.scheduling_seed.derivation_digest)
        parts = [b"metewand-scheduling-priority-v1", digest, role["kind"].encode(), anchor]
        priority = sha256(b"\0".join(parts)).hexdigest()
        record = {"specification": specification, "scheduling_priority": priority, "role": role}
        return identity("logical-attempt-slot", record)

    for slot in slots(changes):
        specification, candidate = slot.specification, slot.specification.candidate
        inputs = {
            "dataset_configuration": candidate.dataset_configuration,
            "problem_configuration": candidate.problem_configuration,
        }
        repetition = {"implementation_repetition": specification.implementation_repetition}
        record = inputs | {
            "implementation_configuration": candidate.implementation_configuration,
            "execution_policy": planned.policy_id,
            "observation_policy": planned.observation_policy,
        }
        assert candidate.id == identity("logical-candidate", record)
        fields = inputs | repetition | {"experiment_seed": seed}
        assert specification.seed == derive_seed("implementation", fields)
        record = repetition | {
            "candidate": candidate.id,
            "implementation_seed": seed_record(specification.seed),
            "kind": "one_shot",
            "scientific_budget": "none",
        }
        assert specification.id == identity("logical-specification", record)
        record = {"specification": specification.id, "measurement_index": slot.measurement_index}
        assert slot.observation_slot == identity("logical-observation-slot", record)
        role = {"kind": "measured", "observation_slot": slot.observation_slot}
        assert slot.id == expected_slot(specification.id, role, slot.observation_slot.encode())
        role = {"kind": "warmup", "warmup_index": index}
        anchor = specification.id.encode() + b"\0" + index.to_bytes(8, "big")
        warmup = warmup_slot_id(planned, specification, index)
        assert warmup == expected_slot(specification.id, role, anchor)
        record = {"slot": slot.id, "retry_index": index}
        assert attempt_id(slot.id, index) == identity("attempt", record)
