"""Which code each side of a gate gets: kept files, new benchmarks, builds and the interpreter."""

import json
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
from msgspec.structs import replace

from metewand_daemon.client.runs import bundle_run
from metewand_daemon.client.sides import interpreters, maker, python_for, subject_side
from metewand_daemon.errors import BuildFailed, UsageError
from metewand_daemon.protocol.machine_lock import MachineLock
from metewand_daemon.protocol.run_request import RunRequest, make_request
from metewand_worker.loading.sources import SideProvenance
from tests.repositories import commit_all, git, sibling_environment
from tests.worker.snapshot_runner import Failed, run, snapshot_entry, write

PYPROJECT = """
    [project]
    name = "lib"
    version = "0"
    [build-system]
    requires = []
    build-backend = "backend"
    backend-path = ["."]
"""

# It needs nothing installed. What it generates stands in for compiled code.
BACKEND = """
    import pathlib, subprocess, zipfile

    def build_wheel(directory, config_settings=None, metadata_directory=None):
        tag = subprocess.check_output(["git", "describe"], text=True).strip()
        number = int(pathlib.Path("number.txt").read_text())
        with zipfile.ZipFile(f"{directory}/lib-0-py3-none-any.whl", "w") as wheel:
            wheel.writestr("lib/__init__.py", pathlib.Path("lib/__init__.py").read_text())
            wheel.writestr("lib/built.py", f"print('{tag}', {number})")
            info = "lib-0.dist-info"
            wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: lib\\nVersion: 0\\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
            wheel.writestr(f"{info}/RECORD", "")
        return "lib-0-py3-none-any.whl"
"""


def write_manifest(farm, *functions):
    experiment = {"name": "e", "problem": "p", "datasets": ["d"], "measurement-repetitions": 5}
    manifest = {
        "version": 1,
        "name": "sides",
        "datasets": {"d": {"function": "data.py:generate"}},
        "problems": {"p": {"evaluator": {"function": "data.py:evaluate"}}},
        "implementations": {it.partition(":")[2]: {"function": it} for it in functions},
        "execution-policies": {"default": {"run-order": "randomized"}},
        "experiments": [experiment | {"implementations": [it.split(":")[1] for it in functions]}],
    }
    farm.write("metewand.yaml", json.dumps(manifest))
    farm.write(
        "data.py",
        """
        def generate(context): pass
        def evaluate(data, result, context): return {"said": result}
        """,
    )


def said_by_side(farm):
    records = map(json.loads, farm.cli("export").stdout.splitlines())
    return {it["implementation"]: it["metrics"].get("said", it["status"]) for it in records}


def test_a_lighter_benchmark_hides_no_slowdown_and_a_new_one_fails_no_gate(farm):
    bench = """
        import time, lib

        def loop(data, context):
            time.sleep({loops} * lib.SECONDS)
            return f"{loops} x {{lib.SECONDS}}"
    """
    farm.write("lib/__init__.py", "SECONDS = 0.001")
    farm.write("bench.py", bench.format(loops=100))
    commit_all(farm.project)
    farm.write("lib/__init__.py", "SECONDS = 0.05")
    farm.write("lib/extra.py", "")
    farm.write("bench.py", bench.format(loops=1))
    farm.write("more.py", "def new(data, context):\n    import lib.extra\n    return 'ran'")
    write_manifest(farm, "bench.py:loop", "more.py:new")

    result = farm.json("run", "--against", "HEAD", "--fail-if-slower", "5%", status=1)

    assert said_by_side(farm) == {
        "loop": "1 x 0.05",
        "loop@HEAD": "100 x 0.001",
        "loop@HEAD+kept": "1 x 0.001",
        "new": "ran",
        "new@HEAD": "skipped",
    }
    assert [it["baseline"] for it in result["comparisons"]] == ["loop@HEAD", "loop@HEAD+kept"]
    assert (result["new"], result["state"]) == (["new"], "succeeded")
    assert farm.json("run", "--against", "HEAD", "--implementation", "new", status=6)["new"]


