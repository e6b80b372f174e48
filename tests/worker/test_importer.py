import json
import shutil
import zipfile
from pathlib import Path

import markupsafe._speedups
import pytest
from msgspec.structs import replace

from metewand_worker.loading.sources import FunctionRef
from tests.worker.snapshot_runner import (
    Failed,
    edit,
    make_large,
    make_venv,
    run,
    snapshot_entry,
    write,
)

GIVES_OLD = "def f():\n    from lib import X\n    return X\n"
HOOK = """
import importlib.util, sys
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "lib":
            return importlib.util.spec_from_file_location(name, {path!r})
sys.meta_path.append(Finder())
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path.parent))  # so that no snapshot reaches other tests
    return tmp_path / "project"


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def failure(*arguments, **keywords):
    with pytest.raises(Failed) as caught:
        run(*arguments, **keywords)
    return str(caught.value)


def test_each_snapshot_runs_its_own_code_and_writes_nothing_beside_the_sources(project, state):
    write(project, {"b.py": GIVES_OLD, "lib.py": "X = 'old'"})
    before = snapshot_entry("b.py:f", project)
    write(project, {"lib.py": "X = 'new'"})
    assert run(before, state, cwd=project) == "old"
    assert run(snapshot_entry("b.py:f", project), state) == "new"
    assert sorted(path.name for path in project.iterdir()) == ["b.py", "lib.py"]


@pytest.mark.parametrize("how", ["pth", "hook", "renamed hook", "setuptools", "PYTHONPATH"])
def test_editable_code_comes_from_the_snapshot(how, project, state, monkeypatch):
    python, site = make_venv(project / ".venv")
    package = {"src/lib/__init__.py": "from .inner import X", "src/lib/inner.py": "X = 'old'"}
    write(project, {"bench/b.py": "import third\n" + GIVES_OLD, **package})
    write(site, {"third.py": ""})
    hook = HOOK.format(path=str(project / "src/lib/__init__.py"))
    if how == "pth":
        write(site, {"lib.pth": f"{project}/src\n"})
    elif how == "hook":
        write(site, {"lib.pth": "import lib_hook\n", "lib_hook.py": hook})
    elif how == "renamed hook":
        origin = json.dumps({"url": project.as_uri()})
        write(site, {"x.pth": "import x\n", "x.py": hook, "x-1.dist-info/direct_url.json": origin})
    elif how == "setuptools":
        hook += f"MAPPING = {{'lib': '{project}/src/lib'}}"
        write(site, {"lib.pth": "import __editable___lib\n", "__editable___lib.py": hook})
    else:
        monkeypatch.setenv("PYTHONPATH", f"{project}/src")
    snapshot = snapshot_entry("b.py:f", project / "bench", python=python)
    assert set(snapshot.sources.files) == {str(project / name) for name in ["bench/b.py", *package]}
    write(project, {"src/lib/inner.py": "X = 'new'"})
    assert run(snapshot, state, python) == "old"
    shutil.rmtree(project / "src")
    assert run(snapshot, state, python) == "old"


@pytest.mark.parametrize("caught", ["KeyError", "ImportError", "BaseException"])
@pytest.mark.parametrize("where", ["beside", "pth", "hook", "inserted"])
def test_a_module_that_was_not_taken_is_used_until_it_changes(where, caught, project, state):
    python, site = make_venv(project / ".venv")
    live = write(
        make_large(project if where == "beside" else project.parent / "live"), {"lib.py": ""}
    )
    insert = f"sys.path.insert(0, {str(live)!r})" if where == "inserted" else ""
    source = f"""
        import sys
        {insert}
        def f():
            try: __import__('l' + 'ib')
            except {caught}: return "fallback"
    """
    write(project, {"b.py": source})
    if where == "pth":
        write(site, {"lib.pth": f"{live}\n"})
    elif where == "hook":
        write(site, {"hook.pth": "import hook\n", "hook.py": HOOK.format(path=f"{live}/lib.py")})
    snapshot = snapshot_entry("b.py:f", project, python=python)
    assert run(snapshot, state, python) is None and not (live / "__pycache__").exists()
    edit(live / "lib.py")
    text = failure(snapshot, state, python)
    assert "ModuleNotFoundError: No module named 'lib'" in text and "`sources`" in text
    extra = ["lib.py" if where == "beside" else "../live/lib.py"]
    snapshot = snapshot_entry("b.py:f", project, extra, python)
    edit(live / "lib.py", "1 / 0")
    assert run(snapshot, state, python) is None


@pytest.mark.parametrize("change", ["delete", "swap", "relink", "another host"])
def test_a_package_in_place_is_not_trusted_after_a_change_that_spares_its_files(
    change, project, state
):
    source = """
        def f():
            import big
            try: from big.inner import X
            except ImportError: return "fallback"
            return X
    """
    for name in ("old", "new"):
        package = {"big/__init__.py": "", "big/inner.py": f"X = {name!r}"}
        make_large(write(project / name, package) / "big")
    write(project, {"bench/b.py": source})
    (project / "bench/big").symlink_to("../old/big")
    snapshot = snapshot_entry("bench/b.py:f", project)
    write(project, {"bench/output.txt": ""})
    assert run(snapshot, state) == "old"
    edit(project / "clock")
    if change == "delete":
        (project / "old/big/inner.py").unlink()
    elif change == "swap":
        (project / "old").rename(project / "older")
        (project / "new").rename(project / "old")
    elif change == "relink":
        (project / "bench/big").unlink()
        (project / "bench/big").symlink_to("../new/big")
    else:
        sources = replace(snapshot.sources, taken=("elsewhere", snapshot.sources.taken[1]))
        snapshot = snapshot._replace(sources=sources)
    assert "`sources`" in failure(snapshot, state)


def test_a_module_that_was_left_out_is_missed_on_a_machine_that_never_had_it(project, state):
    source = "def f(): return __import__('5878cfr'[::-1]).__file__"  # which is installed too
    snapshot = snapshot_entry(
        "b.py:f", write(make_large(project), {"b.py": source, "rfc8785.py": ""})
    )
    shutil.rmtree(project)
    assert f"{project}/rfc8785.py was not taken" in failure(snapshot, state)


def test_a_miss_in_a_forked_child_fails_its_parent(project, state):
    source = """
        import os
        def f():
            if not os.fork():
                try: __import__('l' + 'ib')
                finally: os._exit(0)
            os.wait()
    """
    write(make_large(project), {"b.py": source, "lib.py": ""})
    snapshot = snapshot_entry("b.py:f", project, in_place=False)
    assert "No module named 'lib'" in failure(snapshot, state)


def test_what_python_itself_would_not_import_is_no_miss(project, state):
    source = """
        def f():
            empty = __import__("stolp"[::-1])
            try: __import__("in_" + "cwd")
            except ImportError: return getattr(empty, "__file__", None)
    """
    write(project, {"b.py": source, "plots/a.png": "", "elsewhere/in_cwd.py": ""})
    assert run(snapshot_entry("b.py:f", project), state, cwd=project / "elsewhere") is None


def test_a_module_that_is_nowhere_is_just_absent(project, state):
    write(project, {"b.py": "from importlib.util import *\ndef f(): return find_spec('absent')"})
    assert run(snapshot_entry("b.py:f", project), state) is None


@pytest.mark.parametrize(
    "entry",
    [
        "str(Path(__file__).resolve().parents[1] / 'vendor')",
        "os.path.join(os.path.dirname(os.path.abspath(__file__)), '..', 'vendor')",
    ],
)
def test_paths_made_from_file_lead_into_the_snapshot(entry, project, state):
    source = f"""
        import os, sys
        from pathlib import Path
        VENDOR = {entry}
        sys.path.insert(0, VENDOR)
        import lib
        def f(): return [lib.X, (Path(__file__).parent / "../data/a.txt").read_text()]
    """
    write(project, {"bench/b.py": source, "vendor/lib.py": "X = 1", "data/a.txt": "text"})
    snapshot = snapshot_entry("b.py:f", project / "bench", ["../data/*.txt"])
    shutil.rmtree(project)
    assert run(snapshot, state) == [1, "text"]


ONE = "def f(): return 1"
LAYOUTS = {
    "my-bench.py:f": {"my-bench.py": ONE},
    "v1.2/bench.v2.py:f": {"v1.2/bench.v2.py": ONE},
    "os.py:f": {"os.py": "import os\ndef f(): return len(os.sep)"},
    "colorsys.py:f": {"colorsys.py": "import colorsys\ndef f(): return colorsys.ONE_THIRD * 3"},
    "rfc8785.py:f": {"rfc8785.py": "import rfc8785\ndef f(): return int(rfc8785.dumps(1))"},
    "uses_random.py:f": {
        "random.py": "import random",
        "uses_random.py": "import random\ndef f(): return random.randint(1, 1)",
    },
    "own_helper.py:f": {"own_helper.py": "from colorsys import f", "colorsys.py": ONE},
    "itself.py:f": {"itself.py": "X = 1\ndef f():\n import itself\n return itself.X"},
    "json/b.py:f": {"json/__init__.py": "", "json/b.py": "from .c import f", "json/c.py": ONE},
    "p/q/b.py:f": {
        "p/__init__.py": "",
        "p/q/__init__.py": "",
        "p/c.py": ONE,
        "p/q/b.py": "from ..c import f\nimport p.c\nassert p.c.f is f",
    },
    "p/__init__.py:f": {"p/__init__.py": "from .c import f", "p/c.py": ONE},
    "p/sibling.py:f": {"p/__init__.py": "", "p/sibling.py": "from c import f", "p/c.py": ONE},
    "ns/relative.py:f": {"ns/relative.py": "from .deep.c import f", "ns/deep/c.py": ONE},
    "ns/absolute.py:f": {"ns/absolute.py": "from ns.c import f", "ns/c.py": ONE},
    "ns.deep.c:f": {"ns/deep/c.py": ONE},
    "p:C.f": {"p/__init__.py": "class C:\n @staticmethod\n def f(): return 1"},
    "saved.py:f": {"saved.py": b"\xef\xbb\xbfimport \\\r\n c\r\nf = c.f\r\n", "c.py": ONE},
}


@pytest.mark.parametrize(
    ("reference", "is_large"),
    # In place, a random.py that imports itself fails as it does in plain Python.
    [*((it, False) for it in LAYOUTS), *((it, True) for it in LAYOUTS if "random" not in it)],
)
def test_a_function_loads_from_any_layout(reference, is_large, project, state):
    write(make_large(project) if is_large else project, LAYOUTS[reference])
    snapshot = snapshot_entry(reference, project)
    if not is_large:
        shutil.rmtree(project)
    assert run(snapshot, state) == 1


@pytest.mark.parametrize("name", ["b.py", "os.py", "a.b.py", "json/b.py"])
def test_a_reference_made_in_one_worker_loads_in_a_fresh_one(name, project, state):
    source = """
        import msgspec
        from metewand_worker.loading.references import refer
        def child(): return "child"
        def f(): return msgspec.to_builtins(refer(child))
    """
    write(project, {name: source, "json/__init__.py": ""})
    snapshot = snapshot_entry(f"{name}:f", project)
    assert run(snapshot, state, function=FunctionRef(*run(snapshot, state))) == "child"


def test_links_compiled_extensions_and_archives_are_taken(project, state, monkeypatch):
    source = "import zipped, beside\nfrom p import _speedups\ndef f(): return _speedups.__file__"
    write(project, {"real/b.py": source, "real/beside.py": "", "elsewhere/__init__.py": ""})
    extension = Path(shutil.copy(markupsafe._speedups.__file__, project / "elsewhere"))
    (project / "b.py").symlink_to("real/b.py")
    (project / "p").symlink_to("elsewhere")
    (project / "elsewhere/loop").symlink_to("..")
    with zipfile.ZipFile(project / "a.zip", "w") as archive:
        archive.writestr("zipped.py", "")
    monkeypatch.setenv("PYTHONPATH", str(project / "a.zip"))
    snapshot = snapshot_entry("b.py:f", project)
    shutil.rmtree(project)
    assert run(snapshot, state).endswith(f"{project}/p/{extension.name}")


def test_an_archive_that_the_code_puts_on_the_path_is_used_until_it_changes(project, state):
    source = """
        import os, sys
        sys.path.insert(0, os.path.dirname(__file__) + "/a.zip")
        def f():
            try: return __import__("zipped").X
            except ImportError: return "fallback"
    """
    with zipfile.ZipFile(write(project, {"b.py": source}) / "a.zip", "w") as archive:
        archive.writestr("zipped.py", "X = 1")
    snapshot = snapshot_entry("b.py:f", project)
    assert run(snapshot, state) == 1
    edit(project / "a.zip")
    assert "`sources`" in failure(snapshot, state)


def test_packages_installed_on_pythonpath_are_used_in_place(project, state, monkeypatch):
    write(project, {"b.py": GIVES_OLD, "target/lib.py": "X = 1", "target/a-1.dist-info/RECORD": ""})
    monkeypatch.setenv("PYTHONPATH", str(project / "target"))
    snapshot = snapshot_entry("b.py:f", project)
    assert list(snapshot.sources.files) == [str(project / "b.py")]
    assert run(snapshot, state) == 1


def test_our_own_packages_are_importable_but_never_taken(project, state):
    python, _ = make_venv(project / ".venv")
    source = "from metewand_daemon import errors\nimport metewand_worker.values\nf = lambda: 1"
    snapshot = snapshot_entry("b.py:f", write(project, {"b.py": source}), python=python)
    assert list(snapshot.sources.files) == [str(project / "b.py")]
    assert run(snapshot, state, python) == 1


def test_bytecode_is_shared_by_content_and_survives_damage(project, state):
    source = "def f(): return f.__code__.co_filename"
    write(project, {"a.py": source, "b.py": source})
    run(snapshot_entry("a.py:f", project), state)
    (cached,) = (state / "bytecode").iterdir()
    written = cached.stat().st_ino
    assert run(snapshot_entry("b.py:f", project), state).endswith("/b.py")
    assert cached.stat().st_ino == written
    cached.write_bytes(cached.read_bytes()[:20])
    assert run(snapshot_entry("a.py:f", project), state).endswith("/a.py")


def test_a_traceback_has_the_users_paths_and_the_snapshots_lines(project, state):
    source = "try:\n    import lib\nexcept Exception as e:\n    raise ExceptionGroup('g', [e])"
    write(project, {"b.py": source, "lib.py": "1 / 0  # as submitted"})
    snapshot = snapshot_entry("b.py:f", project)
    write(project, {"lib.py": "pass  # edited"})
    text = failure(snapshot, state)
    assert f'File "{project}/lib.py", line 1' in text and "# as submitted" in text
    assert not any(ours in text for ours in (str(state), "metewand_worker", "importlib"))


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("x = 1\ndef f(:", 'File "{project}/b.py", line 2\n    def f(:'),
        ("def solver(): pass", '{project}/b.py has no "solve". Did you mean "solver"?'),
        ("solve = 3", '"solve" in {project}/b.py is of type int'),
        ("raise ValueError('\\ud800')", "ValueError: \\ud800"),
        ("class Odd(Exception):\n def __str__(self): raise SystemExit\nraise Odd", "Odd: <"),
        ("class Odd(Exception):\n def __getattribute__(*_): raise SystemExit\nraise Odd", "Odd: <"),
    ],
)
def test_a_function_that_cannot_be_loaded_says_why(source, shown, project, state):
    snapshot = snapshot_entry("b.py:solve", write(project, {"b.py": source}))
    assert shown.format(project=project) in failure(snapshot, state)
