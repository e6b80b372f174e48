import json
import os
from pathlib import Path

import pytest

from metewand_daemon.planning import identities
from metewand_daemon.protocol.records import Block, Seed
from tests.planning.manifests import experiment, slots


def vectors(name):
    if not os.environ.get("METEWAND_VECTORS"):
        pytest.skip("METEWAND_VECTORS names no directory of conformance vectors")
    loaded = json.loads((Path(os.environ["METEWAND_VECTORS"]) / f"{name}.json").read_text())
    assert loaded
    return loaded


def test_every_identity_vector_is_reproduced():
    for vector in vectors("identities"):
        assert identities.identity(vector["kind"], vector["record"]) == vector["identity"]


def test_a_manifest_gives_each_policy_vector():
    policies = [each for each in vectors("identities") if each["kind"] == "execution-policy"]
    assert policies
    for vector in policies:
        policy = {key.replace("_", "-"): value for key, value in vector["record"].items()}
        name = policy.pop("name")
        planned = experiment({f"execution-policies.{name}": policy, "main.execution-policy": name})
        assert planned.policy_record == {"id": vector["identity"], **vector["record"]}


def test_every_seed_vector_is_reproduced():
    derive = {
        "dataset": identities.dataset_seed,
        "implementation": identities.implementation_seed,
        "scheduling": lambda *fields: identities.scheduling_seed(*fields[:3]),
    }
    for vector in vectors("seeds"):
        seed = derive[vector["role"]](*vector["fields"].values())
        assert seed == Seed(vector["derivation_digest"], vector["value"])


def test_every_block_priority_vector_is_reproduced():
    for vector in vectors("block-priorities"):
        block = Block(*(vector[field] for field in Block.__struct_fields__))
        seed = Seed(vector["scheduling_seed_digest"], 0)
        assert identities.block_priority(seed, block) == vector["priority"]


def test_published_digests_hold():
    assert experiment().observation_policy == (
        "mw1-observation-policy-7ab610c92432eb64c53468035b88dd50d822ccf28213e385f51164bff0d2ff19"
    )
    assert identities.scheduling_seed("benchmark-v1", "scaling", 42).value == 1776954922000817
    block = Block(
        f"mw1-dataset-instance-{'01' * 32}", f"mw1-problem-configuration-{'02' * 32}", 1, 0
    )
    assert identities.block_priority(Seed("11" * 32, 0), block) == (
        "af022c3b38ee2884ffcd3daf97f480a9e8bf0582702d313474288834730e73c2"
    )


def test_stored_results_keep_their_names():
    """These come from this project's own definition records, which no vector covers."""
    first = slots()[0]
    assert first.id == (
        "mw1-logical-attempt-slot-62ffce95bc734a433f41445e2c7a01b6b5885523ac2756e8071450d233977244"
    )
    assert first.block_priority == (
        "43e2d5a93d0dc7a2fed7f2493ece185b41a09fe3cc87808559ac53f709a329cc"
    )


def test_an_artifact_covers_its_data_and_each_file_by_name():
    artifacts = [
        ("aa", {}),
        ("bb", {}),
        ("aa", {"x": "cc"}),
        ("aa", {"x": "dd"}),
        ("aa", {os.fsdecode(b"\xff"): "cc"}),
    ]
    assert len({identities.artifact_id(*artifact) for artifact in artifacts}) == len(artifacts)
