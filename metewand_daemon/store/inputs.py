"""The input that a command gets after its submission."""

import sqlite3

import msgspec

from metewand_daemon.store.jobs import spec_of


def add(connection: sqlite3.Connection, job: int, digest: str) -> None:
    spec = msgspec.msgpack.encode(msgspec.structs.replace(spec_of(connection, job), input=digest))
    connection.execute("UPDATE specs SET spec = ? WHERE job = ?", (spec, job))
