"""What a kept process still needs in its private directory stays, and the rest goes."""

import sysconfig
import venv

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


def test_a_fork_server_works_after_a_warm_up_in_an_environment_without_metewand(bench):
    venv.create(bare := bench.farm.root / "bare", symlinks=True)
    (packages,) = bare.glob("lib/*/site-packages")
    (packages / "msgspec").symlink_to(f"{sysconfig.get_path('platlib')}/msgspec")
    bench.code("""
        import multiprocessing
        from metewand_worker import Evaluation

        assert len(os.getcwd() + "/pymp-12345678/listener-12345678") > 107  # too long for a socket

        def pooled(data, context):
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                assert pool.map(generate, [None]) == [data]
    """)
    attempts = bench.run_cleanly(
        experiment("pooled", repetitions=2, policy=KEPT | {"timeout": "30s"}),
        implementations={"pooled": {"environment": "bare"}},
        environments={"bare": {"python": "../bare/bin/python"}},
    )
    assert len(attempts) == 2
