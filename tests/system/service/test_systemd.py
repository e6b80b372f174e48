"""The units, their installation, and the daemon's side of the notification protocol."""

import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from metewand_daemon.supervisor.config import load_config
from tests.harness import METEWAND
from tests.system.service.work import Work

ROOT = Path(__file__).parents[3]
AS_SYSTEMD_DOES = 'JOURNAL_STREAM=$(stat -L -c %d:%i /dev/stderr) exec "$@"'
UNDER_THE_JOURNAL = ["sh", "-c", AS_SYSTEMD_DOES, "sh", *METEWAND]


def install(destination, *settings):
    command = ["make", "-C", ROOT, "install-service", f"DESTDIR={destination}", *settings]
    subprocess.run(command, check=True, capture_output=True)
    return destination / "usr/local/lib"


def test_installing_honours_destdir_and_keeps_a_configuration(tmp_path):
    install(tmp_path)
    config = tmp_path / "etc/metewand/config.toml"
    assert load_config(config).is_shared_with_group
    config.write_text(re.sub(r"(?m)^#(?=\S)", "", config.read_text()))
    library = install(tmp_path, "SERVICE_VENV=/srv/farm")
    assert load_config(config).remote.port == 7474  # so every example in it is valid
    for kind in ("system", "user"):
        assert "/srv/farm/bin:" in (library / f"systemd/{kind}/metewand.service").read_text()
    assert "\nu metewand " in (library / "sysusers.d/metewand.conf").read_text()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("kind", ["system", "user"])
def test_systemd_finds_no_fault_in_the_unit(tmp_path, kind):
    unit = install(tmp_path) / f"systemd/{kind}/metewand.service"
    verdict = subprocess.run(
        ["systemd-analyze", f"--{kind}", "verify", unit],
        env=os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert verdict.returncode == 0 and "metewand" not in verdict.stderr, verdict.stderr


def test_readiness_status_watchdog_and_stop_reach_a_notify_socket(farm):
    work = Work(farm)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("../notify")
        manager.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
        manager.settimeout(60)

        def hear(line):
            while True:
                message, ((*_, credentials),), *_ = manager.recvmsg(4096, 64)
                assert memoryview(credentials).cast("i")[0] == daemon.pid  # NotifyAccess=main
                if line in message.decode().splitlines():
                    return

        variables = {"NOTIFY_SOCKET": "../notify", "WATCHDOG_USEC": "600000"}
        daemon = farm.popen("daemon", "serve", env=variables, program=UNDER_THE_JOURNAL)
        hear("READY=1")
        client = farm.client(start=False)
        listing = client.exec(["env"])  # at once, since it is ready
        listing.result()
        inherited = b"".join(piece.data for piece in listing.output())
        assert b"PATH=" in inherited and not re.search(b"NOTIFY|WATCHDOG", inherited)

        work.hold()
        job = client.submit("bench.py:task")
        hear("STATUS=1 running, 0 queued")
        for _ in range(2):
            hear("WATCHDOG=1")
        daemon.send_signal(signal.SIGTERM)
        hear("STOPPING=1")
    log = daemon.communicate()[1].splitlines()
    assert daemon.returncode == 0
    assert log and all(line.startswith("<6>") for line in log)
    assert farm.client().job(job.id).state == "interrupted"


@pytest.mark.parametrize(
    "setting", ["metrics = {}", f'[remote]\nlisten = {{}}\nallowed_clients = ["{"0" * 64}"]']
)
def test_an_address_that_is_not_to_be_had_yet_is_no_bad_configuration(farm, setting):
    with socket.create_server(("127.0.0.1", 0)) as rival:
        farm.configure(setting.format(rival.getsockname()[1]))
        assert "can't listen" in farm.cli("daemon", "serve", status=4).stderr
    assert farm.serve().pid == farm.pid


def test_priorities_are_written_only_if_stderr_is_the_journals_stream(farm):
    serve = "daemon", "serve", "--config", "absent.toml"
    refusal = farm.cli(*serve, program=UNDER_THE_JOURNAL, status=78)
    assert refusal.stderr.startswith("<3>absent.toml")
    refusal = farm.cli(*serve, env={"JOURNAL_STREAM": "8:12345"}, status=78)
    assert refusal.stderr.startswith("absent.toml")
