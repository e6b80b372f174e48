import os
import shutil

import pytest

from metewand_daemon.client.snapshots import collector
from metewand_daemon.client.snapshots.patterns import collect_files
from metewand_daemon.client.snapshots.reader import RevisionView
from metewand_daemon.errors import LimitExceeded, ManifestError, SetupError, UsageError
from metewand_worker.loading.sources import FunctionRef
from tests.repositories import commit_all
from tests.worker.snapshot_runner import Failed, make_large, make_venv, run, snapshot_entry, write


def taken(base, reference="b.py:f", extra=()):
    return {os.path.relpath(p, base) for p in snapshot_entry(reference, base, extra).sources.files}


def test_a_small_repository_gives_all_its_code_but_nothing_private(tmp_path):
    wanted = ["bench/b.py", "tools/deep/any.py", "src/p/__init__.py", "src/p/table.bin"]
    private = [".env", "token.json", "tools/keys.py", "build/q/__init__.py", "src/p/.env.local"]
    others = ["notes.txt", "results/a.csv", "env/pyvenv.cfg", "env/a.py", ".tox/a.py"]
    write(tmp_path, dict.fromkeys([*wanted, *private, *others], ""))
    write(tmp_path, {".gitignore": ".env*\nkeys.py\n*.json\nbuild/"})
    commit_all(tmp_path)
    write(tmp_path, {"untracked.py": ""})
    assert taken(tmp_path, "bench/b.py:f") == {*wanted, "untracked.py"}


def test_what_git_ignores_is_taken_when_it_is_on_the_import_path(tmp_path):
    wanted = ["p/__init__.py", "p/_fast.abi3.so", "p/generated.txt", "schema_pb2.py"]
    write(tmp_path, dict.fromkeys([*wanted, "p/.env"], ""))
    write(tmp_path, {"b.py": "import p, schema_pb2", ".gitignore": "*.so\n*.txt\n*_pb2.py\n.env"})
    commit_all(tmp_path)
    assert taken(tmp_path) == {"b.py", *wanted}


def test_a_small_directory_outside_git_gives_its_own_modules_and_packages(tmp_path):
    wanted = ["b.py", "other.py", "p/__init__.py", "p/a.txt", "tools/old/a.py"]
    write(
        tmp_path,
        dict.fromkeys([*wanted, ".env", "notes.txt", "state/store.sqlite3", "state/a.py"], ""),
    )
    assert taken(tmp_path) == set(wanted)


def test_a_home_directory_gives_only_the_modules_and_packages_directly_in_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    wanted = ["b.py", "p/__init__.py"]
    write(tmp_path, dict.fromkeys([*wanted, "projects/a.py"], "sys.path"))
    assert taken(tmp_path) == set(wanted)
    assert taken(tmp_path / "projects", "a.py:f") == {"a.py"}


@pytest.mark.parametrize("in_git", [False, True])
def test_a_large_project_gives_the_import_path_first_and_nothing_runs(
    tmp_path, in_git, monkeypatch
):
    monkeypatch.setattr(collector, "BUDGET", (10, 1 << 20, 100))
    wanted = ["b.py", "first.py", "p/__init__.py", "p/data/a.bin"]
    unwanted = ["p/__pycache__/a.pyc", "p/.git/HEAD", "p/env/pyvenv.cfg", "data/__init__.py"]
    many = [f"tools/{number}.py" for number in range(10)]
    write(tmp_path, dict.fromkeys([*wanted, *unwanted, *many, "data/huge"], "raise SystemExit ("))
    if in_git:
        commit_all(tmp_path)
    os.truncate(tmp_path / "data/huge", 1 << 40)
    os.mkfifo(tmp_path / "p/pipe")
    (tmp_path / "p/dangling").symlink_to("nowhere")
    (tmp_path / "x").symlink_to(".")
    (tmp_path / "y").mkdir(mode=0o100)
    assert taken(tmp_path) == set(wanted)


def test_a_plain_directory_gives_its_modules_but_not_its_data(tmp_path):
    write(tmp_path, {"b.py": "from data.load import x", "data/load.py": "", "data/huge.bin": ""})
    assert taken(tmp_path) == {"b.py", "data/load.py"}


def test_sources_are_globs(tmp_path):
    wanted = ["r/a.txt", "r/deep/b.txt", "whole/x/y", "odd[1].csv", "plugin.py"]
    write(make_large(tmp_path), dict.fromkeys([*wanted, "b.py", "r/.hidden/c.txt", "r/a.bin"], ""))
    extra = ["r/**/*.txt", "whole/", "odd[1].csv", "./plugin.py"]
    assert taken(tmp_path, extra=extra) == {"b.py", *wanted}
    with pytest.raises(SetupError, match=r'no file matches "typo/\*"'):
        taken(tmp_path, extra=["typo/*"])


