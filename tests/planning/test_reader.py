import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metewand_daemon.errors import ManifestError
from metewand_daemon.planning.encoding import decode_manifest, encode_manifest
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.planning.reader import read_manifest
from tests.planning.manifests import TEXT, document, edited, manifest, read

WIDTH = "{type: integer, default: 4}"
OVERRIDE = "{index: {width: {grid: [2, 8]}}}"
METRICS = "    metrics: {missed: integer}\n"
EVALUATOR = "    evaluator: {function: bench.py:evaluate}\n"
SCAN = "{function: bench.py:scan}"
WARMUPS = "warmup-runs: 2"
SEED = "seed: 11"


def with_semantics(text):
    return edited(METRICS, f"{METRICS}    semantics: {text}\n")


def refusal(directory, content):
    with pytest.raises(ManifestError) as raised:
        read(directory, content)
    return str(raised.value).removeprefix(f"{directory}/")


def test_an_error_names_the_place_the_cause_and_the_way_out(tmp_path):
    assert refusal(tmp_path, edited("warmup-runs", "warmup-run")) == (
        'metewand.yaml:24: unknown key "warmup-run" in execution-policies.quiet. '
        'Did you mean "warmup-runs"?'
    )


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("version: 1", "version: 2", 1, "version is 2, not 1"),
        ("version: 1", "version: true", 1, "not an integer"),
        ("version: 1", 'version: "1"', 1, "without quotes"),
        ("name: search\n", "", 1, 'needs the key "name"'),
        ("name: search", "name:", 2, "name has no value"),
        ("name: search", "name:\u00a0search", 2, "no-break space"),
        ("name: search", 'name: "a\\e[2J"', 2, r'"a\x1b[2J", not a name'),
        ("name: search", 'name: "\\ud800"', 2, "surrogate"),
        ("name: search", 'name: "\\U99999999"', 2, "escape"),
        ("name: search", "name: a\x07", 2, "U+0007"),
        ("name: search", "name: !!python/name:os.getcwd x", 2, "the tag"),
        ("name: search", "name: search\n---\nname: other", 3, "second document"),
        ("name: search", "name: search\ndefault-experiment: man", 3, 'Did you mean "main"?'),
        ("name: search", "name: search\nworker-timeouts: {hello: soon}", 3, "not a duration"),
        ("  words:", "\twords:", 4, "a tab"),
        ("    function: bench.py:generate\n", "", 4, '"function", "files" or both'),
        ("bench.py:generate", "bench.py", 5, "FILE.py:NAME"),
        ("bench.py:generate", "bnech.py:generate", 5, 'Did you mean "bench.py"?'),
        ("function: bench.py:generate", "files: [data/*.csv]", 5, "matches no file"),
        ("function: bench.py:generate", "files: [*.csv]", 5, "put it in quotes"),
        ("[10, 20]", "[10, 0]", 7, "grid[1] is 0, below the minimum of 1"),
        ("[10, 20]", "[10, 1e1]", 7, "identical candidates"),
        ("[10, 20]", "[]", 7, "has length 0"),
        ("[10, 20]", "[1e300]", 7, "safe integers"),
        ("[10, 20]", "[10], default: 1", 7, "Keep one"),
        ("minimum: 1", "minimun: 1", 7, 'Did you mean "minimum"?'),
        ("minimum: 1", "minimum: one", 7, "not a number"),
        ("minimum: 1", "minimum: 1, maximum: 0", 7, "no value can fit"),
        ("minimum: 1", "minLength: 1", 7, "applies to string and bytes fields"),
        ("default: 0.5", "default: .inf", 11, "finite"),
        ("default: 0.5", "default: 1e999", 11, "finite"),
        ("type: number", "type: float", 11, 'Did you mean "number"?'),
        ("items: integer", "items: {type: integer, optional: true}", 12, "out of place"),
        ("missed: integer", "missed: {type: integer, default: 0}", 13, "only parameters"),
        ("missed: integer", "missed: {type: string, pattern: '('}", 13, "regular expression"),
        (EVALUATOR, "", 13, 'needs an "evaluator"'),
        (METRICS, METRICS + "    reference-cases: [{result: {places: [x]}}]\n", 14, '[0] is "x"'),
        (SCAN, "{function: bench.py:scan, environment: gpu}", 16, 'unknown environment "gpu"'),
        (SCAN, "{function: bench.py:scan, sources: [lib/**]}", 16, "matches no file"),
        (SCAN, "{function: bench.py:scan", 17, "starts on line 16"),
        (WIDTH, "4", 20, "declared with its type"),
        (WIDTH, f"{WIDTH}\n      depth: integer", 27, "implementation-parameters.index.depth"),
        ("randomized", "randomised", 23, 'Did you mean "randomized"?'),
        (WARMUPS, "warmup_runs: 2", 24, 'Did you mean "warmup-runs"?'),
        (WARMUPS, "worker-reuse: yes", 24, "Write true or false"),
        (WARMUPS, "max-concurrency: 0", 24, "below the minimum of 1"),
        (WARMUPS, "max-concurrency: 1.5", 24, "not an integer"),
        (WARMUPS, "max-concurrency: 9007199254740992", 24, "safe integers"),
        (WARMUPS, "timeout: 30", 24, "has no unit"),
        (WARMUPS, "timeout: 0 s", 24, "nothing can meet"),
        (WARMUPS, "memory: 8G", 24, "not a size"),
        (WARMUPS, f"{WARMUPS}\n    timing-scope: cold_end_to_end", 24, "can't go with"),
        (WARMUPS, "timing-scope: execute_only", 31, "problems.find.allowed-timing-scopes"),
        ("[words]", "words", 28, "square brackets"),
        ("[words]", "[]", 28, "is empty"),
        ("[scan, index]", "\n      - index\n      - scna", 31, 'Did you mean "scan"?'),
        ("[scan, index]", "[scan, index, scan]", 29, "identical candidates"),
        ("[scan, index]", "[scan]", 30, "would have no effect"),
        (OVERRIDE, "{index: {width: [2, 8]}}", 30, "ambiguous"),
        (OVERRIDE, "{index: {width: {value: 1, grid: [2]}}}", 30, "exactly one"),
        (OVERRIDE, "{index: {widht: 2}}", 30, 'Did you mean "width"?'),
        (OVERRIDE, "{index: {width: true}}", 30, "is true, not an integer"),
        (SEED, f"{SEED}\n    seed: 12", 34, 'duplicate key "seed", first used on line 33'),
        (SEED, "seed: " + "9" * 5000, 33, "safe integers"),
        (SEED, "cases:\n      - name: a\n      - name: a", 35, '"a" twice'),
        (SEED, "cases:\n      - name: a\n      - name: b", 35, "identical candidate"),
    ],
    ids=lambda value: str(value).strip()[:30],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, old, new, line, cause):
    message = refusal(tmp_path, edited(old, new))
    assert message.startswith(f"metewand.yaml:{line}: ")
    assert cause in message


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        f"%YAML 1.2\n---\n{TEXT}...\n",
        f"---\n{TEXT}---\n",
        json.dumps(document()),
        edited(WARMUPS, f"{WARMUPS}\n    max-concurrency: 1\n    timeout: null"),
        TEXT + "    cases:\nenvironments:\n",
        edited("[10, 20]", "[1e1, 20.0]"),
        edited(WARMUPS, "<<: [{warmup-runs: 2}, {warmup-runs: 5, run-order: sequential}]"),
    ],
    ids=range(10),
)
def test_the_way_a_manifest_is_saved_or_spelled_does_not_change_its_plan(tmp_path, content):
    assert make_plan(read(tmp_path, content)) == make_plan(read(tmp_path))


