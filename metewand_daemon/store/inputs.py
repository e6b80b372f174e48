"""The input that a command gets after its submission."""

import sqlite3

import msgspec

from metewand_daemon.store.jobs import spec_of


def add(connection: sqlite3.Connection, job: int, digest: str | None) -> None:
    """Stores the input, or with None only that it has begun to come."""
    spec = msgspec.structs.replace(spec_of(connection, job), input=digest, input_has_begun=True)
    connection.execute(
        "UPDATE specs SET spec = ? WHERE job = ?", (msgspec.msgpack.encode(spec), job)
    )
