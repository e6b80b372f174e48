"""Derives identities, seeds and priorities, as SHA-256 over canonical JSON (RFC 8785).

Every byte hashed here is part of the version-1 formats. Changing one renames stored results.
"""

from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any

import msgspec
import rfc8785

from metewand_daemon.protocol.records import Block, Seed

IDENTITY_VERSION = 1
SCHEDULING_POLICY_VERSION = 1

Encoder = Callable[[Any], bytes]

canonical: Encoder = rfc8785.dumps

# Sorted JSON is canonical while there are no floats and the keys are ASCII. That holds for the
# records made for each candidate or attempt, where the general encoder would take most of the time.
_simple: Encoder = msgspec.json.Encoder(order="sorted").encode


def identity(kind: str, record: Mapping[str, Any], encode: Encoder = canonical) -> str:
    return _named(kind, encode({**record, "version": IDENTITY_VERSION}))


def _named(kind: str, body: bytes) -> str:
    return f"mw1-{kind}-{sha256(kind.encode() + bytes(1) + body).hexdigest()}"


def derive_seed(role: str, fields: dict[str, Any], encode: Encoder = canonical) -> Seed:
    digest = sha256(b"metewand-seed-v1\0%b\0%b" % (role.encode(), encode(fields))).digest()
    return Seed(digest.hex(), int.from_bytes(digest[:8]) >> 11)  # 53 bits: exact as a double


def seed_record(seed: Seed) -> dict[str, Any]:
    return msgspec.structs.asdict(seed)


def dataset_seed(definition: str, parameters: dict[str, Any], experiment_seed: int) -> Seed:
    fields = {
        "dataset_definition": definition,
        "dataset_parameters": parameters,
        "experiment_seed": experiment_seed,
    }
    return derive_seed("dataset", fields)


def implementation_seed(
    dataset_configuration: str, problem_configuration: str, experiment_seed: int, repetition: int
) -> Seed:
    """Derives the seed that all the implementations of one comparison share."""
    fields = {
        "dataset_configuration": dataset_configuration,
        "problem_configuration": problem_configuration,
        "experiment_seed": experiment_seed,
        "implementation_repetition": repetition,
    }
    return derive_seed("implementation", fields, _simple)


def scheduling_seed(benchmark: str, experiment: str, experiment_seed: int) -> Seed:
    fields = {
        "benchmark_name": benchmark,
        "experiment_name": experiment,
        "experiment_seed": experiment_seed,
        "scheduling_policy_version": SCHEDULING_POLICY_VERSION,
    }
    return derive_seed("scheduling", fields)


def candidate_id(
    dataset: str, problem: str, implementation: str, execution_policy: str, observation_policy: str
) -> str:
    record = {
        "dataset_configuration": dataset,
        "problem_configuration": problem,
        "implementation_configuration": implementation,
        "execution_policy": execution_policy,
        "observation_policy": observation_policy,
    }
    return identity("logical-candidate", record, _simple)


def specification_id(candidate: str, repetition: int, seed: Seed) -> str:
    record = {
        "candidate": candidate,
        "implementation_repetition": repetition,
        "implementation_seed": seed_record(seed),
        "kind": "one_shot",
        "scientific_budget": "none",
    }
    return identity("logical-specification", record, _simple)


# These two are made for every measured slot, so their canonical JSON is written out. An identity
# or a priority needs no escaping.
def observation_slot_id(specification: str, measurement_index: int) -> str:
    body = (
        f'{{"measurement_index":{measurement_index},"specification":"{specification}","version":1}}'
    )
    return _named("logical-observation-slot", body.encode())


def measured_slot_id(specification: str, priority: str, observation_slot: str) -> str:
    body = (
        f'{{"role":{{"kind":"measured","observation_slot":"{observation_slot}"}},'
        f'"scheduling_priority":"{priority}","specification":"{specification}","version":1}}'
    )
    return _named("logical-attempt-slot", body.encode())


def warmup_slot_id(specification: str, priority: str, index: int) -> str:
    role = {"kind": "warmup", "warmup_index": index}
    record = {"specification": specification, "scheduling_priority": priority, "role": role}
    return identity("logical-attempt-slot", record, _simple)


def attempt_id(slot_id: str, retry_index: int) -> str:
    return identity("attempt", {"slot": slot_id, "retry_index": retry_index}, _simple)


def artifact_id(data_digest: str, files: Mapping[str, str]) -> str:
    """Identifies a built dataset by the SHA-256 of its encoded data and of each file."""
    # A file's name need not be valid UTF-8, which canonical JSON must be.
    named = {path.encode(errors="backslashreplace").decode(): sha for path, sha in files.items()}
    return identity("artifact", {"data": data_digest, "files": named})


# A dataset declares no schema for its data, so every instance names the one that allows anything.
DATASET_OUTPUT_SCHEMA = identity("schema", {"schema": {}})


def dataset_instance_id(artifact: str, dataset_configuration: str) -> str:
    record = {
        "artifact": artifact,
        "configuration": dataset_configuration,
        "output_schema": DATASET_OUTPUT_SCHEMA,
    }
    return identity("dataset-instance", record)


def measured_priority(seed: Seed, observation_slot: str) -> str:
    return _priority(seed, b"measured", observation_slot.encode())


def warmup_priority(seed: Seed, specification: str, index: int) -> str:
    return _priority(seed, b"warmup", specification.encode(), index.to_bytes(8))


def block_priority(seed: Seed, block: Block) -> str:
    return _priority(
        seed,
        b"block",
        block.dataset_instance.encode(),
        block.problem_configuration.encode(),
        block.implementation_repetition.to_bytes(8),
        block.measurement_index.to_bytes(8),
    )


def lineup_priority(seed: Seed, candidate: str, repetition: int, round_index: int) -> str:
    numbers = repetition.to_bytes(8), round_index.to_bytes(8)
    return _priority(seed, b"lineup", candidate.encode(), *numbers)


def hash_seed(seed: Seed, round_index: int) -> int:
    """Derives a round's PYTHONHASHSEED. It is never 0, which would turn the hashing's salt off."""
    return int(_priority(seed, b"hash-seed", round_index.to_bytes(8)), 16) % (2**32 - 1) + 1


def _priority(seed: Seed, *parts: bytes) -> str:
    """Hashes the parts to lowercase hex, which sorts as the bytes do."""
    digest = bytes.fromhex(seed.derivation_digest)
    return sha256(b"\0".join((b"metewand-scheduling-priority-v1", digest, *parts))).hexdigest()