def test_scalars_are_read_as_yaml_1_2(tmp_path):
    written = (
        '[1e-3, no, on, 2026-01-01, 1:30, 010, 0x10, 1_000, 1_0, "1", !!str 1, ~, "\\ud83d\\ude00"]'
    )
    values = read(tmp_path, with_semantics(written)).problems["find"].semantics
    assert values == [
        0.001,
        "no",
        "on",
        "2026-01-01",
        "1:30",
        10,
        16,
        1000,
        "1_0",
        "1",
        "1",
        None,
        "😀",
    ]


def test_a_number_where_text_belongs_is_kept_as_written(tmp_path):
    text = (
        TEXT + "environments: {default: {environment-variables: {A: 1, B: 3.10, C: 007, D: True}}}"
    )
    variables = read(tmp_path, text).environments["default"].environment_variables
    assert variables == {"A": "1", "B": "3.10", "C": "007", "D": "True"}


def test_an_anchor_serves_two_declarations_of_different_types(tmp_path):
    text = edited(OVERRIDE, "{index: {width: &both {grid: [2, 8]}}}")
    text += "    problem-parameters: {share: *both}\n"
    parameters = make_plan(read(tmp_path, text)).experiments[0].candidates[1].parameters
    assert repr([parameters.problem, parameters.implementation]) == "[{'share': 2.0}, {'width': 2}]"


def test_a_dataset_of_files_needs_no_function(tmp_path):
    (tmp_path / "data" / "deep").mkdir(parents=True)
    (tmp_path / "data" / "deep" / "a[1].csv").touch()
    files = 'files: ["data/**/*.csv", "data/deep/a[1].csv", data]'
    dataset = read(tmp_path, edited("function: bench.py:generate", files)).datasets["words"]
    assert (dataset.function, len(dataset.files)) == (None, 3)


