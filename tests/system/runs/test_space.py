"""What a run takes of the disk and of the daemon's memory, it takes once and gives back."""

import psutil

from tests.harness import until
from tests.system.runs.bench import experiment

GRID = {"n": {"type": "integer", "grid": [0, 1, 2, 3]}}


def test_a_datasets_files_are_copied_once_and_a_generators_changes_stay_its_own(bench):
    bench.farm.write("corpus.txt", "original")
    bench.code("""
        def edit(context):
            path = context.dataset_dir / "corpus.txt"
            note("generated", links=path.stat().st_nlink)
            found = path.read_text()
            if context.parameters["n"] == 1:
                path.chmod(0o600)
                path.write_text("modified")
            return found

        def read(data, context):
            path = context.dataset_dir / "corpus.txt"
            note("read", data=data, text=path.read_text(), inode=path.stat().st_ino)
    """)
    dataset = {"function": "bench.py:edit", "files": ["corpus.txt"], "parameters": GRID}
    bench.run_cleanly(experiment("read"), datasets={"data": dataset})
    reads = bench.notes("read")
    assert [it.data for it in reads] == ["original"] * 4
    assert [it.text for it in reads] == ["original", "modified", "original", "original"]
    assert len({it.inode for it in reads}) == 2
    assert {it.links for it in bench.notes("generated")} == {1}  # or gunzip would refuse the file


def test_clean_frees_a_runs_datasets_and_bytecode_at_once(bench):
    bench.code("def large(context): return os.urandom(3_000_000)")
    bench.run_cleanly(experiment("idle"), datasets={"data": {"function": "bench.py:large"}})
    assert bench.client.clean("0s").freed_bytes > 3_000_000
    state = bench.farm.state
    assert [*state.glob("blobs/*"), *state.glob("metewand-scratch/bytecode/*")] == []


def test_an_idle_daemon_gives_back_the_memory_of_a_large_run(bench):
    bench.code("def hold(data, context): signal_that('measuring'); wait_until('never')")
    daemon = psutil.Process(bench.client.connect().welcome.pid)
    before = daemon.memory_info().rss
    job = bench.start(experiment("hold", repetitions=40_000))
    until((bench.farm.root / "measuring").exists)
    growth = daemon.memory_info().rss - before
    job.cancel()
    until(lambda: daemon.memory_info().rss - before < growth / 3)
