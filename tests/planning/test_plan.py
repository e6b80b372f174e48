import pytest

from metewand_daemon.errors import LimitExceeded, UsageError
from metewand_daemon.planning.configurations import definition_record, reference_dataset
from metewand_daemon.planning.plan import count_slots, describe, make_plan
from tests.planning.manifests import REMOVE, document, experiment, manifest

MAIN = document()["experiments"][0]
TWO = {"experiments": [MAIN, {**MAIN, "name": "other"}]}


def names(plan):
    return [each.name for each in plan.experiments]


def test_expansion_follows_the_authored_lists_with_the_last_name_varying_fastest():
    planned = experiment(
        {
            "datasets.words.parameters.alphabet": {"type": "string", "grid": ["b", "a"]},
            "main.problem-parameters.share": {"grid": [0.9, 0.1]},
            "main.implementations": ["index", "scan"],
        }
    )
    assert [
        (each.parameters.dataset, each.parameters.problem, each.parameters.implementation)
        for each in planned.candidates
    ] == [
        ({"alphabet": alphabet, "count": count}, {"share": share}, implementation)
        for alphabet in "ba"
        for count in (10, 20)
        for share in (0.9, 0.1)
        for implementation in ({"width": 2}, {"width": 8}, {})
    ]


def test_a_case_replaces_the_experiment_which_replaces_the_declaration():
    cases = [
        {"name": "inherits"},
        {"name": "own", "implementation-parameters": {"index": {"width": {"value": 5}}}},
    ]
    planned = experiment(
        {
            "main.implementations": ["index"],
            "main.dataset-parameters.words.count": 7,
            "main.cases": cases,
        }
    )
    assert [
        (each.case, each.parameters.dataset["count"], each.parameters.implementation["width"])
        for each in planned.candidates
    ] == [("inherits", 7, 2), ("inherits", 7, 8), ("own", 7, 5)]


def test_a_parameter_arrives_in_its_declared_type_and_an_unset_optional_one_is_absent():
    declared = {
        "rate": {"type": "number", "default": 1},
        "rates": {"type": "array", "items": "number", "default": [1]},
        "size": {"type": "integer", "default": 1e3},
        "unset": {"type": "string", "optional": True},
    }
    candidate = experiment({"problems.find.parameters": declared}).candidates[0]
    assert repr(candidate.parameters.problem) == "{'rate': 1.0, 'rates': [1.0], 'size': 1000}"


def test_counts_multiply_but_one_grid_never_multiplies_another_implementation():
    changes = {"main.implementation-repetitions": 5}
    planned = experiment(changes)
    assert len(planned.candidates) == 2 * 3
    assert planned.measured_slots == count_slots(manifest(changes)) == 2 * 3 * 5 * 3
    assert planned.warmup_slots == 2 * 3 * 5 * 2


def test_experiments_are_chosen_by_name_or_by_default_and_keep_their_order():
    assert names(make_plan(manifest(TWO))) == ["main", "other"]
    preferring = manifest({**TWO, "default-experiment": "other"})
    assert names(make_plan(preferring)) == ["other"]
    assert names(make_plan(preferring, ["other", "main", "other"])) == ["main", "other"]
    with pytest.raises(UsageError, match='Did you mean "other"'):
        make_plan(preferring, ["ohter"])


def test_the_slot_limit_applies_to_the_experiments_of_one_run():
    large = [{**each, "measurement-repetitions": 100_000} for each in TWO["experiments"]]
    both = manifest({"experiments": large})
    assert count_slots(both, ["main"]) == 600_000
    with pytest.raises(LimitExceeded, match="1,200,000 measured slots"):
        make_plan(both)


def test_the_bound_changes_candidates_and_the_manifest_hash_but_no_seed():
    changes = {"execution-policies.quiet.max-concurrency": 2}
    assert make_plan(manifest(changes)).manifest_hash != make_plan(manifest()).manifest_hash
    assert experiment(changes).scheduling_seed == experiment().scheduling_seed
    for before, after in zip(experiment().candidates, experiment(changes).candidates, strict=True):
        assert before.id != after.id
        assert before.dataset_seed == after.dataset_seed


def test_an_experiment_without_a_policy_gets_the_one_named_default():
    unnamed = {"main.execution-policy": REMOVE}
    record = experiment({**unnamed, "execution-policies.default.cpus": 1}).policy_record
    assert record["id"] == (
        "mw1-execution-policy-a7cb0d75d97d065c897a3858debfb8cea2769abb7ab7d5cb80eda49eeffbf486"
    )
    assert experiment(unnamed).policy_record == {
        **record,
        "cpus": None,
        "id": experiment(unnamed).policy_id,
    }


def test_the_same_function_under_two_names_is_two_candidates():
    planned = experiment(
        {
            "implementations.again.function": "bench.py:scan",
            "main.implementations": ["scan", "again", "index"],
        }
    )
    assert len({candidate.id for candidate in planned.candidates}) == 8


def test_a_definition_leaves_out_grids_defaults_and_unset_keys():
    assert definition_record("find", manifest().problems["find"]) == {
        "name": "find",
        "parameters": {"share": {"type": "number"}},
        "result": {"places": {"type": "array", "items": {"type": "integer"}}},
        "metrics": {"missed": {"type": "integer"}},
        "evaluator": {"function": "bench.py:evaluate"},
    }


def test_an_environment_changes_the_implementation_but_not_the_data():
    before = experiment().candidates[0]
    after = experiment({"environments.default.environment-variables.A": "1"}).candidates[0]
    assert before.implementation_configuration != after.implementation_configuration
    assert before.dataset_configuration == after.dataset_configuration


def test_a_reference_case_holds_its_data_or_names_a_dataset():
    cases = [{"dataset": data, "result": {"places": []}} for data in (["a"], "text", "words")]
    loaded = manifest({"problems.find.reference-cases": cases})
    *inline, named = (
        reference_dataset(loaded, case) for case in loaded.problems["find"].reference_cases
    )
    assert inline == [None, None]
    assert (named.name, named.parameters) == ("words", {"count": 10})
    assert named.seed == experiment({"main.seed": REMOVE}).candidates[0].dataset_seed


def test_the_description_shows_the_bound_the_counts_and_each_candidate():
    described = describe(make_plan(manifest()))
    [main] = described["experiments"]
    assert described["benchmark"] == "search"
    assert (main["measured_slots"], main["warmup_slots"]) == (18, 12)
    assert main["execution_policy"]["max_concurrency"] == 1
    assert main["scheduling_seed"].keys() == {"derivation_digest", "value"}
    assert main["candidates"][1]["parameters"] == {
        "dataset": {"count": 10},
        "problem": {"share": 0.5},
        "implementation": {"width": 2},
    }
