"""A daemon with few file descriptors turns clients away, and goes on with its work."""

import contextlib
import resource
import socket

import pytest

from metewand_daemon import DaemonUnavailable
from tests.harness import until
from tests.system.service.work import Work


def serve(farm, open_files):
    limit = resource.RLIMIT_NOFILE, (open_files, open_files)
    return farm.serve(preexec_fn=lambda: resource.setrlimit(*limit))


def test_one_client_too_many_is_told_so_and_can_still_inspect_and_stop_the_daemon(farm):
    Work(farm)
    daemon = serve(farm, 128)
    first = farm.client()
    first.connect()
    with pytest.raises(DaemonUnavailable, match=r"too many clients.*128 open files"):
        for _ in range(128):
            farm.client().connect()
    assert first.submit("bench.py:echo", 1).result() == 1
    assert farm.json("daemon", "status")["pid"] == daemon.pid
    assert farm.json("daemon", "stop")["stopped"]


def test_connections_that_never_speak_leave_descriptors_for_the_work(farm):
    Work(farm)
    serve(farm, 128)
    client = farm.client()
    client.connect()
    with contextlib.ExitStack() as held:
        for _ in range(200):
            held.enter_context(socket.socket(socket.AF_UNIX)).connect("../state/daemon.sock")
            client.jobs()
        assert client.submit("bench.py:echo", 1).result() == 1
        assert "too many clients" in farm.cli("jobs", status=4).stderr
    until(lambda: farm.pid)


def test_a_pool_has_no_more_workers_than_there_are_descriptors_for(farm):
    work = Work(farm)
    farm.configure("[pools.default]\nsize = 50")
    serve(farm, 96)
    work.hold()
    client = farm.client()
    jobs = [client.submit("bench.py:task") for _ in range(50)]
    work.stalled(4)
    work.release()
    assert len(list(client.results(jobs))) == 50
