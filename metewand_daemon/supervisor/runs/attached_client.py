"""The client of a foreground run, which must have each batch's start events before it begins.

A client that only shows progress may let the run get ahead of it for a moment. Quick batches then
share one exchange, and the client still does its work only while the run waits.
"""

import asyncio
import time

from metewand_daemon.supervisor.deadlines import Deadline

SILENCE_SECONDS = 30.0


class AttachedClient:
    def __init__(self) -> None:
        self.why_lost: str | None = None
        self.is_due = asyncio.Event()  # its events, which are kept from it while the run is ahead
        self.is_due.set()
        self._acknowledged = 0
        self._awaited: int | None = None
        self._lags_until = 0.0
        self._changed = asyncio.Event()

    def acknowledge(self, cursor: int, lag: float) -> None:
        """Notes that the client has dealt with the events before `cursor`.

        If the run was waiting for that, it goes on for `lag` seconds without waiting again.
        """
        self._acknowledged = cursor
        self._changed.set()
        if lag and self._awaited is not None and cursor >= self._awaited:
            self._lags_until = time.monotonic() + lag
            self.is_due.clear()

    def lose(self, why: str) -> None:
        self.why_lost = self.why_lost or why
        self._changed.set()

    async def catch_up(self, cursor: int) -> bool:
        """Waits until the client has acknowledged `cursor`. False if it is lost first."""
        if time.monotonic() < self._lags_until:
            return not self.why_lost
        self.is_due.set()
        self._awaited, silence = cursor, Deadline(SILENCE_SECONDS, self._lose_patience)
        try:
            while not self.why_lost and self._acknowledged < cursor:
                self._changed.clear()
                await self._changed.wait()
        finally:
            self._awaited = None
            silence.cancel()
        return not self.why_lost

    def _lose_patience(self) -> None:
        self.lose(f"Its client was silent for {SILENCE_SECONDS:g} s.")
