import jsonschema
import pytest

from metewand_daemon.errors import ManifestError
from metewand_daemon.planning.document import parse
from metewand_daemon.planning.encoding import decode_manifest, encode_manifest
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.planning.schema import manifest_schema
from tests.planning.manifests import TEXT, read

SHORT = """\
version: 1
name: 2026
implementations: {a: {function: bench.py:a}, b: {function: bench.py:b}}
"""


def planned(directory, text):
    jsonschema.validate(parse(text.encode()).value, manifest_schema())
    manifest = read(directory, text)
    assert decode_manifest(encode_manifest(manifest)) == manifest
    (experiment,) = make_plan(manifest).experiments
    assert (experiment.policy.run_order, experiment.measurement_repetitions) == ("paired", "auto")
    return experiment


def test_three_lines_compare_the_implementations_until_sure(tmp_path):
    experiment = planned(tmp_path, SHORT)
    assert experiment.name == "2026"
    assert [it.implementation for it in experiment.candidates] == ["a", "b"]
    assert planned(tmp_path, SHORT + "experiments:\ndatasets:\n") == experiment


def test_the_sections_that_are_there_are_used(tmp_path):
    text = TEXT.partition("experiments:")[0].replace("    run-order: randomized\n", "")
    experiment = planned(tmp_path, text)
    assert experiment.policy.warmup_runs == 2 and len(experiment.candidates) == 4
    assert {(it.dataset, it.problem) for it in experiment.candidates} == {("words", "find")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SHORT + "problems: {p: {}, q: {}}", ":4: problems has several entries"),
        (SHORT + "execution-policies: {p: {run-order: randomized}}", ':4: .* needs "experiments"'),
        (SHORT + "execution-policies: {p: {max-concurrency: 2}}", ":4: .* can't go with paired"),
        (SHORT + "execution-policies: [p]", ":4: execution-policies is a list"),
        (SHORT + "execution-policies: {p: 3}", ":4: execution-policies.p is 3"),
        (SHORT + "datasets: {d: {}}", ':4: datasets.d needs "function"'),
        (SHORT + "experiment: []", ':4: unknown key "experiment"'),
        (SHORT + "experiments: [{name: x}]", 'needs the key "datasets"'),
        (SHORT.replace(":a}", ":a, parameters: {n: integer}}"), "defaults to has no value for"),
        ("version: 1\nname: x\nimplementations:", ":3: implementations is empty"),
        ("version: 1\nname: x", 'needs the key "implementations"'),
        (SHORT.replace("name: 2026\n", ""), 'the manifest needs the key "name"'),
    ],
)
def test_an_error_speaks_of_what_the_file_holds(tmp_path, text, message):
    with pytest.raises(ManifestError, match=message):
        read(tmp_path, text)
