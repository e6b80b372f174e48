"""Finding a daemon, starting one, and there being only one."""

import socket
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from metewand_daemon import Client, DaemonUnavailable
from metewand_daemon.client import connection
from metewand_daemon.client.runs import bundle_run
from metewand_daemon.protocol import file_systems, locations
from metewand_daemon.protocol.run_request import make_request
from metewand_worker.version import VERSION
from tests.harness import has_stopped, until
from tests.system.service.work import Work, words


def test_a_client_prefers_the_socket_then_the_state_directory_then_the_service(
    monkeypatch, tmp_path
):
    service = tmp_path / "run"
    monkeypatch.setattr(locations, "SYSTEM_RUNTIME_DIR", service)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.delenv("METEWAND_STATE_DIR")
    assert locations.find_daemon().state_dir == tmp_path / "metewand"
    service.mkdir()
    assert locations.find_daemon() == locations.Address(f"{service}/daemon.sock", None)
    monkeypatch.setenv("METEWAND_STATE_DIR", "/chosen")
    assert locations.find_daemon().socket == "/chosen/daemon.sock"
    monkeypatch.setenv("METEWAND_SOCKET", "/named.sock")
    assert locations.find_daemon() == locations.Address("/named.sock", None)


def test_status_stop_and_a_named_socket_never_start_a_daemon(farm):
    assert "No daemon is running" in farm.cli("daemon", "status", status=4).stderr
    assert farm.json("daemon", "stop")["stopped"] is False
    farm.cli("jobs", env={"METEWAND_SOCKET": str(farm.state / "daemon.sock")}, status=4)
    assert list(farm.state.iterdir()) == []


def test_many_clients_at_once_get_one_daemon_despite_a_stale_socket(farm, monkeypatch):
    with socket.socket(socket.AF_UNIX) as stale:
        monkeypatch.chdir(farm.state)
        stale.bind("daemon.sock")
    monkeypatch.setenv("METEWAND_SOCKET", str(farm.root / "another.sock"))
    clients = [farm.client() for _ in range(16)]
    with ThreadPoolExecutor(len(clients)) as threads:
        (pid,) = set(threads.map(lambda client: client.connect().welcome.pid, clients))
    assert farm.log.count("serves") == 1
    assert not (farm.root / "another.sock").exists()
    monkeypatch.delenv("METEWAND_SOCKET")

    assert "already running" in farm.cli("daemon", "serve", status=4).stderr
    assert farm.json("daemon", "status")["pid"] == pid
    family = psutil.Process(pid).children()
    farm.cli("daemon", "stop")
    assert all(map(has_stopped, [pid, *(member.pid for member in family)]))


def path_of_length(root, size):
    parent = root / ("long ?#% é" * 18)
    return parent / ("x" * (size - len(bytes(parent)) - 1))


def test_a_longer_state_path_is_refused_and_nothing_is_made(farm):
    state = path_of_length(farm.root, file_systems.MAX_PATH_BYTES + 1)
    (farm.root / "short").symlink_to(state)
    for name in (state, farm.root / "short"):
        variables = {"METEWAND_STATE_DIR": str(name)}
        assert "481 bytes" in farm.cli("daemon", "serve", env=variables, status=78).stderr
    assert "the limit is 480" in words(farm.cli("jobs", env=variables, status=3).stderr)
    assert not state.parent.exists()


MOUNTS = r"""
/dev/sdb1 /home/fast ext4 rw 0 0
systemd-1 /home autofs rw 0 0
filer:/export/home /home nfs4 rw,vers=4.2 0 0
//filer/team /mnt/our\040share cifs rw 0 0
10.0.0.1@o2ib:/fs /scratch lustre rw 0 0
bench /data gpfs rw 0 0
ann@filer: /mnt/ssh fuse.sshfs rw 0 0
https://filer/dav /mnt/dav fuse rw 0 0
filer:/old /var/tmp nfs rw 0 0
tmpfs /var/tmp tmpfs rw 0 0
/dev/sdc:/dev/sdd /pool bcachefs rw 0 0
 /nameless tmpfs rw 0 0
/dev/sda1 / ext4 rw 0 0
"""


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("/home", "nfs4"),
        ("/home/ann/.local/state/metewand", "nfs4"),
        ("/home/fast/state", None),
        ("/homely/state", None),
        ("/mnt/our share/state", "cifs"),
        ("/scratch/state", "lustre"),
        ("/data/state", "gpfs"),
        ("/mnt/ssh/state", "fuse.sshfs"),
        ("/mnt/dav/state", "fuse"),
        ("/var/tmp/state", None),
        ("/pool/state", None),
        ("/nameless/state", None),
    ],
)
def test_the_nearest_and_latest_mount_says_whether_a_path_is_on_the_network(path, kind):
    assert file_systems.network_type(Path(path), MOUNTS) == kind


