"""What a run is made from: data, files, sources and interpreters."""

import os
import sys
import venv

from metewand_worker.measuring import datasets
from tests.harness import until
from tests.system.runs.bench import assert_outcomes, experiment
from tests.worker.snapshot_runner import edit, make_large


def test_arrays_and_sparse_values_arrive_as_they_left_in_each_use(bench):
    bench.code("""
        import numpy as np
        from scipy import sparse

        def make():
            return {
                "large": np.asfortranarray(np.arange(2e6, dtype="f4").reshape(1000, -1)),
                "sparse": sparse.csc_array(np.eye(3)),
                "rest": (np.int8(3), b"\\xff", 2**70, None),
            }

        def check(value):
            large, made = value["large"], make()
            assert large.flags.f_contiguous and large.flags.writeable and large.dtype == "f4"
            assert (large == made["large"]).all()
            assert type(value["sparse"]) is sparse.csc_array
            assert (value["sparse"] != made["sparse"]).nnz == 0
            assert repr(value["rest"]) == repr(made["rest"])
            large[:] = value["sparse"].data[:] = 0

        def generate(context):
            note("built")
            return make()

        def solve(data, context):
            check(data)
            return make()

        def judge(data, result, context):
            check(data)
            check(result)
            return {"scalar": np.float32(0.5), "array": np.arange(2)}
    """)
    policy = {"worker_reuse": True, "warmup_runs": 1}
    attempts = bench.run_cleanly(
        experiment("solve", "first", policy=policy),
        experiment("solve", "second", policy=policy),
        evaluator="judge",
    )
    assert [each.metrics for each in attempts] == [{"scalar": 0.5, "array": [0, 1]}] * 2
    assert len(bench.notes("built")) == 1
    until(lambda: not list(bench.farm.state.rglob("value*")))


def test_dataset_dir_holds_the_files_and_what_was_generated_and_is_read_only(bench):
    bench.farm.write("in/words.txt", "old")
    bench.code("""
        def generate(context):
            text = (context.dataset_dir / "in/words.txt").read_text()
            (context.dataset_dir / "upper.txt").write_text(text.upper())
            (context.dataset_dir / "empty/too").mkdir(parents=True)

        def reads(data, context):
            wait_until("edited")
            root = context.dataset_dir
            assert not (root / "empty").exists()  # as after resuming, when only files are known
            words = root / "in/words.txt"
            for change in (lambda: words.write_text(""), words.unlink, (root / "new").touch):
                try:
                    change()
                except PermissionError:
                    continue
                raise AssertionError(change)
            note("read", data=data, texts=sorted(it.read_text() for it in root.rglob("*.txt")))
    """)
    files = {"files": ["in/*.txt"]}
    bench.start(
        experiment("reads", datasets=["plain", "data"]),
        datasets={"plain": files, "data": files | {"function": "bench.py:generate"}},
    )
    bench.farm.write("in/words.txt", "new")
    bench.signal_that("edited")
    before = bench.finish()
    assert [(it.data, it.texts) for it in bench.notes()] == [
        (None, ["old"]),
        (None, ["OLD", "old"]),
    ]
    after = bench.run_cleanly()
    assert bench.notes()[0].texts == ["new"]
    old, new = (each[0].context.scheduling.block.dataset_instance for each in (before, after))
    assert old != new


def test_a_running_job_keeps_its_code_and_the_next_one_sees_the_edit(bench):
    bench.farm.write("lazy.py", "VERSION = 1")
    bench.code("""
        def solve(data, context):
            note("began")
            wait_until("edited")
            import lazy
            note("saw", version=lazy.VERSION)
    """)
    bench.start(experiment("solve", repetitions=2))
    until(bench.notes)
    written = (bench.farm.project / "lazy.py").stat()
    edited = bench.farm.write("lazy.py", "VERSION = 2")
    os.utime(edited, ns=(written.st_atime_ns, written.st_mtime_ns))
    bench.signal_that("edited")
    before = bench.finish()
    assert [note.version for note in bench.notes("saw")] == [1, 1]
    after = bench.run_cleanly()
    assert [note.version for note in bench.notes("saw")] == [2, 2]
    assert [(it.slot, it.seed) for it in before] == [(it.slot, it.seed) for it in after]
    assert before[0].context.sources != after[0].context.sources
    assert sorted(os.listdir(bench.farm.project)) == ["bench.py", "lazy.py", "metewand.yaml"]


