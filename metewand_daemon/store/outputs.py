"""The table of captured output."""

import sqlite3

from metewand_daemon.protocol.captures import KeptOutput
from metewand_daemon.store.pages import fill_page


def add(connection: sqlite3.Connection, job: int, outputs: list[KeptOutput]) -> None:
    for output in outputs:
        connection.execute(
            "INSERT INTO outputs SELECT ?1, coalesce(max(number) + 1, 0), ?2, ?3, ?4, ?5, ?6 "
            "FROM outputs WHERE job = ?1",
            (job, output.source, output.slot, output.size, output.head, output.tail),
        )


def page(connection: sqlite3.Connection, job: int, number: int) -> list[KeptOutput]:
    rows = connection.execute(
        "SELECT source, slot, size, head, tail FROM outputs WHERE job = ? AND number >= ? "
        "ORDER BY number LIMIT 1000",
        (job, number),
    )
    return [KeptOutput(*row) for row in fill_page(rows)]
