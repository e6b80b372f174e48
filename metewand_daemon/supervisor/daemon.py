"""The supervisor's life on the loop: open, serve until told to stop, and stop in order."""

import asyncio
import contextlib
import os
import resource
import signal
from collections.abc import Callable
from typing import NoReturn

import zmq

from metewand_daemon.errors import MetewandError
from metewand_daemon.protocol.locations import INSIDE_VARIABLE
from metewand_daemon.store import jobs
from metewand_daemon.store.blobs import Blobs
from metewand_daemon.store.database import Database
from metewand_daemon.supervisor.checkouts import Checkouts
from metewand_daemon.supervisor.config import Config
from metewand_daemon.supervisor.jobs.machine_lock import HELD_VARIABLE
from metewand_daemon.supervisor.jobs.scheduler import Board
from metewand_daemon.supervisor.path_checks import user_name
from metewand_daemon.supervisor.processes.orphans import kill_orphans
from metewand_daemon.supervisor.processes.spawner import Spawner
from metewand_daemon.supervisor.processes.workers import Workers
from metewand_daemon.supervisor.server.curve_auth import CurveAuthenticator, remote_user
from metewand_daemon.supervisor.server.handlers import Desk
from metewand_daemon.supervisor.server.sessions import Listener, local_user
from metewand_daemon.supervisor.site import Site, log
from metewand_daemon.supervisor.state_dir import StateDir, claim_socket
from metewand_daemon.supervisor.systemd import Notifier
from metewand_worker.version import VERSION

_STATUS_DELAY_SECONDS = 0.5
_LAST_REPLIES_SECONDS = 2.0


