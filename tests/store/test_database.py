import asyncio
import contextlib
import sqlite3
import time

import pytest

from metewand_daemon.dispatch.job_model import Ending
from metewand_daemon.errors import StorageError
from metewand_daemon.protocol.jobs import ExecSpec, Submission
from metewand_daemon.store import cleaning, jobs, recovery, runs
from metewand_daemon.store.blobs import Blobs, Pins
from metewand_daemon.store.database import Database
from metewand_daemon.store.jobs import NewJob
from metewand_daemon.store.logs import Logs
from metewand_daemon.store.reserve import Reserve


@pytest.fixture
def on_database(tmp_path):
    async def opened(scenario):
        database = Database(tmp_path / "store", Reserve(tmp_path / "reserve"))
        with contextlib.closing(database):
            await scenario(database)

    return lambda scenario: asyncio.run(opened(scenario))


def add(database, kind="run", key=None, user="ann"):
    new = NewJob(Submission(spec=ExecSpec(command=["true"]), key=key), kind, "title", 250)
    return database.write(jobs.add, [new], user, False)


def one(connection, query):
    return connection.execute(query).fetchone()[0]


def attempt_rows(count):
    return [runs.AttemptRow(at, at, "slot", "e", "i", None, bytes(3000)) for at in range(count)]


def test_a_write_is_synced_before_it_resolves_and_a_bad_one_fails_alone(on_database, tmp_path):
    async def scenario(database):
        assert await database.write(one, "PRAGMA journal_mode") == "wal"
        assert await database.write(one, "PRAGMA synchronous") == 2  # FULL
        group = add(database), database.write(one, "SELECT absent"), add(database)
        first, bad, last = await asyncio.gather(*group, return_exceptions=True)
        assert isinstance(bad, StorageError) and (first[0].id, last[0].id) == (1, 2)
        with contextlib.closing(sqlite3.connect(tmp_path / "store")) as outsider:
            assert one(outsider, "SELECT count(*) FROM jobs") == 2

    on_database(scenario)


def test_a_key_names_one_job_of_its_user_and_a_slot_has_one_outcome(on_database):
    async def scenario(database):
        sent = [add(database, key="k"), add(database, key="k"), add(database, key="k", user="bo")]
        (first,), (again,), (other,) = await asyncio.gather(*sent)
        assert (first.id, again, other.id) == (1, 1, 2)
        await database.write(runs.add_batch, 1, attempt_rows(1), [])
        with pytest.raises(StorageError):
            await database.write(runs.add_batch, 1, attempt_rows(2), [])
        assert (await database.read(jobs.info, 1)).progress.finished == 1

    on_database(scenario)


def test_a_run_whose_set_up_keeps_killing_the_daemon_is_given_up(on_database):
    async def scenario(database):
        await add(database)
        deaths = 0
        while await database.write(recovery.recover):
            await database.write(jobs.start, 1)
            deaths += 1
        assert deaths == recovery.MAX_DEATHS_IN_SET_UP
        assert (await database.read(jobs.info, 1)).failure.code == "repeatedly_interrupted"

    on_database(scenario)


def test_clean_finishes_one_that_was_cut_off_and_spares_what_is_in_use(on_database, tmp_path):
    async def scenario(database):
        blobs, pins = Blobs(tmp_path / "blobs", tmp_path), Pins()
        pinned = blobs.add_bytes(b"on its way in", pins)
        blobs.add_bytes(b"forgotten", Pins())
        for job in (1, 2):
            await add(database)
            await database.write(runs.add_batch, job, attempt_rows(250), [])
        await database.write(jobs.end, 1, Ending("succeeded"))
        assert await database.write(cleaning.delete, [1, 2]) == 1

        reserve, logs = Reserve(tmp_path / "reserve"), Logs(tmp_path / "logs", "id", 1)
        cleaned = await cleaning.clean(database, blobs, logs, reserve, time.time(), None)
        assert cleaned.freed_bytes > 250 * 3000
        assert await database.read(one, "SELECT sum(job) FROM attempts") == 2 * 250
        assert blobs.digests() == [pinned]

    on_database(scenario)
