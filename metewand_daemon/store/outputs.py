"""Captured output: the head and tail of a stream, and where they are kept."""

import sqlite3

from msgspec import Struct

_PAGE_BYTES = 1 << 20


class Capture:
    """Keeps the first and the last `limit / 2` bytes of what is written."""

    __slots__ = ("_half", "_tail", "head", "size")

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self.size = 0
        self.head = bytearray()
        self._tail = bytearray()

    def write(self, data: bytes) -> None:
        self.size += len(data)
        room = self._half - len(self.head)
        self.head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._half]

    def kept(self, source: str, slot: str | None = None) -> "KeptOutput":
        return KeptOutput(source, slot, self.size, bytes(self.head), bytes(self._tail))


class KeptOutput(Struct, frozen=True):
    source: str
    slot: str | None
    size: int
    head: bytes
    tail: bytes

    def since(self, offset: int = 0) -> bytes:
        """What there is from `offset` in the stream on, with a line in place of what is gone."""
        tail_start = self.size - len(self.tail)
        gap = tail_start - max(offset, len(self.head))
        notice = f"\n[{gap:,} bytes left out]\n".encode() if gap > 0 else b""
        return self.head[offset:] + notice + self.tail[max(offset - tail_start, 0) :]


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
    outputs, size = [], 0
    for row in rows:
        outputs.append(KeptOutput(*row))
        if (size := size + len(row[3]) + len(row[4])) > _PAGE_BYTES:
            break
    rows.close()
    return outputs