def test_the_digest_covers_contents_and_layout_but_not_the_place(tmp_path):
    def digest(name):
        return snapshot_entry("b.py:f", tmp_path / name).sources.digest

    write(tmp_path / "a", {"b.py": "import p", "p/__init__.py": "", "p/x": "1"})
    for name in ("moved", "edited", "renamed", "executable"):
        shutil.copytree(tmp_path / "a", tmp_path / name)
    (tmp_path / "edited/p/x").write_text("2")
    (tmp_path / "renamed/p/x").rename(tmp_path / "renamed/p/y")
    (tmp_path / "executable/p/x").chmod(0o755)
    assert digest("a") == digest("moved")
    assert len(set(map(digest, ["a", "edited", "renamed", "executable"]))) == 4


def test_an_installed_function_needs_no_files(tmp_path):
    snapshot = snapshot_entry("numpy.linalg:norm", tmp_path)
    assert (snapshot.function, snapshot.contents) == (FunctionRef("numpy.linalg", "norm"), {})


def test_a_snapshot_past_the_limit_is_refused_unread(tmp_path):
    write(tmp_path, {"b.py": "import p", "p/__init__.py": "", "p/weights.bin": ""})
    os.truncate(tmp_path / "p/weights.bin", 1 << 40)
    with pytest.raises(LimitExceeded, match=r"256 MiB.*p/weights.bin \(1,048,576 MiB\)"):
        taken(tmp_path, "p/__init__.py:f")
    assert taken(tmp_path) == {"b.py"}


def test_bad_references_and_interpreters_are_named(tmp_path):
    for reference in ("b.py", "b.py:", ":f", "b.py:f()", "a b:f"):
        with pytest.raises(UsageError, match=r"FILE\.py:NAME"):
            taken(tmp_path, reference)
    with pytest.raises(SetupError, match=f"no file {tmp_path}/b.py"):
        taken(tmp_path)
    for python in (f"{tmp_path}/python", shutil.which("false")):
        with pytest.raises(SetupError, match=f"The interpreter {python}"):
            snapshot_entry("b.py:f", tmp_path, python=python)


def test_another_revision_runs_its_own_version_of_all_local_code(tmp_path):
    live, old, state = tmp_path / "live", tmp_path / "old", tmp_path / "state"
    python, site = make_venv(live / ".venv")
    write(site, {"lib.pth": f"{live}/src\n"})
    source = "import lib, linked\ndef f(): return [lib.X, linked.X]\ndef g(): import added"
    for root in (live, old):
        write(root, {"b.py": source, "src/lib/__init__.py": f"X = {root.name!r}"})
        (root / "linked.py").symlink_to(live / "src/lib/__init__.py")
    write(live, {"src/added.py": "", "added.txt": ""})
    (tmp_path / "shortcut").symlink_to(live)

    def twin(reference):
        base = tmp_path / "shortcut"
        return snapshot_entry(
            reference, base, ["*.txt"], python, view=RevisionView(str(live), str(old))
        )

    assert run(twin("b.py:f"), state, python) == ["old", "old"]
    with pytest.raises(Failed, match="No module named 'added'"):
        run(twin("b.py:g"), state, python)


def test_dataset_files_get_names_that_never_escape(tmp_path):
    inside = ["in.txt", "d/a.csv", "store/.meta", "store/0/1"]
    base = write(tmp_path / "base", dict.fromkeys(inside, ""))
    write(tmp_path, dict.fromkeys(["out/x.csv", "far/deep/y.csv", "one.bin"], ""))
    patterns = ["in.txt", "*.txt", "d/*", "store", "../out", f"{tmp_path}/far/**/*.csv"]
    found = collect_files(base, [*patterns, "s*/../../one.bin"])
    assert set(found) == {*inside, "out/x.csv", "deep/y.csv", "one.bin"}
    assert found["deep/y.csv"] == tmp_path / "far/deep/y.csv"


def test_dataset_files_that_collide_or_are_missing_are_errors(tmp_path):
    base = write(tmp_path / "base", {"a": "", "d/x": ""})
    write(tmp_path, {"a": "", "d": ""})
    for patterns in (["a", "../a"], ["d", "../d"]):
        with pytest.raises(ManifestError, match="both need the name"):
            collect_files(base, patterns)
    with pytest.raises(SetupError, match="no file matches"):
        collect_files(base, ["absent"])