def test_a_file_that_is_no_manifest_is_refused(tmp_path):
    assert "is empty" in refusal(tmp_path, "# later\n")
    assert "not a mapping" in refusal(tmp_path, "- a\n")
    assert refusal(tmp_path, edited("main", "café").encode("latin-1")).startswith(
        "metewand.yaml:26: this line is not valid UTF-8"
    )
    with pytest.raises(ManifestError, match="metewand init"):
        read_manifest(tmp_path / "absent.yaml")
    with pytest.raises(ManifestError, match="Is a directory"):
        read_manifest(tmp_path)


def test_size_is_limited(tmp_path):
    assert "size limit of 4 MiB" in refusal(tmp_path, TEXT + "#" * 4 * 2**20)


def test_nesting_is_limited_and_the_deepest_manifest_still_reaches_the_daemon(tmp_path):
    def nested(levels):  # the field `places` is the fifth level
        field = "{type: array, items: " * (levels - 4) + "integer" + "}" * (levels - 4)
        return edited("{type: array, items: integer}", field)

    deepest = read(tmp_path, nested(24))
    assert decode_manifest(encode_manifest(deepest)) == deepest
    assert "12: the nesting is past the limit of 24" in refusal(tmp_path, nested(25))
    assert "limit of 24" in refusal(tmp_path, with_semantics("[" * 100_000))


def test_alias_expansion_is_limited(tmp_path):
    rungs = [f"&a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    assert "alias expansion" in refusal(tmp_path, with_semantics(f"[&a0 x, {', '.join(rungs)}]"))
    long = f"[&a {'x' * 10_000}{', *a' * 500}]"
    assert "alias expansion" in refusal(tmp_path, with_semantics(long))
    assert "no complete anchor" in refusal(tmp_path, with_semantics("&a [*a]"))


def test_slots_are_counted_before_any_is_made(tmp_path):
    axes = "".join(f"\n      p{n}: {{type: integer, grid: {list(range(10))}}}" for n in range(12))
    message = refusal(tmp_path, edited(WIDTH, WIDTH + axes))
    assert "12,000,000,000,006 measured slots, past the limit of 1,000,000" in message


def test_the_encoded_manifest_keeps_types_and_order():
    sent = manifest({"problems.find.semantics": {"z": 1.0, "a": 1, "big": 1e20}})
    received = decode_manifest(encode_manifest(sent))
    assert repr(received) == repr(sent)
    assert repr(received.problems["find"].semantics) == "{'z': 1.0, 'a': 1, 'big': 1e+20}"
    assert list(received.implementations) == ["scan", "index"]


@pytest.mark.parametrize(
    "data", [b"", b'"\xff"', b"[]", b"[" * 100_000, b"[" * 30 + b"]" * 30], ids=range(5)
)
def test_the_daemon_refuses_bytes_that_are_no_manifest(data):
    with pytest.raises(ManifestError):
        decode_manifest(data)


def test_the_daemon_names_the_keys_of_a_mistake():
    with pytest.raises(
        ManifestError, match=r'^unknown dataset "word" in experiments\[0\].datasets'
    ):
        manifest({"main.datasets": ["word"]})


def test_the_daemon_plans_without_a_yaml_parser():
    script = (
        "import sys, metewand_daemon.planning.schedule, metewand_daemon.planning.encoding as m;"
        "m.decode_manifest(sys.stdin.buffer.read()); print('ruamel.yaml' in sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script], input=encode_manifest(manifest())
    )
    assert printed == b"False\n"


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


WORDS = st.sampled_from(["type", "grid", "value", "items", "name", "array", "object", "words", ""])
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
COMPLETE = encode_manifest(manifest())


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.data(), JUNK)
def test_any_value_in_any_place_is_planned_or_refused_and_never_crashes(data, junk):
    root = json.loads(COMPLETE)
    spots = list(places(root))
    container, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    container[key] = junk
    try:
        accepted = decode_manifest(json.dumps(root).encode())
    except ManifestError:
        return
    assert make_plan(decode_manifest(encode_manifest(accepted))) == make_plan(accepted)


def test_the_manual_starts_with_valid_manifests(tmp_path):
    page = (Path(__file__).parents[2] / "docs/benchmarks/manifest.md").read_text()
    examples = re.findall(r"```yaml\n(version: .*?)```", page, re.DOTALL)
    plans = [make_plan(read(tmp_path, example)) for example in examples]
    assert [len(plan.experiments[0].candidates) for plan in plans] == [2, 6]
