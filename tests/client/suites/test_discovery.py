import os

import pytest

from metewand_daemon.client.suites.discovery import own_paths, suites_at, with_suites
from metewand_daemon.client.suites.keywords import matcher
from metewand_daemon.errors import ManifestError, UsageError
from metewand_daemon.protocol.run_request import RunRequest

PYTEST = "def test_it(data,\n    benchmark: Fixture): ..."
ASV = "def time_it(): ..."
PYPERF = (
    "from pyperf import Runner\ndef time_it(loops): ...\nRunner().bench_time_func('a', time_it)"
)
LIBRARY = {"lib/__init__.py": "def time_left(): ...", "tests/test_lib.py": "def test_it(): ..."}


def lay_out(root, files):
    for name, text in (LIBRARY | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("files", "chosen", "kind", "own"),
    [
        ({"bench/test_a.py": PYTEST}, "bench", "pytest", "bench"),
        ({"tests/test_speed.py": PYTEST}, "tests/test_speed.py", "pytest", "tests"),
        ({"lib/test_speed.py": PYTEST}, "lib/test_speed.py", "pytest", "lib/test_speed.py"),
        ({"lib/benchmarks/a.py": PYPERF}, "lib/benchmarks", "pyperf", "lib/benchmarks"),
        ({"benchmarks/a.py": ASV}, "benchmarks", "asv", "benchmarks"),
        (
            {"x/asv.conf.json": "{}", "x/benchmarks/a.py": ASV},
            "x/benchmarks",
            "asv",
            "x/benchmarks",
        ),
    ],
)
def test_a_suite_is_found_and_never_claims_the_library(tmp_path, files, chosen, kind, own):
    lay_out(tmp_path, files | {".venv/bench/test_a.py": PYTEST})
    top = str(tmp_path)

    paths = with_suites(RunRequest(directory=top)).suites

    assert [os.path.relpath(it, top) for it in paths] == [chosen]
    for named in (paths, [top]):
        suites = suites_at(named, top)
        assert [it.suite.kind for it in suites] == [kind]
        assert own_paths(suites, top) == [f"{top}/{own}"]


def test_a_manifest_comes_first_and_nothing_at_all_is_an_error(tmp_path):
    request = RunRequest(directory=str(tmp_path))
    lay_out(tmp_path, {})
    with pytest.raises(ManifestError, match="no suite"):
        with_suites(request)
    lay_out(tmp_path, {"bench/test_a.py": PYTEST, "metewand.yaml": ""})
    assert with_suites(request) == request
    with pytest.raises(UsageError, match="-k selects from a suite"):
        with_suites(RunRequest(directory=str(tmp_path), keyword="a"))


def test_keywords_match_parts_of_names():
    is_wanted = matcher("Parse and not (slow or 'a')")
    names = "m.time_parse", "m.time_parse_slow", "m.time_parse('a')", "m.time_dump"
    assert [*filter(is_wanted, names)] == ["m.time_parse"]
    pasted = matcher("(m.time_parse('a') or time_add('Grid (2, 3)')) and not(slow)")
    names += "m.time_add('Grid (2, 3)')", "m.time_add('Grid (2, 4)')"
    assert [*filter(pasted, names)] == ["m.time_parse('a')", "m.time_add('Grid (2, 3)')"]
    for bad in ("a b", "a and", "time (1)", "()"):
        with pytest.raises(UsageError, match="is no expression"):
            matcher(bad)
