"""The client of a foreground run, which must have each batch's start events before it begins."""

import asyncio

from metewand_daemon.supervisor.deadlines import Deadline

SILENCE_SECONDS = 30.0


class AttachedClient:
    def __init__(self) -> None:
        self.why_lost: str | None = None
        self._acknowledged = 0
        self._changed = asyncio.Event()

    def acknowledge(self, cursor: int) -> None:
        """Notes that the client has dealt with the events before `cursor`."""
        self._acknowledged = cursor
        self._changed.set()

    def lose(self, why: str) -> None:
        self.why_lost = self.why_lost or why
        self._changed.set()

    async def catch_up(self, cursor: int) -> bool:
        """Waits until the client has acknowledged `cursor`. False if it is lost first."""
        silence = Deadline(SILENCE_SECONDS, self._lose_patience)
        try:
            while not self.why_lost and self._acknowledged < cursor:
                self._changed.clear()
                await self._changed.wait()
        finally:
            silence.cancel()
        return not self.why_lost

    def _lose_patience(self) -> None:
        self.lose(f"Its client was silent for {SILENCE_SECONDS:g} s.")