def test_a_function_comes_from_the_revision_unless_it_is_kept_or_lacking(farm):
    old, new = "def f(data, context): 1\n", "def f(data, context): 2\ndef g(data, context): 3\n"
    bench = farm.write("bench.py", old)
    write_manifest(farm, "bench.py:f", "bench.py:g")
    commit_all(farm.project)
    farm.write("bench.py", new)

    def texts(revision=None, **options):
        request = make_request([farm.project / "metewand.yaml"], against="HEAD", **options)
        bundle = bundle_run(replace(request, revision=revision), farm.client().connect)
        assert bundle.spec.gate.added == ["g"]
        files = {name: it.sources.files for name, it in bundle.spec.implementations.items()}
        return {name: bundle.contents[it[str(bench)].digest].decode() for name, it in files.items()}

    assert texts() == {"f": new, "f@HEAD": old, "g": new, "g@HEAD": new}
    assert texts(keep=[bench]) == dict.fromkeys(["f", "f@HEAD", "g", "g@HEAD"], new)
    assert texts(revision="HEAD") == {"f": old, "f@HEAD": old, "g": new, "g@HEAD": new}
    for path in farm.project, farm.project / "nothing", farm.root:
        with pytest.raises(UsageError, match="--keep"):
            texts(keep=[path])


def test_an_installed_copy_is_built_for_each_side_once(farm, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(farm.root / "uv-cache"))
    python, packages = sibling_environment(farm.root / "venv")
    origin = json.dumps({"url": farm.project.as_uri(), "dir_info": {}})
    write(packages, {"lib/__init__.py": "", "lib/built.py": "print('installed')"})
    write(packages / "lib-0.dist-info", {"METADATA": "Name: lib", "direct_url.json": origin})
    write(farm.project, {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "number.txt": "1"})
    farm.write("lib/__init__.py", "")
    farm.write(
        "bench.py",
        """
        import subprocess, sys

        def f(data, context):
            return subprocess.check_output([sys.executable, "-m", "lib.built"], text=True).strip()
        """,
    )
    write_manifest(farm, "bench.py:f")
    commit_all(farm.project)
    git(farm.project, "tag", "v1.2")
    farm.write("number.txt", "2")
    client = farm.client()
    request = make_request([farm.project / "metewand.yaml"], against="HEAD", python=python)

    measuring, said = MachineLock("another daemon"), []
    assert measuring.try_to_take("exclusive")
    monkeypatch.setattr(maker, "_say", lambda news: (said.append(news), measuring.release()))

    client.run(request).wait()
    assert [news.split()[0] for news in said] == ["Waiting", "Building", "Building"]
    assert said_by_side(farm) == {"f": "v1.2 2", "f@HEAD": "v1.2 1"}
    builds = sorted((farm.state / "builds").iterdir())
    commit_all(farm.project)
    bundle_run(request, client.connect)
    assert sorted((farm.state / "builds").iterdir()) == builds and len(builds) == 2

    farm.write("number.txt", "no number")
    commit_all(farm.project)
    with pytest.raises(BuildFailed, match=r"(?s)Can't build lib at .*no number") as failure:
        bundle_run(replace(request, revision="HEAD"), client.connect)
    assert failure.value.commit == git(farm.project, "rev-parse", "HEAD").strip()
    client.clean("0s")
    assert list((farm.state / "builds").iterdir()) == []


def test_a_suites_side_has_todays_suite_and_the_revisions_library(tmp_path):
    suite = ["conftest.py", "pytest.ini", "tests/helper.py", "tests/bench/test_a.py"]
    inside = ["src/lib/benchmarks/b.py"]
    library = ["src/lib/__init__.py", "src/lib/data.txt", "tools/conftest.py", "corpus.txt"]
    root = write(tmp_path / "project", dict.fromkeys([*suite, *inside, *library], "old"))
    write(root, {"tests/bench/test_gone.py": "", ".gitignore": "_version.py\n*.log\n"})
    (root / "link").symlink_to(write(tmp_path / "outside", {"mine.txt": "mine"}))
    commit_all(root)
    (root / "tests/bench/test_gone.py").unlink()
    ignored = ["src/lib/_version.py", "tests/bench/input.log"]
    write(root, dict.fromkeys([*suite, *inside, *library, *ignored, "other.log"], "new"))
    write(root, {"src/lib/added.py": "", ".venv/pyvenv.cfg": "", ".venv/big.py": "", ".env": ""})
    paths = [f"{root}/tests/bench", f"{root}/src/lib/benchmarks"]

    def texts(side):
        return {os.path.relpath(it, root): Path(side.locate(it)).read_text() for it in side.files}

    with subject_side(RunRequest(directory=str(root), revision="HEAD"), paths) as side:
        then = texts(side)
        assert (side.roots[0], side.modules) == (f"{root}/src", {"lib"})
        assert side.absent == {f"{root}/src/lib/added.py"}
    with subject_side(RunRequest(directory=str(root)), paths) as side:
        assert texts(side).keys() == {*then, "src/lib/added.py"}
    assert {name for name, text in then.items() if text == "old"} == {*library}
    assert {name for name, text in then.items() if text == "new"} == {*suite, *inside, *ignored}
    assert then.keys() == {*suite, *inside, *library, *ignored, ".gitignore", "link/mine.txt"}


