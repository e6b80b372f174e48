"""What runs and tasks import, from submission to worker."""

import sys

import pytest

from tests.system.runs.bench import experiment
from tests.worker.snapshot_runner import edit, make_large, write


def test_a_computed_import_gets_the_module_and_all_entries_share_one_snapshot(bench):
    bench.farm.write("speedy.py", "")
    bench.code("""
        def first(data, context):
            try:
                note("got", name=__import__("ydeeps"[::-1]).__name__)
            except ImportError:
                note("got", name="fallback")
    """)
    bench.farm.write("other.py", "def second(data, context): pass")
    attempts = bench.run_cleanly(
        experiment("first second"), implementations={"second": {"function": "other.py:second"}}
    )
    assert [note.name for note in bench.notes("got")] == ["speedy"]
    assert len({attempt.context.sources for attempt in attempts}) == 1


def test_a_declared_pythonpath_is_snapshotted_for_functions_and_commands(bench):
    outside = write(bench.farm.root / "outside", {"far.py": "X = 'old'"})
    bench.farm.write("my lib/near.py", "X = 'old'")
    bench.code("""
        def solve(data, context):
            import far, near
            note("saw", values=[far.X, near.X])
    """)
    check = [sys.executable, "-c", "import far, near; assert far.X == near.X == 'old'"]
    bench.client.pause()
    bench.start(
        experiment("solve command"),
        implementations={"command": {"command": check}},
        environments={"default": {"environment-variables": {"PYTHONPATH": f"my lib:{outside}"}}},
    )
    for file in (outside / "far.py", bench.farm.project / "my lib/near.py"):
        file.write_text("X = 'new'")
    bench.client.unpause()
    assert [attempt.failure for attempt in bench.finish()] == [None, None]
    assert [note.values for note in bench.notes("saw")] == [["old", "old"]]


def test_a_commands_script_has_the_modules_beside_it(bench):
    write(bench.farm.root / "tools", {"tool.py": "import helper", "helper.py": ""})
    bench.code("")
    command = [sys.executable, "../tools/tool.py"]
    bench.run_cleanly(experiment("tool"), implementations={"tool": {"command": command}})


def test_a_task_fails_on_a_miss_and_spoils_its_worker_only_by_hiding_it(farm):
    farm.configure("[pools.default]\nsize = 1")
    source = """
        def plain(): __import__("ydeeps"[::-1])
        def hiding():
            try: plain()
            except: return "fallback"
        def innocent(): return 1
    """
    write(make_large(farm.project), {"work.py": source, "speedy.py": ""})
    with farm.client().executor() as pool:
        assert pool.submit("work.py:innocent").result() == 1
        edit(farm.project / "speedy.py")
        with pytest.raises(ModuleNotFoundError, match="not taken at submission"):
            pool.submit("work.py:plain").result()
        assert pool.submit("work.py:innocent").result() == 1
        for _ in range(2):
            with pytest.raises(ModuleNotFoundError, match="not taken at submission"):
                pool.submit("work.py:hiding").result()


def test_a_task_never_runs_an_outdated_module_that_its_worker_imported_in_place(farm):
    farm.configure("[pools.default]\nsize = 1")
    source = "def f():\n import lazy\n return lazy.X"
    write(make_large(farm.project), {"work.py": source, "lazy.py": "X = 1"})
    with farm.client().executor() as pool:
        assert pool.submit("work.py:f").result() == 1
        edit(farm.project / "lazy.py", "X = 2")
        with pytest.raises(ModuleNotFoundError, match="has changed since"):
            pool.submit("work.py:f").result()
    assert farm.cli("submit", "work.py:f", "--wait").stdout.split()[-1] == "2"


def test_the_functions_of_one_program_share_a_worker(farm):
    farm.configure("[pools.default]\nsize = 1")
    for name in "ab":
        farm.write(f"{name}.py", "import os\ndef f(): return os.getpid()")
    program = """
        import a, b, os
        from metewand_daemon import Client
        with Client() as farm, farm.executor() as pool:
            print(len({pool.submit(f).result() for f in [os.getpid, a.f, b.f] * 3}))
    """
    write(make_large(farm.project), {"program.py": program})
    assert farm.cli("program.py", program=[sys.executable]).stdout == "1\n"


def test_the_file_of_an_unused_entry_hides_no_standard_module(bench):
    bench.farm.write("colorsys.py", "def solve(data, context): pass")
    bench.code("def used(data, context): from colorsys import ONE_THIRD")
    bench.run_cleanly(
        experiment("used"),
        experiment("unused", name="other"),
        implementations={"unused": {"function": "colorsys.py:solve"}},
        default_experiment="main",
    )
