"""What a kept process still needs in its private directory stays, and the rest goes."""

from tests.system.runs.bench import experiment

KEPT = {"worker_reuse": True, "warmup_runs": 1}


def test_files_in_use_outlast_a_reset_and_no_others_do(bench):
    bench.code("""
        import pathlib, socket, sqlite3, tempfile

        os.mkdir("cache")
        kept = {}

        def keeps(data, context):
            if not kept:
                kept["folder"] = tempfile.mkdtemp()
                kept["object"] = tempfile.TemporaryDirectory()
                kept["database"] = sqlite3.connect("open.db", isolation_level=None)
                kept["database"].execute("create table uses (number)")
                kept["socket"] = socket.socket(socket.AF_UNIX)
                kept["socket"].bind("s")
                pathlib.Path(kept["folder"], "unpacked").touch()
            kept["database"].execute("insert into uses values (1)")
            temporary = [os.path.basename(it) for it in (kept["folder"], kept["object"].name)]
            assert set(os.listdir()) == {"cache", "open.db", "s", *temporary}
            assert (os.listdir("cache"), os.listdir(kept["folder"])) == ([], ["unpacked"])
            pathlib.Path("cache/answer").touch()
            pathlib.Path("left").touch()
            tempfile.mkdtemp()
    """)
    assert len(bench.run_cleanly(experiment("keeps", repetitions=2, policy=KEPT))) == 2


def test_a_fork_server_works_after_a_warm_up(bench):
    bench.code("""
        import multiprocessing, tempfile

        # The same directory, by a name that is short enough for a socket in any test's folder.
        tempfile.tempdir = f"/proc/{os.getpid()}/cwd"

        def pooled(data, context):
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                assert pool.map(abs, [-1]) == [1]
    """)
    assert len(bench.run_cleanly(experiment("pooled", repetitions=2, policy=KEPT))) == 2