def test_an_import_that_the_snapshot_missed_points_to_sources(bench):
    bench.farm.write("plugin.py", "")
    make_large(bench.farm.project)
    bench.farm.write("tables/a.csv", "1")
    bench.code("""
        def missed(data, context):
            try:
                __import__("nigulp"[::-1])
            except Exception:
                return "a slow fallback"
            assert open(os.path.join(os.path.dirname(__file__), "tables/a.csv")).read() == "1"

        listed = missed
    """)
    bench.client.pause()
    bench.start(
        experiment("missed listed"),
        implementations={"listed": {"sources": ["plugin.py", "tables/*.csv"]}},
    )
    edit(bench.farm.project / "plugin.py")
    bench.client.unpause()
    attempts = bench.finish()
    assert_outcomes(
        attempts, {"missed": ("implementation_failure", "plugin", "sources"), "listed": None}
    )


def test_workers_get_only_allowed_and_declared_variables_and_they_are_recorded(bench, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "secret")
    monkeypatch.setenv("PYTHONHASHSEED", "5")
    bench.code('def looks(data, context): note("saw", variables=dict(os.environ), argv=sys.argv)')
    (attempt,) = bench.run_cleanly(
        experiment("looks"), environments={"default": {"environment-variables": {"MODE": "fast"}}}
    )
    (note,), recorded = bench.notes(), attempt.context.environment.variables
    assert "A_TOKEN" not in note.variables and note.argv[1:] == []
    assert {"PYTHONHASHSEED": "5", "MODE": "fast"}.items() <= recorded.items()
    assert recorded.items() <= note.variables.items()


def test_another_interpreter_runs_its_entries_with_the_daemons_msgspec(bench):
    other = bench.farm.root / "other"
    venv.create(other, symlinks=True)
    bench.code("""
        def here(data, context):
            note("ran", prefix=sys.prefix)

        there = here
    """)
    bench.manifest(
        experiment("here there"),
        implementations={"there": {"environment": "other"}},
        environments={"other": {"python": "../other/bin/python"}},
    )
    _, there = bench.run_cleanly()
    assert [note.prefix for note in bench.notes()] == [sys.prefix, str(other)]
    assert there.context.environment.python == str(other / "bin/python")


def test_check_with_workers_loads_every_function_and_tries_the_reference_cases(bench):
    bench.code("""
        from metewand_worker import Evaluation

        def solve(data, context):
            note("measured")

        def judge(data, result, context):
            is_right = result == sorted(data)
            return Evaluation({"share": len(data) / 10}, "reached" if is_right else "invalid")
    """)

    def check(cases, status, **sections):
        problem = {"reference_cases": cases}
        bench.manifest(experiment("solve"), evaluator="judge", problem=problem, **sections)
        return " ".join(bench.farm.cli("check", "--workers", status=status).stderr.split())

    right = {"dataset": "data", "result": [1, 2, 3], "expected-metrics": {"share": 0.1 + 0.2}}
    wrong = {"dataset": [2, 1], "result": [2, 1]}
    check([right, wrong | {"expected-verdict": "invalid"}], 0)
    said = check([right | {"expected-metrics": {"share": 1}}, wrong], 5)
    assert 'reference-cases[0]: the metric "share" is 0.3, not 1.' in said
    assert "reference-cases[1]: the verdict is invalid" in said
    said = check([], 4, implementations={"solve": {"function": "bench.py:slove"}})
    assert "implementations.solve" in said and "slove" in said
    said = check([], 4, implementations={"solve": {"command": ["no-such-program"]}})
    assert "implementations.solve" in said and "no-such-program" in said
    assert bench.notes() == []


def test_data_keeps_its_identity_though_it_holds_its_directory_or_a_sets_order(bench):
    bench.code("""
        def generate(context):
            (context.dataset_dir / "in").write_text("text")
            return {"files": (f"{context.dataset_dir}/in",), "words": list(set("abcdefghijklm"))}

        def reads(data, context):
            return open(*data["files"]).read()

        def judge(data, result, context):
            return {"is_same": result == reads(data, context) == "text"}
    """)
    (attempt,) = bench.run_cleanly(experiment("reads"), evaluator="judge")
    (again,) = bench.run_cleanly()
    assert attempt.metrics == {"is_same": True}
    assert attempt.context.scheduling == again.context.scheduling
    here, there = (datasets.pack({f"{it}/in": [it]}, it) for it in ("/here", "/over/there"))
    assert here == there and datasets.unpack(here, "/new") == {"/new/in": ["/new"]}
