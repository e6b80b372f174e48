"""The tables, as the migrations that make them. A released migration is never edited."""

import sqlite3
from collections.abc import Sequence

from metewand_daemon.errors import StorageError

MIGRATIONS: Sequence[str] = (
    """
    CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;
    INSERT INTO settings VALUES ('id', lower(hex(randomblob(16)))), ('paused', 0), ('cleared', x'');

    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never used again, even after `clean`
        key TEXT,
        kind TEXT NOT NULL,
        state TEXT NOT NULL,
        title TEXT NOT NULL,
        label TEXT,
        user TEXT NOT NULL,
        directory TEXT NOT NULL,
        priority INTEGER NOT NULL,
        pool TEXT,
        runtime TEXT,
        submitted_at REAL NOT NULL,
        started_at REAL,
        finished_at REAL,
        -- Whether the next daemon takes it up again if this one stops.
        attached INTEGER NOT NULL,
        retries_left INTEGER NOT NULL,
        resumes_at_start INTEGER NOT NULL DEFAULT 0,
        -- A run's progress, and the fate so far of the batch at position `finished`.
        total INTEGER,
        finished INTEGER NOT NULL DEFAULT 0,
        failed INTEGER NOT NULL DEFAULT 0,
        is_dispatching INTEGER NOT NULL DEFAULT 0,
        cut_offs INTEGER NOT NULL DEFAULT 0,
        unclean_cut_offs INTEGER NOT NULL DEFAULT 0,
        deaths_in_set_up INTEGER NOT NULL DEFAULT 0,
        exit_status INTEGER,
        failure BLOB,  -- this and the other BLOBs are MessagePack
        raised BLOB,
        value BLOB
    );
    CREATE UNIQUE INDEX jobs_by_key ON jobs (user, key) WHERE key IS NOT NULL;
    CREATE INDEX jobs_by_origin ON jobs (user, directory, kind);
    CREATE INDEX jobs_by_state ON jobs (state);

    -- Apart from `jobs`, whose rows are rewritten often.
    CREATE TABLE specs (
        job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
        spec BLOB NOT NULL,
        setup BLOB
    );

    -- Jobs whose attempts and outputs are still to go, which takes many small commits.
    CREATE TABLE deleted_jobs (job INTEGER PRIMARY KEY);

    CREATE TABLE attempts (
        job INTEGER NOT NULL,
        arrival INTEGER NOT NULL,  -- the order of events; on a cluster it differs from `position`
        position INTEGER NOT NULL,
        lane INTEGER NOT NULL,
        slot TEXT NOT NULL,
        experiment TEXT NOT NULL,
        implementation TEXT NOT NULL,
        failure_code TEXT,
        record BLOB NOT NULL,  -- JSON, as it is exported
        UNIQUE (job, arrival),
        UNIQUE (job, position)
    );
    CREATE INDEX failed_attempts ON attempts (job, position) WHERE failure_code IS NOT NULL;

    CREATE TABLE outputs (
        job INTEGER NOT NULL,
        number INTEGER NOT NULL,
        source TEXT NOT NULL,
        slot TEXT,
        size INTEGER NOT NULL,  -- of all that was written, kept or not
        head BLOB NOT NULL,
        tail BLOB NOT NULL,
        UNIQUE (job, number)
    );
    """,
    # The built-in runs' functions moved. This changes the two MessagePack strings, module and
    # name, by which a run's workers find one; its manifest stays, since its identities hang on it.
    """
    UPDATE specs SET spec = CAST(replace(replace(spec,
        x'b9' || 'metewand_worker.yardstick' || x'a7' || 'no_data',
        x'd923' || 'metewand_worker.measuring.workloads' || x'a7' || 'no_data'),
        x'b9' || 'metewand_worker.yardstick' || x'aa' || 'fixed_work',
        x'd923' || 'metewand_worker.measuring.workloads' || x'aa' || 'fixed_work') AS BLOB)
    WHERE job IN (SELECT id FROM jobs WHERE kind = 'run');

    ALTER TABLE jobs ADD COLUMN surroundings TEXT;  -- the name of their private file
    ALTER TABLE jobs ADD COLUMN until_sure INTEGER NOT NULL DEFAULT 0;  -- so `total` may grow

    -- A prerequisite that is listed here, and is gone from `jobs`, did not succeed.
    CREATE TABLE prerequisites (
        job INTEGER REFERENCES jobs ON DELETE CASCADE,
        prerequisite INTEGER,
        PRIMARY KEY (job, prerequisite)
    ) WITHOUT ROWID;
    CREATE INDEX dependents ON prerequisites (prerequisite);
    CREATE TRIGGER forget_prerequisite AFTER DELETE ON jobs WHEN old.state = 'succeeded'
    BEGIN DELETE FROM prerequisites WHERE prerequisite = old.id; END;

    ALTER TABLE jobs ADD COLUMN step_of INTEGER;  -- the bisection or history that submitted it
    ALTER TABLE jobs ADD COLUMN profile_of INTEGER;  -- the run that it explains
    CREATE INDEX profiles ON jobs (profile_of) WHERE profile_of IS NOT NULL;
    CREATE TABLE searches (
        job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
        conditions TEXT,
        steps BLOB NOT NULL,
        findings BLOB NOT NULL
    );

    -- Jobs that have ended, and for which `on_finish` has yet to run.
    CREATE TABLE due_hooks (job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE);
    """,
)


def migrate(connection: sqlite3.Connection, migrations: Sequence[str] = MIGRATIONS) -> None:
    """Each migration commits together with its version, so a crash leaves one or the other."""
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(migrations):
        raise StorageError(
            f"The store has format version {version}, and this metewand reads up to "
            f"{len(migrations)}. It was left as it is: upgrade metewand-daemon to use it."
        )
    if version == 0:
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")  # so that `clean` frees disk space
    connection.execute("PRAGMA journal_mode = WAL")
    for number, script in enumerate(migrations[version:], version + 1):
        try:
            connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
        finally:
            connection.rollback()