class Daemon:
    def __init__(
        self, config: Config, state_dir: StateDir, umask: int, exits_when_idle: bool
    ) -> None:
        """`umask` is for users' processes; the daemon's own files are private."""
        self._config = config
        self._state_dir = state_dir
        self._umask = umask
        self._exits_when_idle = exits_when_idle
        self._notifier = Notifier()
        self._should_stop = asyncio.Event()
        self._doors: list[Listener] = []
        self._idle_timer: asyncio.TimerHandle | None = None
        self._will_take_stock = False
        self._status = ""

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                loop.add_signal_handler(number, self._should_stop.set)
        with contextlib.ExitStack() as opened:
            context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
            opened.callback(context.destroy)
            site = await self._open_site(context, opened)
            self._board = Board(site)
            self._board.queue.paused = bool(await site.database.read(jobs.setting, "paused"))
            self._desk = Desk(self._board, self._should_stop.set)
            await self._desk.admission.recover()
            self._state_dir.reserve.keep()
            await self._open_doors(site, context, opened)

            log.info(
                "metewand %s serves %s as process %d.", VERSION, self._state_dir.path, os.getpid()
            )
            self._board.on_change = self._note_change
            self._board.farm.dispatch()
            self._status = self._describe()
            self._notifier.notify("READY=1", f"STATUS={self._status}", patience=10)
            self._notifier.feed_watchdog()
            await self._should_stop.wait()
            await self._stop()

    async def _open_site(
        self, context: zmq.Context[zmq.Socket[bytes]], opened: contextlib.ExitStack
    ) -> Site:
        state_dir = self._state_dir
        database = Database(state_dir.database, state_dir.reserve)
        opened.callback(database.close)
        daemon_id = await database.read(jobs.setting, "id")
        if state_dir.may_have_orphans and (count := kill_orphans(daemon_id, state_dir.path)):
            log.warning("Killed %d processes that the last daemon's jobs had left.", count)
        processes = Spawner(state_dir.processes_lock, self._umask, _die_with_the_warden)
        opened.callback(processes.close)
        # After the warden has started, so that users' processes keep the usual limit.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        workers = Workers(context, state_dir, processes, _base_environment(daemon_id, state_dir))
        opened.callback(workers.router.close)
        blobs = Blobs(state_dir.blobs, state_dir.scratch)
        checkouts = Checkouts(state_dir, blobs)
        return Site(
            daemon_id, self._config, state_dir, database, blobs, checkouts, processes, workers
        )

    async def _open_doors(
        self, site: Site, context: zmq.Context[zmq.Socket[bytes]], opened: contextlib.ExitStack
    ) -> None:
        config = self._config

        def new_door(identify: Callable[[zmq.Frame], str]) -> Listener:
            self._doors.append(
                Listener(site, context, identify, self._desk.receive, self._note_change)
            )
            opened.callback(self._doors[-1].close)
            return self._doors[-1]

        if config.metrics:
            from metewand_daemon.supervisor.metrics import serve_metrics

            opened.callback((await serve_metrics(*config.metrics, self._desk.readers.gauges)).close)
        if config.remote:
            authenticator = CurveAuthenticator(context, config.remote)
            opened.callback(authenticator.close)
            authenticator.open(new_door(remote_user))
        local = new_door(local_user).router
        mode = 0o660 if config.is_shared_with_group else 0o600
        local.bind_path(self._state_dir.socket, mode)
        if (
            config.extra_socket
            and config.extra_socket.resolve() != self._state_dir.socket.resolve()
        ):
            claim_socket(config.extra_socket, config.is_shared_with_group)
            local.bind_path(config.extra_socket, mode)

    async def _stop(self) -> None:
        log.info("Stopping.")
        self._notifier.notify("STOPPING=1", "STATUS=Stopping")
        board = self._board
        board.queue.paused = True
        board.express.take_back()
        for listener in self._doors:
            listener.router.unlink()
        self._desk.close()
        cut_off = [
            job
            for job in board.live.values()
            if job.place in board.queue.running
            or job.is_attached
            or job.place not in board.by_place
        ]
        for job in cut_off:
            job.interrupt("The daemon was stopped.")
        for job in cut_off:
            await board.wait_for_end(job.stored.id)
        # Those who waited for these jobs are now being answered; the others will wait in vain.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPLIES_SECONDS):
                await board.site.database.settled()

    def _note_change(self) -> None:
        """Called at every event, so it only arranges for a look a little later."""
        if not self._will_take_stock and (self._exits_when_idle or self._notifier.is_heard):
            self._will_take_stock = True
            asyncio.get_running_loop().call_later(_STATUS_DELAY_SECONDS, self._take_stock)

    def _take_stock(self) -> None:
        self._will_take_stock = False
        if (status := self._describe()) != self._status and not self._should_stop.is_set():
            self._status = status
            self._notifier.notify(f"STATUS={status}")
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._exits_when_idle and self._is_idle():
            loop = asyncio.get_running_loop()
            self._idle_timer = loop.call_later(self._config.idle_exit, self._leave_if_idle)

    def _is_idle(self) -> bool:
        return not self._board.live and not any(listener.sessions for listener in self._doors)

    def _leave_if_idle(self) -> None:
        if self._is_idle():
            self._should_stop.set()

    def _describe(self) -> str:
        queue = self._board.queue
        counts = f"{len(queue.running)} running, {queue.length} queued"
        if queue.paused:
            return f"Paused: {counts}"
        return counts if queue.running or queue.length else "Idle"


def _die_with_the_warden() -> NoReturn:
    """As abruptly, so that a batch which keeps killing the warden counts as an unclean cut-off."""
    log.critical("The warden was killed, and with it every worker. The next daemon recovers.")
    os._exit(MetewandError.exit_status)


def _base_environment(daemon_id: str, state_dir: StateDir) -> dict[str, str]:
    """What every process gets, besides its submitter's variables."""
    user = user_name(os.geteuid())
    inherited = {
        name: os.environ[name]
        for name in ("HOME", "PATH", "METEWAND_MACHINE_LOCK", HELD_VARIABLE)
        if name in os.environ
    }
    return inherited | {
        "USER": user,
        "LOGNAME": user,
        "METEWAND_STATE_DIR": str(state_dir.path),
        INSIDE_VARIABLE: f"{os.environ.get(INSIDE_VARIABLE, '')} {daemon_id}".lstrip(),
    }
