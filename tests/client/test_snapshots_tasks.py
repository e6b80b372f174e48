import importlib
import math
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from metewand_daemon.client.snapshots import freshness, import_setup, programs, reader
from metewand_daemon.errors import UsageError
from metewand_worker.loading.sources import FunctionRef
from tests.worker.snapshot_runner import Snapshot, make_large, run, write

TASKS = "N = 1\nM = abs(1)\ndef f():\n    import helpers\n    return helpers.X\ndef g(): return 1\n"
SCRIPT = """
import sys, msgspec
from metewand_daemon.client.snapshots.programs import ProgramSnapshots
from metewand_worker.loading import importer
{imports}
LOADING = importer.loading_main_script()
SIZE = abs(1)
def f(): return [X, LOADING, importer.loading_main_script()]
if __name__ == "__main__":
    def guarded(): pass
    {action}
    function, snapshot = ProgramSnapshots().take({function})
    sys.stdout.buffer.write(msgspec.json.encode([function, snapshot.sources, snapshot.contents]))
"""


class TaskSnapshots(programs.ProgramSnapshots):
    def take(self, function, is_call=False):
        reference, snapshot = super().take(function, is_call)
        return Snapshot(reference, snapshot.sources, snapshot.contents)


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = write(tmp_path / "project", {"my_tasks.py": TASKS, "helpers/__init__.py": "X = 1"})
    monkeypatch.syspath_prepend(root)
    monkeypatch.chdir(root)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield root
    sys.modules.pop("my_tasks", None)


def submit_from_script(project, path, command, imports, action="", function="f"):
    write(project, {path: SCRIPT.format(imports=imports, action=action, function=function)})
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    return msgspec.json.decode(done.stdout, type=Snapshot) if done.stdout else done.stderr


def test_the_same_snapshot_is_returned_until_its_own_files_change(project):
    tasks, snapshots = importlib.import_module("my_tasks"), TaskSnapshots()
    with ThreadPoolExecutor(4) as threads:
        first, *rest = threads.map(snapshots.take, [tasks.f] * 20)
    write(project, {"output.txt": "unrelated", "my_tasks.py": TASKS})
    assert all(other.sources is first.sources for other in [*rest, snapshots.take(tasks.f)])
    assert snapshots.take(tasks.g).sources == first.sources
    write(project, {"helpers/new.txt": ""})
    assert str(project / "helpers/new.txt") in snapshots.take(tasks.f).sources.files


def test_a_reference_sees_an_edit_that_no_timestamp_shows(project, monkeypatch):
    monkeypatch.setattr(reader, "_stamp", lambda path: None)
    snapshots = TaskSnapshots()
    for digit in range(3):
        write(project, {"helpers/__init__.py": f"X = {digit}"})
        assert f"X = {digit}".encode() in snapshots.take("my_tasks.py:f").contents.values()


def test_settled_files_are_not_read_again_but_their_edits_are_seen(project, monkeypatch):
    later = time.time_ns() + 10**12
    snapshots = TaskSnapshots()
    first = snapshots.take("my_tasks:f")
    monkeypatch.setattr(time, "time_ns", lambda: later)
    snapshots.take("my_tasks:f")
    with monkeypatch.context() as patch:
        patch.setattr("builtins.open", None)
        assert snapshots.take("my_tasks:f").sources is first.sources
    write(project, {"helpers/__init__.py": "X = 22"})
    assert b"X = 22" in snapshots.take("my_tasks:f").contents.values()


def test_a_module_that_appears_later_is_taken(project):
    snapshots = TaskSnapshots()
    write(project, {"my_tasks.py": "import late"})
    snapshots.take("my_tasks.py:f")
    write(project, {"late.py": ""})
    assert str(project / "late.py") in snapshots.take("my_tasks.py:f").sources.files


@pytest.mark.parametrize(
    ("old", "new", "cached", "submitted_before"),
    [
        ("return 1", "return 2", False, False),
        ("N = 1", "N = 2", False, False),
        ("abs(1)", "abs(2)", True, False),
        ("abs(1)", "abs(2)", False, True),
    ],
)
def test_a_function_whose_file_changed_is_refused_until_it_is_reloaded(
    old, new, cached, submitted_before, project, monkeypatch
):
    monkeypatch.setattr(sys, "dont_write_bytecode", not cached)
    tasks, snapshots = importlib.import_module("my_tasks"), TaskSnapshots()
    if cached:  # so that the edit doesn't fall in the same tick of the clock
        os.utime(tasks.__cached__, (time.time() - 1,) * 2)
        os.utime(tasks.__file__, (time.time() - 2,) * 2)
    if submitted_before:
        snapshots.take(tasks.f)
    write(project, {"my_tasks.py": TASKS.replace(old, new)})
    with pytest.raises(UsageError, match=r"my_tasks\.py has changed since it was imported.*reload"):
        snapshots.take(tasks.f)
    os.utime(project / "my_tasks.py", (1, 1))  # or Python itself would trust its old bytecode
    assert new.encode() in b"".join(snapshots.take(importlib.reload(tasks).f).contents.values())


def test_an_installed_function_gets_the_local_modules_that_its_arguments_may_name(project):
    importlib.import_module("my_tasks")
    snapshot = TaskSnapshots().take(math.sqrt)
    assert snapshot.function == FunctionRef("math", "sqrt")
    assert str(project / "my_tasks.py") in snapshot.sources.files


