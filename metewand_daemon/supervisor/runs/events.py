"""A run's event log, which is the one way in which its events are read."""

from collections.abc import Callable, Sequence

from metewand_daemon.protocol.jobs import Event
from metewand_daemon.protocol.requests import EventPage
from metewand_daemon.store import events
from metewand_daemon.store.database import Database
from metewand_daemon.store.runs import AttemptRow


class EventLog:
    """Holds the last batch's end events and this batch's start events. The store has the rest."""

    def __init__(
        self, database: Database, job: int, on_append: Callable[[], None] = lambda: None
    ) -> None:
        self._database = database
        self._job = job
        self._on_append = on_append
        self._latest: list[Event] = []
        self._first: int | None = None  # the cursor of `_latest`

    def add_started(self, batch: Sequence[AttemptRow]) -> int:
        """Announces a batch, and gives the cursor that follows its events."""
        if self._first is None:
            self._first = events.cursor_after(batch[0].position)
        if self._first + len(self._latest) == events.cursor_after(batch[0].position):  # no repeat
            self._latest += map(events.started, batch)
        self._on_append()
        return self._first + len(self._latest)

    def add_finished(self, batch: Sequence[AttemptRow]) -> None:
        """Announces the ends of a batch that has been committed."""
        assert self._first is not None
        self._first += len(self._latest)
        self._latest = list(map(events.finished, batch))
        self._on_append()

    async def read(self, cursor: int, skipped_attempts: int = 0) -> EventPage:
        """Gives some of the events that there are so far, from `cursor` on."""
        cursor = max(cursor, events.cursor_after(skipped_attempts))
        if self._first is not None and cursor >= self._first:
            found = self._latest[cursor - self._first :]
        else:
            found = await self._database.read(events.page, self._job, cursor)
        return EventPage(events=found, cursor=cursor + len(found))
