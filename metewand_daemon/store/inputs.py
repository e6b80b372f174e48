"""The input that a command gets after its submission."""

import sqlite3

import msgspec

from metewand_daemon.store.jobs import decode_spec


def add(connection: sqlite3.Connection, job: int, digest: str) -> None:
    (stored,) = connection.execute("SELECT spec FROM specs WHERE job = ?", (job,)).fetchone()
    spec = msgspec.msgpack.encode(msgspec.structs.replace(decode_spec(stored), input=digest))
    connection.execute("UPDATE specs SET spec = ? WHERE job = ?", (spec, job))