def test_a_home_on_nfs_is_refused_by_client_and_daemon_with_a_way_out_that_works(farm):
    home = farm.root / "home"
    home.mkdir()
    (farm.root / "link").symlink_to(home)
    table = farm.write("mounts", f"/dev/sda1 / ext4 rw 0 0\nfiler:/ann {home} nfs4 rw 0 0\n")
    script = (
        "import pathlib, sys; from metewand_daemon import cli;"
        "from metewand_daemon.protocol import file_systems;"
        f"file_systems.MOUNT_TABLE = pathlib.Path({str(table)!r}); sys.exit(cli.main())"
    )
    metewand = [sys.executable, "-c", script]
    linked = {"METEWAND_STATE_DIR": str(farm.root / "link/state")}
    default = {"METEWAND_STATE_DIR": "", "XDG_STATE_HOME": str(home)}
    for done in (
        farm.cli("jobs", program=metewand, env=linked, status=3),
        farm.cli("daemon", "serve", program=metewand, env=default, status=78),
    ):
        assert "network file system (nfs4)" in words(done.stderr)
        assert "export METEWAND_STATE_DIR=" in words(done.stderr)
    assert list(home.iterdir()) == []
    farm.cli("jobs", program=metewand)


def test_the_longest_state_path_works_is_private_and_nothing_lands_beside_the_sources(farm):
    Work(farm)
    before = set(farm.project.iterdir())
    state = path_of_length(farm.root, file_systems.MAX_PATH_BYTES)
    with Client(state_dir=state) as client:
        try:
            assert len(client.run().result()) == 6
            assert client.submit("bench.py:echo", 7).result() == 7
            open_to_others = [
                path for path in (state, *state.iterdir()) if path.stat().st_mode & 0o077
            ]
        finally:
            client.stop_daemon()
        assert open_to_others == []
        assert len(client.jobs()) == 2
        client.stop_daemon()
    assert set(farm.project.iterdir()) == before


def test_a_daemon_started_on_demand_leaves_when_idle_but_not_while_it_has_work(farm):
    work = Work(farm)
    farm.configure('idle_exit = "10 ms"')
    work.hold()
    with farm.client() as client:
        job, pid = client.submit("bench.py:task").id, client.connect().welcome.pid
    work.stalled()
    with pytest.raises(psutil.TimeoutExpired):
        psutil.Process(pid).wait(1)
    work.release()
    until(lambda: has_stopped(pid))
    assert farm.client().job(job).result() == 1


def test_a_client_exits_when_its_daemon_has_gone(farm):
    script = (
        "import os, metewand_daemon\n"
        "client = metewand_daemon.Client()\n"
        "os.kill(client.connect().welcome.pid, 9)\n"
    )
    farm.cli("-c", script, program=[sys.executable])


def test_a_bad_configuration_is_status_78_and_a_clients_own_error(farm):
    farm.configure("max_job_tiem = '1 h'")
    advice = 'Did you mean "max_job_time"?'
    assert advice in farm.cli("daemon", "serve", status=78).stderr
    assert advice in words(farm.cli("jobs", status=3).stderr)


def test_an_extra_socket_is_private_and_is_not_taken_from_a_living_daemon(farm):
    extra = farm.root / "run" / "extra.sock"
    farm.serve(env={"METEWAND_SOCKET": str(extra)})
    assert stat.S_IMODE(extra.stat().st_mode) == 0o600
    rival = {"METEWAND_SOCKET": str(extra), "METEWAND_STATE_DIR": str(farm.root / "rival")}
    assert "already listening" in farm.cli("daemon", "serve", env=rival, status=4).stderr
    with Client(extra) as client:
        assert client.connect().welcome.pid == farm.pid


def test_a_version_mismatch_names_both_versions(farm, monkeypatch):
    Work(farm)
    upgraded = farm.write(
        "upgraded",
        f"""\
        #!{sys.executable}
        import runpy, sys, types
        version = sys.modules["metewand_worker.version"] = types.ModuleType("version")
        version.VERSION, version.PROTOCOL_VERSION = "8.8.8", 1
        sys.argv = sys.argv[[word.endswith("boot.py") for word in sys.argv].index(True):]
        runpy.run_path(sys.argv[0], run_name="__main__")
        """,
    )
    upgraded.chmod(0o755)
    client = farm.client()
    client.connect()
    bundle = bundle_run(make_request(), client.connect)
    (interpreter,) = bundle.spec.interpreters.values()
    bundle.spec.interpreters["default"] = type(interpreter)(python=str(upgraded))
    message = client.run(bundle).wait().failure.message
    assert "8.8.8" in message and VERSION in message

    with monkeypatch.context() as patch:
        patch.setattr(connection, "PROTOCOL_VERSION", 99)
        patch.setattr(connection, "VERSION", "9.9.9")
        with pytest.raises(DaemonUnavailable, match=f"9.9.9.*{VERSION}"):
            farm.client().connect()
