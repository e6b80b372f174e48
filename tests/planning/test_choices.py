import json
import os

import pytest

from metewand_daemon.errors import UsageError
from metewand_daemon.planning.encoding import decode_manifest, encode_manifest
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.planning.reader import read_requested
from metewand_daemon.protocol.run_request import make_request
from tests.planning.manifests import REMOVE, document

UNSTATED = {"main.measurement-repetitions": REMOVE, "execution-policies.quiet.run-order": REMOVE}


@pytest.fixture
def planned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bench.py").touch()

    def plan(content, **options):
        (tmp_path / "metewand.yaml").write_text(json.dumps(content))
        request = make_request(**options)
        stored = decode_manifest(encode_manifest(read_requested(request)))
        return make_plan(stored, request.experiments).experiments

    return plan


def with_second_experiment(changes=None):
    content = document(changes)
    second = {"name": "second", "problem": "find", "datasets": ["words"]}
    second |= {"implementations": ["scan"], "execution-policy": "quiet"}
    content["experiments"].append(second | {"measurement-repetitions": 7})
    return content


def design(experiment):
    return experiment.policy.run_order, experiment.measurement_repetitions


def test_options_are_read_as_people_write_them():
    request = make_request(
        ["tests", "b.py"], against="main", fail_if_slower=" 2.5 % ", fail_if_bigger="0%", budget=90
    )
    assert (request.manifest, request.suites[1]) == (None, os.path.abspath("b.py"))
    assert (request.fail_if_slower, request.fail_if_bigger, request.budget) == (0.025, 0, 90)
    request = make_request(["a/b.yml"], repetitions="12", budget="2min", datasets="one")
    assert (str(request.manifest_path), request.suites) == ("a/b.yml", [])
    assert (request.repetitions, request.budget, request.datasets) == (12, 120, ["one"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fail_if_slower": "5", "against": "main"}, "--fail-if-slower: '5' is not a percentage"),
        ({"fail_if_bigger": "5%"}, "--fail-if-bigger needs --against"),
        ({"repetitions": 0}, "neither a whole number from 1 nor auto"),
        ({"precision": "0%"}, "no number of rounds"),
        ({"budget": "30"}, '--budget: "30" has no unit'),
        ({"budget": 0}, "no time at all"),
        ({"paths": ["a.yaml", "tests"]}, "one manifest, or else suites"),
        ({"paths": ["a.yaml"], "manifest": "b.yaml"}, "one manifest, or else suites"),
        ({"keyword": "scan"}, "use --implementation"),
        ({"precision": "1%"}, "Use `--repetitions auto`"),
        ({"budget": "1s", "repetitions": 9}, "Use `--repetitions auto`"),
        ({"implementations": ["scna"]}, 'implementation "scna". Did you mean "scan"'),
        ({"datasets": ["word"]}, 'dataset "word". Did you mean "words"'),
        (
            {"implementations": ["index"], "experiments": ["main", "second"]},
            'nothing of .*"second"',
        ),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(planned, options, message):
    with pytest.raises(UsageError, match=message):
        planned(with_second_experiment(), **options)


def test_a_part_keeps_its_candidates_identities(planned):
    whole, _ = planned(with_second_experiment())
    (part,) = planned(with_second_experiment(), implementations=["index"])
    assert part.candidates == [it for it in whole.candidates if it.implementation == "index"]
    first, second = planned(with_second_experiment(), implementations=["scan"], datasets=["words"])
    assert first.candidates == [it for it in whole.candidates if it.implementation == "scan"]
    assert len(second.candidates) == 2


def test_auto_brings_paired_order_where_the_policy_allows_it(planned):
    (auto,) = planned(document(), repetitions="auto", precision="0.7%")
    assert (*design(auto), auto.precision, auto.policy.warmup_runs) == ("paired", "auto", 0.007, 2)
    assert design(*planned(document(), repetitions=8)) == ("randomized", 8)
    with pytest.raises(UsageError, match="max-concurrency: 2"):
        planned(document({"execution-policies.quiet.max-concurrency": 2}), repetitions="auto")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ("paired", "auto")),
        ({"execution-policies.quiet.run-order": "paired"}, ("paired", "auto")),
        ({"execution-policies.quiet.run-order": "sequential"}, ("sequential", 1)),
        ({"main.measurement-repetitions": 1}, ("sequential", 1)),
        ({"execution-policies.quiet.max-concurrency": 2}, ("sequential", 1)),
    ],
)
def test_a_gate_designs_only_what_the_manifest_leaves_open(planned, changes, expected):
    content = document(UNSTATED)
    for path, value in changes.items():
        *parents, key = path.split(".")
        is_main = parents == ["main"]
        (content["experiments"][0] if is_main else content[parents[0]]["quiet"])[key] = value
    assert design(*planned(content, against="main")) == expected


def test_an_experiment_that_shares_the_policy_keeps_its_order(planned):
    content = with_second_experiment(UNSTATED)
    assert [*map(design, planned(content, against="v1"))] == [("paired", "auto"), ("sequential", 7)]
    assert [*map(design, planned(content))] == [("sequential", 1), ("sequential", 7)]
