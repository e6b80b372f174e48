"""Tasks, commands, the queue and the daemon, against a real daemon."""

import contextlib
import os
import pty
import signal
import termios

import pytest

from tests.harness import has_stopped

pytestmark = pytest.mark.usefixtures("release")


def test_submit_prints_an_id_or_the_value(farm):
    job = farm.cli("submit", "work.py:add", "[1]", '["a"]', "--label", "[red]x").stdout.strip()
    assert farm.cli("wait", job).stdout == '[1, "a"]\n'
    assert farm.json("submit", "work.py:add", "-1", "-2.5", "--wait")["value"] == -3.5
    assert "[red]x" in farm.cli("jobs").stdout

    failed = farm.cli("submit", "work.py:add", "1", "null", "--wait", status=5)
    assert failed.stdout == "" and "TypeError" in failed.stderr and "work.py" in failed.stderr
    assert [info["state"] for info in farm.json("jobs", "--state", "failed")["jobs"]] == ["failed"]
    assert "nowhere" in farm.cli("submit", "work.py:add", "--pool", "nowhere", status=2).stderr
    assert farm.json("pools")["pools"][0]["completed_tasks"] == 3


def test_exec_streams_output_while_the_command_runs(farm, release):
    script = f"echo first; until [ -e {release} ]; do sleep 0.01; done; echo last; exit 3"
    process = farm.popen("exec", "--wait", "sh", "-c", script)
    assert process.stdout.readline() == "first\n"
    release.touch()
    assert process.communicate()[0] == "last\n" and process.returncode == 5
    assert farm.json("status")["exit_status"] == 3
    assert "".join(each["text"] for each in farm.json("logs")["outputs"]) == "first\nlast\n"


def test_ctrl_c_leaves_a_durable_job_running_until_it_is_cancelled(farm):
    process = farm.popen("exec", "--wait", "--", "sh", "-c", "echo up; sleep 600")
    assert process.stdout.readline() == "up\n"
    process.send_signal(signal.SIGINT)
    _, err = process.communicate()
    job = farm.client().latest_job()
    assert process.returncode == 130 and f"metewand cancel {job.id}" in err
    assert job.state == "running"

    assert farm.cli("cancel", job.id).stdout == f"Cancelled job {job.id}.\n"
    assert farm.json("wait", job.id, status=5)["state"] == "cancelled"
    assert farm.json("clean", "--older-than", "1d")["jobs"] == 0
    assert farm.json("clean", "--older-than", "0s")["jobs"] == 1
    assert farm.json("status", job.id, status=2)["code"] == "usage"


@pytest.mark.parametrize("leave", ["q", signal.SIGINT, signal.SIGTERM])
def test_top_shows_the_queue_and_gives_the_terminal_back(farm, leave):
    client = farm.client()
    client.pause()
    client.exec(["true"], label="tonight")
    screen, device = pty.openpty()
    settings = termios.tcgetattr(device)
    process = farm.popen("top", stdin=device, stdout=device)
    shown = b""
    while b"tonight" not in shown:
        shown += os.read(screen, 65536)
    if leave == "q":
        os.write(screen, b"q")
    else:
        process.send_signal(leave)
    assert process.wait() == 0 and termios.tcgetattr(device) == settings

    os.close(device)
    with contextlib.suppress(OSError):
        while more := os.read(screen, 65536):
            shown += more
    os.close(screen)
    assert b"Executor Pools" in shown and b"PAUSED" in shown
    assert shown.endswith(b"\x1b[?25h\x1b[?1049l")


def test_daemon_status_names_the_process_and_stop_ends_it(farm):
    daemon = farm.serve()
    assert farm.json("daemon", "status")["pid"] == daemon.pid
    assert farm.json("daemon", "stop") == {"stopped": True, "pid": daemon.pid}
    assert has_stopped(daemon.pid) and daemon.wait() == 0


def test_serve_exits_78_on_a_bad_configuration(farm):
    path = farm.write("bad.toml", "polls = 1")
    assert "polls" in farm.cli("daemon", "serve", "--config", path, status=78).stderr