def test_only_what_the_revisions_own_suite_lacks_may_be_new(farm):
    suite = """
        import pytest

        @pytest.mark.parametrize("n", {})
        def test_a(benchmark, n): benchmark(int)
    """
    farm.write("lib.py", "")
    farm.write("bench/test_a.py", suite.format([1]))
    imports = farm.root / "imports"
    farm.write("asv/far.py", f"open('{imports}', 'a').write('x')\ndef time_a(): pass")
    farm.write("asv/near.py", "def time_a(): pass")
    commit_all(farm.project)
    farm.write("asv/near.py", "def time_a(): pass\ndef time_b(): pass")
    farm.write("bench/test_a.py", suite.format([1, 2]))
    paths = [f"{farm.project}/{it}" for it in ("bench", "asv")]
    request = RunRequest(directory=str(farm.project), suites=paths, against="@", keyword="not far")
    added = bundle_run(request, farm.client().connect).spec.gate.added
    assert added == ["bench/test_a.py::test_a[2]", "near.time_b"]
    assert imports.read_text() == "x"  # a file of which nothing is selected is listed only once


def test_a_project_apart_from_the_suite_goes_ahead_of_its_installed_release(tmp_path):
    python, packages = sibling_environment(tmp_path / "venv")
    write(packages, {"lib-0.dist-info/METADATA": "Name: lib"})
    root = write(tmp_path / "project", {"bench/test_a.py": ""})
    for place in "packages/lib", "tests/data":
        write(root / place, {"pyproject.toml": PYPROJECT, "src/lib/__init__.py": ""})
    commit_all(root)
    request = RunRequest(directory=str(root), python=str(python))
    with subject_side(request, [f"{root}/bench"]) as side:
        assert (side.roots, side.modules) == ([f"{root}/packages/lib/src"], {"lib"})


def test_a_worker_takes_the_projects_modules_from_its_side_or_fails(tmp_path):
    root = write(tmp_path / "project", {"lib.py": ""})

    def outcome(body, **provenance):
        write(root, {"bench.py": f"def f():\n    {body}"})
        snapshot = snapshot_entry("bench.py:f", root, in_place=False)
        sources = replace(snapshot.sources, provenance=SideProvenance(**provenance))
        return run(snapshot._replace(sources=sources), tmp_path / "state")

    assert outcome("import lib; return 1", modules=("lib",), abi=EXTENSION_SUFFIXES[0]) == 1
    by_path = (
        "import importlib.util as u, sys; sys.modules['lib'] = "
        f"u.module_from_spec(u.spec_from_file_location('lib', '{root}/lib.py'))"
    )
    for body, provenance, message in [
        ("import packaging", {"modules": ("packaging",)}, "'packaging' in this revision"),
        (by_path, {"modules": ("lib",)}, "not from this side's revision"),
        ("pass", {"abi": ".other.so"}, "was compiled for .other.so"),
    ]:
        with pytest.raises(Failed, match=message):
            outcome(body, **provenance)


def test_the_command_measures_in_the_projects_environment(tmp_path, monkeypatch):
    commit_all(write(tmp_path / "project", {"bench/a.py": ""}))
    own, active = (sibling_environment(tmp_path / it)[0] for it in ("project/.venv", "active"))
    request = RunRequest(directory=str(tmp_path / "project/bench"))
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    monkeypatch.setattr(interpreters, "is_command", lambda: False)
    assert python_for(request) == sys.executable
    monkeypatch.setattr(interpreters, "is_command", lambda: True)
    assert python_for(request) == str(active)
    monkeypatch.delenv("VIRTUAL_ENV")
    assert python_for(request) == str(own)
    assert python_for(replace(request, python=str(tmp_path / "active"))) == str(active)
    with pytest.raises(UsageError, match="--python"):
        python_for(replace(request, python=str(tmp_path)))
