import contextlib
import sqlite3

import pytest

from metewand_daemon.store.schema import MIGRATIONS, migrate

ADD_COLUMN = "ALTER TABLE jobs ADD COLUMN colour TEXT"


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "store", isolation_level=None)) as store:
        migrate(store)
        yield store


def one(store, query):
    return store.execute(query).fetchone()[0]


def test_an_older_store_is_migrated_once_and_keeps_its_content(store):
    before = one(store, "SELECT value FROM settings WHERE name = 'id'")
    for _ in range(2):
        migrate(store, [*MIGRATIONS, ADD_COLUMN])
    assert one(store, "PRAGMA user_version") == len(MIGRATIONS) + 1
    assert one(store, "SELECT count(colour) FROM jobs") == 0
    assert one(store, "SELECT value FROM settings WHERE name = 'id'") == before


def test_a_migration_that_fails_halfway_leaves_the_version_before_it(store):
    with pytest.raises(sqlite3.OperationalError):
        migrate(store, [*MIGRATIONS, f"{ADD_COLUMN}; DROP TABLE absent"])
    assert one(store, "PRAGMA user_version") == len(MIGRATIONS)
    migrate(store, [*MIGRATIONS, ADD_COLUMN])  # which would fail if the column had stayed
