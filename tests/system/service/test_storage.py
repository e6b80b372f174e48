"""A full disk, `clean`, and a store that this version must leave alone."""

import contextlib
import errno
import resource
import sqlite3
import subprocess
from pathlib import Path

import pytest

from metewand_daemon import Client
from metewand_daemon.errors import StorageError, UsageError
from tests.harness import METEWAND, until
from tests.system.service.work import Work, is_sound, words


def test_clean_deletes_only_old_ended_jobs_and_the_content_that_only_they_used(farm):
    work, client = Work(farm), farm.client()
    run, large = client.run(), client.submit("bench.py:blob", 3 << 20)
    value = large.result()
    client.pause()
    queued = client.submit("bench.py:echo", bytes(1 << 20))
    assert farm.json("clean", "--older-than", "30d")["jobs"] == 0
    assert (large.result(), len(run.result())) == (value, 6)

    client.stop_daemon()  # so that only the store says what is in use
    with pytest.raises(UsageError, match="needs an age"):
        farm.client().clean(None)
    cleaned = farm.client().clean(0)
    assert cleaned.jobs == 2 and 3 << 20 < cleaned.freed_bytes < 4 << 20
    with pytest.raises(UsageError, match="no job"):
        run.info()
    client.unpause()
    assert queued.result() == bytes(1 << 20)

    client.stop_daemon()
    assert client.clean(0).jobs == 1
    assert list((farm.state / "blobs").iterdir()) == []
    assert int(client.exec(["true"]).id) > int(queued.id)
    assert work.count("calls") == 6


def test_a_write_that_fails_fails_the_job_and_the_run_can_go_on_later(farm):
    work, daemon, client = Work(farm), farm.serve(), farm.client(start=False)
    work.hold(after=2)
    job = client.run()
    work.stalled()
    unlimited = resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (4096, unlimited[1]))
    work.release()
    info = job.wait()
    assert (info.state, info.failure.code) == ("failed", "storage_failure")
    assert "store.sqlite3" in info.failure.message and "disk is full" in info.failure.message
    with pytest.raises(StorageError):
        client.exec(["true"])

    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, unlimited)
    job.resume()
    assert [attempt.retry_index for attempt in job.result()] == [0, 0, 1, 0, 0, 0]
    assert len(client.jobs()) == 1
    assert is_sound(farm.state / "store.sqlite3")


@pytest.fixture
def small_disk(farm):
    """A tmpfs that only one mount namespace has: how to enter that, and the way in from here."""
    disk = farm.root / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=24m none "$0" && echo && exec cat'
    holder = farm.popen(script, disk, program=["unshare", "-m", "sh", "-c"], stdin=subprocess.PIPE)
    if not holder.stdout.readline():
        pytest.skip("needs the right to mount in a private namespace")
    return ["nsenter", "-m", "-t", str(holder.pid)], disk, Path(f"/proc/{holder.pid}/root{disk}")


def test_on_a_full_disk_jobs_fail_clearly_and_the_daemon_still_starts_and_cleans(farm, small_disk):
    (enter, disk, way_in), socket = small_disk, farm.root / "run" / "daemon.sock"
    Work(farm)

    def serve():
        variables = {"METEWAND_STATE_DIR": f"{disk}/state", "METEWAND_SOCKET": str(socket)}
        daemon = farm.popen("daemon", "serve", program=enter + METEWAND, env=variables)
        first_line = daemon.stderr.readline()  # the socket exists a moment before it listens
        assert "serves" in first_line, first_line
        return daemon

    def fill():
        with pytest.raises(OSError) as full, (way_in / "filler").open("ab", 0) as filler:
            while True:
                filler.write(bytes(1 << 16))
        assert full.value.errno == errno.ENOSPC

    daemon = serve()
    with Client(socket) as client:
        jobs = client.submit_many("bench.py:echo", [bytes(60_000)] * 80)  # in one large commit
        values = list(client.results(jobs))
        client.pause()
        doomed = client.submit_many("bench.py:blob", [60_000] * 60)
        fill()
        until(lambda: succeeds(client.unpause))
        failures = [info.failure for job in doomed if (info := job.wait()).failure]
        assert {failure.code for failure in failures} == {"storage_failure"}
        assert "metewand clean" in failures[0].message
        fill()
        client.stop_daemon()
        assert daemon.wait() == 0
        fill()

        serve()
        assert list(client.results(jobs)) == values
        fill()
        assert client.clean(0).freed_bytes > 9_000_000
        assert len(client.submit("bench.py:blob", 2_000_000).result()) == 2_000_000
        client.stop_daemon()
    (farm.root / "copy").write_bytes((way_in / "state/store.sqlite3").read_bytes())
    assert is_sound(farm.root / "copy")


def succeeds(request):
    with contextlib.suppress(StorageError):
        request()
        return True
    return False


def test_a_newer_or_damaged_store_is_refused_and_not_altered(farm):
    path = farm.state / "store.sqlite3"
    with contextlib.closing(sqlite3.connect(path)) as store:
        store.executescript("CREATE TABLE future (x); PRAGMA user_version = 999")
    for content, reason in (path.read_bytes(), "version 999"), (b"junk" * 999, "from a backup"):
        path.write_bytes(content)
        assert reason in words(farm.cli("jobs", status=4).stderr)
        assert path.read_bytes() == content
