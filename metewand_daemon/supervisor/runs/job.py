"""A run as a job: its recent events, and the client that is their sink."""

import asyncio
from typing import TYPE_CHECKING

from msgspec.structs import replace

from metewand_daemon.errors import MetewandError
from metewand_daemon.protocol.jobs import Cluster, Event, JobSpec, RunSpec
from metewand_daemon.protocol.overview import LaneView
from metewand_daemon.protocol.requests import EventPage, ReadEvents
from metewand_daemon.store import jobs, recovery, runs
from metewand_daemon.store.jobs import Ending, QueuedJob
from metewand_daemon.supervisor.jobs.exclusive import ExclusiveJob
from metewand_daemon.supervisor.jobs.scheduler import Board
from metewand_daemon.supervisor.runs.cluster import Coordination
from metewand_daemon.supervisor.server.sessions import Session
from metewand_worker.outcomes import Failure

if TYPE_CHECKING:
    from metewand_daemon.supervisor.runs.batch_driver import Dispatcher
    from metewand_daemon.supervisor.runs.execution import Execution

SINK_SILENCE_SECONDS = 30.0


class RunJob(ExclusiveJob):
    def __init__(self, board: Board, stored: QueuedJob, sink: Session | None) -> None:
        super().__init__(board, stored)
        self._execution: Execution | None = None
        self._coordination: Coordination | None = None
        self._sink = sink
        self._sinks_request: ReadEvents | None = None
        self._why_the_sink_failed = ""
        self._silence: asyncio.TimerHandle | None = None
        # The last batch's terminal events and this batch's start events. The store has the rest.
        self._events: list[Event] = []
        self._first_cursor: int | None = None
        if sink and sink.is_open:
            sink.on_close.append(self._sink_went_away)
        elif sink:
            asyncio.get_running_loop().call_soon(self._sink_went_away)

    @property
    def is_attached(self) -> bool:
        return self._sink is not None

    @property
    def activity(self) -> str | None:
        if self._coordination:
            return None if self._coordination.has_delivered else "the cluster's machines"
        return self._execution.activity if self._execution else "its plan"

    def lanes(self) -> list[LaneView]:
        return [lane.view() for lane in self._dispatcher.lanes.values()] if self._dispatcher else []

    def recent_events(self, cursor: int) -> list[Event] | None:
        """None if the store must be asked."""
        if self._first_cursor is None or cursor < self._first_cursor:
            return None
        return self._events[cursor - self._first_cursor :]

    def acknowledge(self, session: Session, request: ReadEvents) -> bool:
        """Whether this is the sink, asking for what follows start events that it has written.

        Then the batch is dispatched, and the job itself replies: the run's pace depends on it.
        """
        is_up_to_date = session is self._sink and self.recent_events(request.cursor) == []
        if not (is_up_to_date and self._silence and self._dispatcher):
            return False
        self._stop_waiting()
        self._sinks_request = request
        self._dispatcher.acknowledged()
        return True

    async def work(self, spec: JobSpec) -> Ending:
        # Only now, so that a daemon that runs only tasks never loads the planner.
        from metewand_daemon.supervisor.runs.execution import Execution
        from metewand_daemon.supervisor.runs.planned_run import Blueprint

        assert isinstance(spec, RunSpec)
        blueprint = await asyncio.to_thread(Blueprint, spec)
        self._execution = Execution(self.site, self.stored.id, blueprint)
        settled = await self._execution.set_up()
        if isinstance(settled, Ending):
            return settled
        if spec.cluster:
            if ending := await self._coordinate(self._execution, spec.cluster):
                return ending
        elif not await self._execution.measure(settled, self._emit):
            return self._sink_failure()
        progress = (await self.site.database.read(jobs.info, self.stored.id)).progress
        if progress and progress.failed:
            message = f"{progress.failed:,} of {progress.total:,} attempts failed."
            return Ending("failed", Failure("attempts_failed", message))
        return Ending("succeeded")

    async def deliver(self, encoded: bytes) -> None:
        assert self._coordination
        await self._coordination.deliver(encoded)
        self.notify()

    async def _coordinate(self, execution: "Execution", cluster: Cluster) -> Ending | None:
        await execution.wind_up(Ending("running"))
        self._execution, self._coordination = None, Coordination(self.site, self.stored.id)
        self.board.elsewhere.add(self)
        self.board.let_go(self)
        return await self._coordination.run(cluster)

    async def wind_up(self, ending: Ending) -> Ending:
        self._stop_waiting()
        if self._coordination:
            return replace(ending, outputs=await self._coordination.wind_up())
        return await self._execution.wind_up(ending) if self._execution else ending

    def forget(self, ending: Ending) -> None:
        if self._sink and self._sinks_request:
            self.site.spawn(self._answer_from_the_store(self._sink, self._sinks_request, ending))
        if self._sink and self._sink_went_away in self._sink.on_close:
            self._sink.on_close.remove(self._sink_went_away)

    @property
    def _dispatcher(self) -> "Dispatcher | None":
        return self._execution.dispatcher if self._execution else None

    def _emit(self, events: list[Event], are_starts: bool) -> None:
        assert self._execution and self._dispatcher
        if self._first_cursor is None:
            self._first_cursor = 2 * self._execution.first_position
        if not are_starts:
            self._first_cursor += len(self._events)
            self._events = []
        self._events += events
        self.notify()
        if are_starts and self._sink:
            self._answer_the_sink()
            self._silence = asyncio.get_running_loop().call_later(
                SINK_SILENCE_SECONDS,
                self._fail_sink,
                f"Its client was silent for {SINK_SILENCE_SECONDS:g} s.",
            )
        elif are_starts:
            self._dispatcher.acknowledged()

    def _answer_the_sink(self) -> None:
        if self._sink and (request := self._sinks_request):
            self._sinks_request = None
            events = self.recent_events(request.cursor) or []
            cursor = request.cursor + len(events)
            self._sink.reply(request, EventPage(events=events, cursor=cursor))

    async def _answer_from_the_store(
        self, sink: Session, request: ReadEvents, ending: Ending
    ) -> None:
        """A run that was stopped during a commit has kept a batch that it never announced."""
        try:
            events = await self.site.database.read(runs.events, self.stored.id, request.cursor)
        except MetewandError as error:
            sink.refuse(request.id, error)
            return
        cursor = request.cursor + len(events)
        events = events or [Event(event="job_finished", state=ending.state)]
        sink.reply(request, EventPage(events=events, cursor=cursor))

    def _sink_went_away(self) -> None:
        self._fail_sink("Its client went away.")

    def _fail_sink(self, why: str) -> None:
        self._stop_waiting()
        self._why_the_sink_failed = self._why_the_sink_failed or why
        if self._dispatcher:
            self._dispatcher.sink_failed()
        else:
            self.abort(self._sink_failure())

    def _sink_failure(self) -> Ending:
        stored = self.stored
        return recovery.interruption(stored.id, stored.kind, True, 0, self._why_the_sink_failed)

    def _stop_waiting(self) -> None:
        if self._silence:
            self._silence.cancel()
            self._silence = None
