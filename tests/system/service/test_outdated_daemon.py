"""A daemon of another version, and one whose installation is removed while it runs."""

import fcntl
import shutil
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

import metewand_daemon
from metewand_daemon import DaemonUnavailable
from metewand_daemon.protocol import requests
from metewand_worker.version import VERSION
from tests.harness import Farm, has_stopped
from tests.system.service.work import Work, words


def install(farm, version=VERSION):
    """Copies both packages, and returns their directory and the options that run them."""
    place = farm.root / "installed"
    for package in ("metewand_daemon", "metewand_worker"):
        shutil.copytree(Path(metewand_daemon.__file__).parents[1] / package, place / package)
    set_version(place, version)
    return place, {"env": {"PYTHONPATH": str(place)}}


def set_version(place, version):
    file = place / "metewand_worker/version.py"
    file.write_text(file.read_text().replace(f'"{VERSION}"', f'"{version}"'))


def test_another_version_is_refused_while_it_has_work_and_replaced_once_idle(farm):
    work = Work(farm)
    _, other = install(farm, "8.8.8.8")
    work.hold()
    job = farm.json("submit", "bench.py:task", **other)["job"]
    refusal = words(farm.cli("jobs", status=4).stderr)
    assert VERSION in refusal and "8.8.8.8" in refusal and "metewand daemon stop" in refusal
    old = farm.json("daemon", "status")
    assert old["version"] == "8.8.8.8"

    work.release()
    farm.cli("wait", job, **other)
    assert farm.client().job(job).result() == 1
    assert has_stopped(old["pid"])

    assert "8.8.8.8" in words(farm.cli("jobs", status=4, **other).stderr)  # ours has a client
    assert farm.json("daemon", "stop", **other)["stopped"]


@pytest.mark.parametrize("spoil", [shutil.rmtree, lambda place: set_version(place, "8.8.8.8")])
def test_queued_jobs_outlive_the_installation_of_their_daemon(farm, spoil):
    work = Work(farm)
    place, other = install(farm)
    farm.cli("jobs", **other)
    client = farm.client()
    work.hold()
    running = client.submit("bench.py:task")
    run, task = client.run(), client.submit("bench.py:echo", 7)
    waiting = client.connect().send(requests.WaitJob(job=task.id), object)
    work.stalled()
    spoil(place)
    assert "removed or replaced" in words(farm.cli("jobs", status=4).stderr)
    assert farm.json("daemon", "status")["queued_count"] == 2

    work.release()
    with pytest.raises(DaemonUnavailable, match="removed or replaced"):
        waiting.result()
    assert (running.result(), len(run.result()), task.result()) == (1, 6, 7)


def test_a_client_that_was_connected_replaces_a_daemon_whose_installation_is_gone(farm):
    Work(farm)
    place, other = install(farm)
    farm.cli("jobs", **other)
    client = farm.client()
    client.exec(["true"]).wait()  # so that the warden has read its files
    shutil.rmtree(place)
    assert client.submit("bench.py:echo", 7).result() == 7


def test_a_plain_stop_has_no_field_that_an_earlier_version_would_refuse():
    assert msgspec.to_builtins(requests.Stop(id=1)) == {"type": "stop", "id": 1}


def test_a_daemon_in_the_foreground_is_never_replaced(farm):
    place, other = install(farm)
    daemon = farm.serve(**other)
    farm.cli("exec", "--wait", "--", "true")  # so that the warden has read its files
    shutil.rmtree(place)
    assert "metewand daemon stop" in words(farm.cli("jobs", status=4).stderr)
    assert "removed or replaced" in words(farm.cli("daemon", "status").stdout)
    assert farm.json("daemon", "stop")["pid"] == daemon.pid
    assert daemon.wait() == 0


def test_a_daemon_whose_installation_is_gone_gives_up_its_place_in_line_for_the_machine(farm):
    place, other = install(farm)
    farm.serve(**other)
    farm.client().exec(["true"]).wait()  # so that the warden has read its files
    with open(farm.root / "machine.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "the machine lock" in farm.client().exec(["true"]).info().waiting_for
        shutil.rmtree(place)
    with closing(Farm(farm.root / "next")) as second:
        assert second.client().exec(["true"]).result(timeout=30) == 0
