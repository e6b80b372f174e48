"""uv builds these from wheels that the tests make, so nothing is fetched."""

import base64
import hashlib
import importlib.metadata
import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from tests.repositories import commit_all

BENCH = """
    def generate(context): pass

    def solve(data, context):
        import importlib.util, tiny
        return {"version": tiny.VERSION, "has_extra": bool(importlib.util.find_spec("extra"))}

    def evaluate(data, result, context):
        return result
"""

BUILT_BY_BACKEND = (
    '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
)

# A build backend that needs nothing installed.
BACKEND = """
    import pathlib, zipfile

    def build_wheel(directory, config_settings=None, metadata_directory=None):
        with zipfile.ZipFile(f"{directory}/tiny-0-py3-none-any.whl", "w") as wheel:
            wheel.writestr("tiny.py", pathlib.Path("src/tiny.py").read_text())
            info = "tiny-0.dist-info"
            wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 0\\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
            wheel.writestr(f"{info}/RECORD", "")
        return "tiny-0-py3-none-any.whl"
"""


def write_wheel(directory, name, version, files):
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = "".join(
        f"{path},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode()[:-1]},"
        f"{len(data)}\n"
        for path, data in files.items()
    )
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, data in (files | {f"{info}/RECORD": f"{record}{info}/RECORD,,\n"}).items():
            wheel.writestr(path, data)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheels")
    for name in ("msgspec",):
        installed = importlib.metadata.distribution(name)
        files = {
            str(file): file.read_binary()
            for file in installed.files
            if ".dist-info" not in str(file) and file.suffix != ".pyc"
        }
        write_wheel(directory, name, installed.version, files)
    for version in (1, 2):
        write_wheel(directory, "tiny", version, {"tiny.py": b"VERSION = %d" % version})
    write_wheel(directory, "extra", 1, {"extra.py": b""})
    return directory


@pytest.fixture
def farm(farm, wheels):
    farm.variables |= {
        "UV_OFFLINE": "1",
        "UV_NO_CONFIG": "1",
        "UV_CACHE_DIR": str(farm.root / "uv-cache"),
        "UV_DEFAULT_INDEX": (farm.root / "index").as_uri(),
    }
    for wheel in wheels.iterdir():
        page = f'<a href="{wheel.as_uri()}">{wheel.name}</a>\n'
        listing = farm.root / "index" / wheel.name.split("-")[0] / "index.html"
        farm.write(listing, (listing.read_text() if listing.exists() else "") + page)
    farm.write("bench.py", BENCH)
    return farm


def write_project(farm, directory, dependencies, rest="", lock=True):
    farm.write(
        f"{directory}/pyproject.toml",
        f'[project]\nname = "{"tiny" if "build-system" in rest else "bench"}"\nversion = "0"\n'
        f'requires-python = ">=3.11"\ndependencies = {json.dumps(dependencies)}\n{rest}',
    )
    if lock:
        command = [find_uv_bin(), "lock", "--quiet", "--python", sys.executable]
        subprocess.run(command, cwd=farm.project / directory, env=farm.environment, check=True)


def write_manifest(farm, environments, repetitions=1):
    experiment = {
        "name": "e",
        "problem": "p",
        "datasets": ["d"],
        "implementations": [*environments],
    }
    manifest = {
        "version": 1,
        "name": "locked",
        "environments": {name: {"kind": "uv"} | keys for name, keys in environments.items()},
        "datasets": {"d": {"function": "bench.py:generate"}},
        "problems": {"p": {"evaluator": {"function": "bench.py:evaluate"}}},
        "implementations": {
            name: {"function": "bench.py:solve", "environment": name} for name in environments
        },
        "execution-policies": {"default": {"run-order": "randomized"}},
        "experiments": [experiment | {"measurement-repetitions": repetitions}],
    }
    farm.write("metewand.yaml", json.dumps(manifest))


def run(farm, *words):
    job = farm.client().job(farm.json("run", *words)["job"])
    return job, {each.implementation: each.metrics for each in job.attempts()}


def test_two_implementations_compare_two_locked_versions_of_one_library(farm):
    groups = '[dependency-groups]\nmore = ["extra"]\ndev = ["extra"]\n'
    write_project(farm, "old", ["tiny==1"], groups)
    write_project(farm, "new", ["tiny==2"], groups)
    write_manifest(farm, {"old": {"project": "old"}, "new": {"project": "new", "groups": ["more"]}})

    job, metrics = run(farm)

    assert metrics == {
        "old": {"version": 1, "has_extra": False},
        "new": {"version": 2, "has_extra": True},
    }
    installed = job.details().setup.environments
    assert (installed["old"].packages["tiny"], installed["new"].packages["tiny"]) == ("1", "2")
    assert not list(farm.project.glob("**/.venv"))

    # They are kept by content: an edit to the benchmark builds nothing, so it needs no index.
    (farm.root / "index").rename(farm.root / "gone")
    built = {
        path: path.stat().st_ino for path in (farm.state / "environments").glob("*/pyvenv.cfg")
    }
    farm.write("bench.py", BENCH + "\n    # edited\n")
    assert run(farm)[1] == metrics
    assert len(built) == 2 and all(path.stat().st_ino == inode for path, inode in built.items())
    farm.cli("clean", "--older-than", "0s")
    assert not list((farm.state / "environments").iterdir())


