"""`submit_many` queues all of its jobs or none, however many requests they would fill."""

import contextlib
import os
import resource
import shutil
import signal
import sqlite3
from threading import Lock

import pytest

from metewand_daemon.client import tasks, transfer
from metewand_daemon.errors import LimitExceeded, StorageError, UsageError
from metewand_daemon.protocol import requests
from tests.harness import has_stopped, until
from tests.system.service.work import Work

LARGE = bytes(300_000)  # which travels as a parcel


@pytest.fixture
def client(farm):
    Work(farm)
    farm.configure("max_queued_jobs = 2500")
    client = farm.client()
    client.pause()
    return client


def nothing_is_left(farm, client):
    until(lambda: not list((farm.state / "metewand-scratch").glob("value*")))
    return client.jobs() == [] and client.overview().queued_count == 0


@pytest.mark.parametrize(
    ("items", "error"),
    [([LARGE, *range(2500)], LimitExceeded), ([LARGE, *range(2400), Lock()], TypeError)],
)
def test_a_late_refusal_queues_nothing_and_keeps_no_room(farm, client, items, error):
    with pytest.raises(error):
        client.submit_many("bench.py:echo", items)
    assert nothing_is_left(farm, client)
    jobs = client.submit_many("bench.py:echo", [*range(2499), LARGE])
    assert [job.id for job in jobs] == [str(n) for n in range(1, 2501)]
    client.unpause()
    assert list(client.results(jobs)) == [*range(2499), LARGE]


@pytest.mark.parametrize("file_bytes", [500_000, 1_500_000], ids=["upload", "commit"])
def test_a_write_that_fails_queues_nothing(farm, client, file_bytes):
    most = resource.prlimit(farm.pid, resource.RLIMIT_FSIZE)[1]
    resource.prlimit(farm.pid, resource.RLIMIT_FSIZE, (file_bytes, most))
    with pytest.raises(StorageError):
        client.submit_many("bench.py:echo", [bytes(600)] * 2500)
    assert nothing_is_left(farm, client)


def test_a_daemon_that_is_killed_halfway_has_none_and_the_next_gets_all(farm, client, monkeypatch):
    upload, pid, found = transfer.upload, farm.pid, []

    def upload_and_kill(*arguments):
        parcel = upload(*arguments)
        if not found:
            os.kill(pid, signal.SIGKILL)
            until(lambda: has_stopped(pid))
            with contextlib.closing(sqlite3.connect(farm.state / "store.sqlite3")) as store:
                found.extend(store.execute("SELECT count(*) FROM jobs").fetchone())
        return parcel

    monkeypatch.setattr(transfer, "upload", upload_and_kill)
    assert len(client.submit_many("bench.py:echo", range(2500))) == 2500
    assert (found, client.overview().queued_count) == ([0], 2500)


def test_a_parcel_that_holds_no_jobs_is_refused(farm, client):
    connection = client.connect()
    request = requests.Submit(jobs=[], more_jobs=[transfer.upload(connection, [b"\x91\x01"])])
    with pytest.raises(UsageError, match="no list of jobs"):
        connection.tell(request)
    assert nothing_is_left(farm, client)


def test_ctrl_c_halfway_queues_nothing_and_leaves_no_upload(farm, client, monkeypatch):
    send_arguments = tasks.send_arguments

    def send_until_the_last(connection, row, keywords):
        if row == ("last",):
            raise KeyboardInterrupt
        return send_arguments(connection, row, keywords)

    monkeypatch.setattr(tasks, "send_arguments", send_until_the_last)
    with pytest.raises(KeyboardInterrupt):
        client.submit_many("bench.py:echo", [LARGE, "last"])
    assert nothing_is_left(farm, client)


def test_results_are_never_those_of_a_new_store_with_the_same_ids(farm):
    client = farm.client()
    job = client.exec(["false"])
    client.stop_daemon()
    shutil.rmtree(farm.state)
    assert client.exec(["true"]).id == job.id
    with pytest.raises(UsageError, match="another store"):
        list(client.results([job]))
