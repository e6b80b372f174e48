"""What every kind of durable job must be able to do while it lives."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable

from metewand_daemon.dispatch.job_model import JobEvent, TrackedJob
from metewand_daemon.protocol.captures import Capture, KeptOutput
from metewand_daemon.protocol.jobs import JobSpec
from metewand_daemon.store.jobs import QueuedJob
from metewand_daemon.supervisor.pools.callers import Caller

Report = Callable[[JobEvent], None]  # `Scheduler.apply`


class LiveJob(TrackedJob, ABC):
    """A job that has not ended, with its output so far and those who wait for news of it."""

    __slots__ = ("_watchers", "caller", "capture", "report", "title", "user")

    def __init__(
        self, stored: QueuedJob, caller: Caller, report: Report, is_attached: bool = False
    ) -> None:
        super().__init__(stored.id, stored.kind, stored.priority, stored.retries_left, is_attached)
        self.title, self.user = stored.title, stored.user
        self.step_of = stored.step_of
        self.report = report
        self.capture: Capture | None = None  # output that isn't in the store yet
        self.caller = caller
        caller.hold()  # until the scheduler announces its end
        self._watchers: list[asyncio.Future[None]] = []

    @abstractmethod
    def begin(self, recorded: asyncio.Future[JobSpec]) -> None:
        """Starts the work once its start is `recorded`, and reports `Stopped` at its end."""

    @abstractmethod
    def kill(self) -> None:
        """Ends the work early, for the reason in `abortion`."""

    @property
    def activity(self) -> str | None:
        """What the running job is waiting for, if that is worth saying."""
        return None

    def take_output(self) -> list[KeptOutput]:
        capture, self.capture = self.capture, None
        return [capture.kept(self.title)] if capture and capture.size else []

    def changed(self) -> asyncio.Future[None]:
        """Resolves at the next event or output, or at the job's end."""
        self._watchers = [watcher for watcher in self._watchers if not watcher.done()]
        self._watchers.append(asyncio.get_running_loop().create_future())
        return self._watchers[-1]

    def notify(self) -> None:
        watchers, self._watchers = self._watchers, []
        for watcher in watchers:
            if not watcher.done():
                watcher.set_result(None)
