"""Clients over TCP, on loopback."""

import os
import shutil
import stat
import sysconfig

import psutil
import pytest
import zmq

from metewand_daemon import Client, DaemonUnavailable, Executor
from metewand_daemon.protocol import keys
from tests.system.service.work import Work, free_port, words


@pytest.fixture
def remote(farm, monkeypatch):
    """The variables of a client that is listed."""
    farm.variables["PYTHONUSERBASE"] = str(farm.root / "user")
    port, key = free_port(), farm.json("keys")["public_key"]
    farm.configure(f'[remote]\nlisten = "localhost:{port}"\nallowed_clients = ["{key}"]')
    farm.serve()
    secret = keys.read_secret_key(farm.state / keys.SERVER_KEY_NAME)
    monkeypatch.setenv("METEWAND_SERVER_KEY", keys.public_key(secret).hex())
    return {"METEWAND_SOCKET": f"tcp://127.0.0.1:{port}", "METEWAND_STATE_DIR": "/nowhere"}


def test_nothing_listens_on_tcp_by_default(farm):
    assert psutil.Process(farm.serve().pid).net_connections("inet") == []


def test_a_remote_run_needs_none_of_the_clients_files(farm, remote):
    Work(farm)
    manifest = farm.project / "metewand.yaml"
    manifest.write_text(manifest.read_text().replace(":generate}", ":load, files: [input.txt]}"))
    farm.write("input.txt", "41")
    with (farm.project / "bench.py").open("a") as code:
        code.write("def load(context):\n")
        code.write("    return [int(Path(context.dataset_dir, 'input.txt').read_text())]\n")
    with Client(remote["METEWAND_SOCKET"]) as client:
        client.pause()
        task = client.submit("bench.py:echo", bytes(3 << 20))
        run = farm.popen("run", env=remote | {"LD_LIBRARY_PATH": "/only/here"})
        while len(client.jobs()) < 2:
            assert run.poll() is None, run.communicate()
        shutil.rmtree(farm.project)
        client.unpause()
        assert run.wait() == 0, run.communicate()
        assert task.result() == bytes(3 << 20)
        job = client.job(2)
        assert [attempt.metrics for attempt in job.attempts()] == [{"first": 41}] * 6
        spec = job.details().spec
        assert (spec.interpreters["default"].python, spec.variables) == (None, {})
        assert job.info().user.startswith("key-")


def test_a_remote_suite_has_its_keys_lasting_home(farm, remote):
    farm.write(
        "benchmarks/home.py",
        """
        import pathlib

        def track_rounds():
            with open(pathlib.Path.home() / "rounds", "a") as file:
                file.write(".")
                return file.tell()
        """,
    )
    farm.cli("run", "--repetitions", 2, env=remote)
    with Client(remote["METEWAND_SOCKET"]) as client:
        assert [it.timing.value for it in client.job(1).attempts()] == [1, 2]
    assert [it.parent.name[:4] for it in farm.state.rglob("rounds")] == ["key-"]


def test_only_a_listed_key_gets_in_and_the_others_are_told_why(farm, remote, monkeypatch):
    stranger = remote | {"METEWAND_CLIENT_KEY": str(farm.root / "stranger.key")}
    assert "Run `metewand keys`" in words(farm.cli("jobs", env=stranger, status=4).stderr)
    key = farm.json("keys", env=stranger)["public_key"]
    assert stat.S_IMODE((farm.root / "stranger.key").stat().st_mode) == 0o600
    refusal = words(farm.cli("jobs", env=stranger, status=4).stderr)
    assert "does not list" in refusal and key in refusal

    with zmq.Context() as context, context.socket(zmq.DEALER) as plain:
        outcomes = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        with plain.get_monitor_socket(outcomes) as monitor:
            plain.connect(remote["METEWAND_SOCKET"])
            assert memoryview(monitor.recv()[:2]).cast("H")[0] == zmq.EVENT_DISCONNECTED
            plain.disable_monitor()

    with Client(remote["METEWAND_SOCKET"]) as client:
        assert client.jobs() == []
        assert farm.json("keys", "--server")["created"] is False
        client.stop_daemon()
        with pytest.raises(DaemonUnavailable, match="No daemon answers"):
            client.jobs()

    farm.cli("jobs")
    monkeypatch.setenv("METEWAND_SERVER_KEY", key)
    with pytest.raises(DaemonUnavailable, match="METEWAND_SERVER_KEY"):
        Client(remote["METEWAND_SOCKET"]).connect()


def test_an_install_on_the_daemons_host_retires_warm_workers_within_a_session(farm, remote):
    packages = sysconfig.get_path("purelib", "posix_user", {"userbase": farm.root / "user"})
    with Client(remote["METEWAND_SOCKET"]) as client, client.executor() as pool:
        warm = client.submit(os.getpid).result()
        assert pool.submit(os.getpid).result() == warm
        os.makedirs(packages)
        assert warm not in (pool.submit(os.getpid).result(), client.submit(os.getpid).result())


def test_a_remote_executors_calls_write_to_this_programs_streams(remote, monkeypatch, capfdbinary):
    monkeypatch.setenv("METEWAND_SOCKET", remote["METEWAND_SOCKET"])
    with Executor(1) as pool:
        pool.submit(os.system, "seq 500000; printf '\\377' >&2").result()
        lines = "".join(f"{n}\n" for n in range(1, 500_001))
        assert capfdbinary.readouterr() == (lines.encode(), b"\xff")
