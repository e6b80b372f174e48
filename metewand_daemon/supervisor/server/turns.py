"""Clients that are themselves part of a job: where their work goes, and whether they may wait."""

import os
import re

from metewand_daemon.dispatch.jobs import Jobs
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.machine_lock import MachineLock
from metewand_daemon.supervisor.jobs.searches import SearchJob
from metewand_daemon.supervisor.path_checks import user_name
from metewand_daemon.supervisor.server.sessions import Session

_ENTRY = re.compile(r"(\w+)(?: job=([0-9]{1,18}))?")

_IN_A_WORKER = (
    "This process is part of a task, a run or the `on_finish` of the daemon that it wants to wait "
    "for, which could deadlock, or put other work beside a measurement. Queue the work without "
    "waiting, or in a task use `fan_out`, or `submit` and `wait`, from metewand_worker. Only a "
    "command of `metewand exec` may wait for the daemon, if it keeps its METEWAND_INSIDE_DAEMON."
)
_IN_ANOTHER_DAEMON = (
    "This process is part of a job of another daemon, and holds the machine lock that this "
    "daemon's work needs, so it would wait for ever. Use the job's own daemon (from a task, with "
    "`fan_out`), or a state directory whose daemon is not running yet, which then starts inside "
    "the job. Or queue the work without waiting for it."
)


class TurnJoining:
    def __init__(self, jobs: Jobs, lock: MachineLock, daemon_id: str) -> None:
        self._jobs = jobs
        self._lock = lock
        self._daemon_id = daemon_id

    async def join(self, session: Session, request: requests.JoinTurn) -> str | None:
        """Gives the session its job's turn. Returns the reason if it must wait for nothing here."""
        commands = dict(_ENTRY.findall(request.inside))
        if self._daemon_id not in commands:
            return _IN_ANOTHER_DAEMON if any(map(self._lock.is_held_by, commands)) else None
        if command := commands[self._daemon_id]:
            turn, job = self._jobs.turns.get(int(command)), self._jobs.live.get(int(command))
            if isinstance(job, SearchJob) and session.user == user_name(os.geteuid()):
                # A coordinator's runs are its submitter's, and go where the search itself went.
                session.search, session.user, turn = job.id, job.user, job.turn
            session.find_turn = lambda: turn
            return None
        session.find_turn = self._jobs.turn_of_workers  # a warm worker goes from turn to turn
        return _IN_A_WORKER
