"""Lets a client replace a daemon that is of another version, or whose installation is gone."""

from collections.abc import Sequence

from metewand_daemon.dispatch.jobs import Jobs
from metewand_daemon.dispatch.queue import JobQueue
from metewand_daemon.errors import DaemonUnavailable
from metewand_daemon.supervisor import installation
from metewand_daemon.supervisor.server.sessions import Listener, Session


class Replacement:
    def __init__(
        self, queue: JobQueue, jobs: Jobs, listeners: Sequence[Listener], is_on_demand: bool
    ) -> None:
        self._queue = queue
        self._jobs = jobs
        self._listeners = listeners
        self._is_on_demand = is_on_demand

    def is_allowed(self) -> bool:
        """Whether the daemon was started on demand, and nobody loses anything if it stops now."""
        if not self._is_on_demand or self._is_working():
            return False
        return bool(installation.problem()) or not (self._jobs.live or self._clients())

    def check_installation(self) -> str | None:
        """Gives the installation's problem. Once no work runs, that ends every client's session.

        Their queued jobs can't start here, and a client that connects again replaces the daemon.
        """
        if (problem := installation.problem()) and not self._is_working():
            for session in self._clients():
                session.end(DaemonUnavailable(problem))
        return problem

    def _is_working(self) -> bool:
        return bool(self._queue.running or self._jobs.by_state["remote"])

    def _clients(self) -> list[Session]:
        return [it for each in self._listeners for it in each.sessions.values() if not it.refusal]
