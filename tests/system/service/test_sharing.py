"""The two ways for several unprivileged users to share a machine."""

import itertools

from tests.harness import until
from tests.system.service import test_users
from tests.system.service.test_users import COLLEAGUE, MEMBER, OUTSIDER, SERVICE
from tests.system.service.work import words

pytestmark, machine = test_users.pytestmark, test_users.machine


def test_daemons_of_three_users_take_turns_and_name_the_user_who_is_ahead(machine):
    shared = machine.root / "shared"
    shared.mkdir()
    shared.chmod(0o1777)
    (log := shared / "log").touch()
    log.chmod(0o666)
    users = {
        user: machine.become(
            user,
            METEWAND_SOCKET="",
            METEWAND_STATE_DIR=str(machine.root / f"home{user}/own"),
            METEWAND_MACHINE_LOCK=str(shared / "machine.lock"),
        )
        | {"cwd": shared}
        for user in (MEMBER, COLLEAGUE, OUTSIDER)
    }
    script = """
import subprocess, sys
from metewand_daemon import Client
line = ["sh", "-c", "echo +$0 >>log; sleep 0.02; echo -$0 >>log", sys.argv[1]]
with Client() as farm:
    if sys.argv[1] == "task":
        farm.submit_many(subprocess.call, [line] * 2000)
    else:
        for _ in range(4):
            farm.exec(line)
"""
    try:
        hold = "touch held; while [ ! -e go ]; do sleep 0.01; done"
        machine.cli("exec", "--", "sh", "-c", hold, **users[COLLEAGUE])
        until((shared / "held").exists)
        for (_, user), name in zip(users.items(), ("task", "a", "b"), strict=True):
            machine.cli(name, **user | {"program": [user["program"][0], "-P", "-c", script]})
        status = machine.cli("status", 1, **users[MEMBER]).stdout
        assert f"a job of {COLLEAGUE} in another daemon" in words(status)
        (shared / "go").touch()
        until(lambda: log.read_text().count("-a") == log.read_text().count("-b") == 4)
    finally:
        for user in users.values():
            machine.cli("daemon", "stop", **user)
    lines = log.read_text().split()
    for at, line in enumerate(lines):
        if line in ("+a", "+b"):
            assert lines[at + 1] == f"-{line[1]}", "something started beside a command"
            assert lines[:at].count("+task") == lines[:at].count("-task"), "a task was running"
    turns = [name for name, _ in itertools.groupby(line[1:] for line in lines)]
    assert turns[:9] == turns[:3] * 3 and len(set(turns[:3])) == 3, "they did not take turns"


def test_a_stop_spares_other_users_jobs_and_a_job_says_who_stopped_or_paused(machine):
    member, colleague = machine.become(MEMBER), machine.become(COLLEAGUE)
    running = machine.json("exec", "--", "sleep", "600", **colleague)["job"]
    held = machine.json("exec", "--", "true", **colleague)["job"]
    machine.cli("pause", **member)
    refusal = words(machine.cli("daemon", "stop", status=2, **member).stderr)
    assert f"job {running} of {COLLEAGUE}." in refusal and "--any-user" in refusal
    machine.cli("daemon", "stop", "--any-user", **member)

    daemon = machine.popen("daemon", "serve", umask=0o007, **machine.become(SERVICE))
    try:
        until((machine.root / "run/daemon.sock").exists)
        failure = machine.json("status", running, status=None, **colleague)["failure"]
        assert failure["message"] == f"The daemon was stopped by {MEMBER}."
        assert f"paused (by {MEMBER})" in machine.json("status", held, **colleague)["waiting_for"]
        machine.cli("daemon", "stop", **member)  # which a queued job survives
    finally:
        daemon.terminate()
    assert "Traceback" not in daemon.communicate()[1]
