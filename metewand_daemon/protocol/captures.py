"""Captured output: the head and the tail of what a process wrote."""

from msgspec import Struct


class KeptOutput(Struct, frozen=True):
    """What is left of one writer's output. `size` counts all that it wrote."""

    source: str
    slot: str | None
    size: int
    head: bytes
    tail: bytes

    def since(self, offset: int = 0) -> bytes:
        """Gives the stream from `offset` on, with a line in place of what is gone."""
        tail_start = self.size - len(self.tail)
        gap = tail_start - max(offset, len(self.head))
        notice = f"\n[{gap:,} bytes left out]\n".encode() if gap > 0 else b""
        return self.head[offset:] + notice + self.tail[max(offset - tail_start, 0) :]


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

    def kept(self, source: str, slot: str | None = None) -> KeptOutput:
        return KeptOutput(source, slot, self.size, bytes(self.head), bytes(self._tail))

    def keep_in(self, outputs: list[KeptOutput], source: str) -> None:
        """Adds what was written to `outputs`, if anything was."""
        if self.size:
            outputs.append(self.kept(source))

    def text(self) -> str:
        return self.kept("").since().decode(errors="replace").strip()