def test_a_stale_or_missing_lock_file_is_a_set_up_error(farm):
    write_manifest(farm, {"only": {"project": ".", "lockfile": "uv.lock"}})
    write_project(farm, ".", ["tiny==1"], lock=False)
    assert "`uv lock` writes it" in " ".join(farm.cli("run", status=4).stderr.split())

    write_project(farm, ".", ["tiny==1"])
    write_project(farm, ".", ["tiny==2"], lock=False)
    assert "needs to be updated" in " ".join(farm.cli("run", status=4).stderr.split())


def test_the_build_is_measured_and_not_the_sources_beside_the_benchmark(farm):
    farm.write("backend.py", BACKEND.replace('"tiny.py"', '"tiny/__init__.py"'))
    farm.write("src/tiny.py", "VERSION = 10")
    farm.write("tiny/__init__.py", "VERSION = 'not built'")
    farm.write(".gitignore", "*.so")
    write_project(farm, ".", [], BUILT_BY_BACKEND)
    write_manifest(farm, {"lib": {}}, repetitions=5)
    commit_all(farm.project)
    farm.write("tiny/built_in_place.so", "")

    assert [each["version"] for each in run(farm, "--against", "HEAD")[1].values()] == [10, 10]


def test_a_command_in_a_workspaces_member_finds_the_locked_python_first(farm):
    farm.write("pyproject.toml", '[tool.uv.workspace]\nmembers = ["member"]')
    write_project(farm, "member", ["tiny==2"])
    write_manifest(farm, {"lib": {"project": "member"}})
    manifest = json.loads((farm.project / "metewand.yaml").read_text())
    command = ["python", "-c", "import tiny; print(tiny.VERSION)"]
    manifest["implementations"] = {"lib": {"command": command, "environment": "lib"}}
    farm.write("metewand.yaml", json.dumps(manifest | {"problems": {"p": {}}}))

    assert [each.data for each in run(farm)[0].output()] == [b"2\n"]


def test_each_side_of_a_gate_gets_its_own_revisions_build_of_the_project(farm):
    farm.write("backend.py", BACKEND)
    farm.write("src/tiny.py", "VERSION = 10")
    write_project(farm, ".", [], BUILT_BY_BACKEND)
    write_manifest(farm, {"lib": {}}, repetitions=5)
    commit_all(farm.project)
    farm.write("src/tiny.py", "VERSION = 11")
    write_project(farm, ".", ["extra"], BUILT_BY_BACKEND)

    assert run(farm, "--against", "HEAD")[1] == {
        "lib@HEAD": {"version": 10, "has_extra": False},
        "lib": {"version": 11, "has_extra": True},
    }

    farm.write("backend.py", "raise SystemExit('the compiler is on strike')")
    assert "the compiler is on strike" in " ".join(farm.cli("run", status=4).stderr.split())


def test_an_edit_is_built_whatever_uv_has_cached(farm):
    farm.write("backend.py", BACKEND)
    keys = "[tool.uv]\ncache-keys = [{git = {commit = true}}]\n"
    write_project(farm, ".", [], BUILT_BY_BACKEND + keys)
    write_manifest(farm, {"lib": {}})
    for version in 1, 2:
        farm.write("src/tiny.py", f"VERSION = {version}")
        assert run(farm)[1]["lib"]["version"] == version
        farm.cli("daemon", "stop")


def test_a_package_that_no_snapshot_can_hold_is_refused(farm):
    farm.write("lib/backend.py", BACKEND)
    farm.write("lib/src/tiny.py", "VERSION = 1")
    write_project(farm, "lib", [], BUILT_BY_BACKEND)
    sources = f'[tool.uv.sources]\ntiny = {{path = "{farm.project}/lib"}}'
    write_project(farm, ".", ["tiny"], sources)
    write_manifest(farm, {"lib": {}})
    assert "relative path" in " ".join(farm.cli("run", status=4).stderr.split())


def test_the_interpreter_is_the_daemons_unless_the_project_needs_another(farm):
    own = os.path.realpath(sys.executable)
    name = f"cpython-{platform.python_version()}-linux-{platform.machine()}-gnu"
    managed = farm.root / "pythons" / name / "bin" / f"python3.{sys.version_info.minor}"
    managed.parent.mkdir(parents=True)
    shutil.copy(own, managed)
    farm.variables["UV_PYTHON_INSTALL_DIR"] = str(farm.root / "pythons")
    write_project(farm, "plain", [])
    write_project(farm, "pinned", [])
    farm.write("pinned/.python-version", str(managed))
    write_manifest(farm, {"plain": {"project": "plain"}, "pinned": {"project": "pinned"}})
    farm.write("bench.py", BENCH + "\n    def solve(data, context): pass")
    farm.cli("check", "--workers", status=None)
    built = (farm.state / "environments").glob("*/bin/python")
    assert set(map(os.path.realpath, built)) == {own, str(managed)}

    for file in "pyproject.toml", "uv.lock":
        path = farm.project / "plain" / file
        path.write_text(path.read_text().replace(">=3.11", ">=3.99"))
    assert "No interpreter found" in " ".join(farm.cli("run", status=4).stderr.split())


def test_the_index_that_the_project_names_wins_over_the_daemons_configuration(farm):
    locked, other = farm.variables.pop("UV_DEFAULT_INDEX"), farm.root / "other-index"
    shutil.copytree(farm.root / "index", other)
    del farm.variables["UV_NO_CONFIG"]
    index = 'url = "{}"\ndefault = true\n'.format
    farm.write(farm.root / "config/uv/uv.toml", "[[index]]\n" + index(other.as_uri()))
    write_project(farm, ".", ["tiny==2"], "[[tool.uv.index]]\n" + index(locked))
    write_manifest(farm, {"lib": {}})
    assert run(farm)[1]["lib"]["version"] == 2