@pytest.mark.parametrize(
    ("path", "command", "imports"),
    [
        ("script.py", ["script.py"], "from helpers import X"),
        ("no-suffix", ["no-suffix"], "from helpers import X"),
        ("helpers/tool.py", ["-m", "helpers.tool"], "from . import X"),
        ("helpers/__main__.py", ["-m", "helpers"], "from . import X"),
    ],
)
def test_a_scripts_function_loads_with_its_guard_shut(path, command, imports, project, tmp_path):
    snapshot = submit_from_script(project, path, command, imports)
    assert run(snapshot, tmp_path / "state") == [1, True, False]


def test_a_function_under_the_guard_travels_by_value(project):
    snapshot = submit_from_script(project, "s.py", ["s.py"], "", function="guarded")
    assert snapshot.function == FunctionRef("<pickled>", "guarded", "s.py")


def test_a_script_that_was_edited_while_running_is_refused(project):
    edit = (
        "text = open(__file__).read(); print(text.replace('(1)', '(2)'), file=open(__file__, 'w'))"
    )
    assert "Start the script again" in submit_from_script(project, "s.py", ["s.py"], "", edit)


def test_the_packages_stamp_follows_installs(tmp_path, monkeypatch):
    monkeypatch.setattr(import_setup, "own_sites", lambda: [tmp_path / "site-packages"])
    before = import_setup.packages_stamp()
    assert import_setup.packages_stamp() == before
    write(tmp_path, {"site-packages/new-1.dist-info/RECORD": ""})
    assert import_setup.packages_stamp() != before


def rewritten_by_pytest():
    assert TASKS


def test_code_that_an_import_hook_rewrote_is_not_taken_for_an_edit(monkeypatch):
    monkeypatch.setattr(freshness, "_BEFORE_ANY_IMPORT", 0)
    assert TaskSnapshots().take(rewritten_by_pytest).function.path == __file__


@pytest.mark.parametrize("change", ["in place", "by renaming", "a new file", "an install"])
def test_a_snapshot_in_constant_use_sees_a_change_at_once(project, tmp_path, monkeypatch, change):
    sites = (str(write(tmp_path / "site", {"old.pth": ""})),)
    monkeypatch.setattr(import_setup, "own_sites", lambda: sites)
    snapshots = programs.ProgramSnapshots()
    for _ in range(100):
        _, before = snapshots.take("my_tasks.py:f")

    if change == "in place":
        (project / "helpers/__init__.py").write_text("X = 2")
    elif change == "by renaming":
        write(tmp_path, {"saved": "X = 2"})
        os.replace(tmp_path / "saved", project / "helpers/__init__.py")
    elif change == "a new file":
        (project / "helpers/more.py").touch()
    else:
        while (
            import_setup.packages_stamp() == before.packages
        ):  # a directory's time has coarse ticks
            (tmp_path / "site" / f"new-{time.monotonic_ns()}.dist-info").mkdir()

    assert snapshots.take("my_tasks.py:f")[1].key != before.key


@pytest.mark.parametrize("swapped", ["current", "releases"])
def test_a_snapshot_in_constant_use_sees_a_swap_above_its_files(project, monkeypatch, swapped):
    top = project.parent / "top"
    write(top, {"releases/a/src/m.py": "def f(): return 1", "new/a/src/m.py": "def f(): return 2"})
    (top / "current").symlink_to("releases/a")
    snapshots = TaskSnapshots()
    for _ in range(100):
        before = snapshots.take(f"{top}/current/src/m.py:f")

    if swapped == "current":
        (top / "next").symlink_to("new/a")
        (top / "next").replace(top / "current")
    else:
        (top / "releases").rename(top / "old")
        (top / "new").rename(top / "releases")

    assert snapshots.take(f"{top}/current/src/m.py:f") != before


def test_a_burst_of_calls_stops_looking_for_edits_until_the_next_period(project, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 1.0)
    snapshots = TaskSnapshots()
    first = snapshots.take("my_tasks.py:f", is_call=True)
    monkeypatch.setattr(programs, "_LOOKING_SECONDS", 0)
    snapshots.take("my_tasks.py:f", is_call=True)
    write(project, {"helpers/__init__.py": "X = 22"})
    assert snapshots.take("my_tasks.py:f", is_call=True) == first
    monkeypatch.setattr(time, "monotonic", lambda: 1.3)
    assert b"X = 22" in snapshots.take("my_tasks.py:f", is_call=True).contents.values()


def test_a_program_in_a_large_project_gives_what_it_has_imported(project, monkeypatch):
    write(make_large(project), {"my_others.py": "def h(): pass"})
    f, snapshots = importlib.import_module("my_tasks").f, TaskSnapshots()
    assert str(project / "my_others.py") not in snapshots.take(f).sources.files
    h = importlib.import_module("my_others").h
    monkeypatch.setitem(sys.modules, "my_others", sys.modules.pop("my_others"))
    first, *rest = (snapshots.take(function).sources for function in (f, h, f, abs, h))
    assert str(project / "my_others.py") in first.files
    (project / "results").mkdir()
    assert all(sources == first for sources in [*rest, snapshots.take(f).sources])
