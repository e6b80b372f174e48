"""Builds the supervisor's parts, serves until told to stop, and stops in order."""

import asyncio
import contextlib
import functools
import os
import resource
import signal
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import zmq

from metewand_daemon.cpus import read_cpus
from metewand_daemon.dispatch.job_model import Closed, Paused
from metewand_daemon.dispatch.jobs import Jobs
from metewand_daemon.dispatch.queue import JobQueue
from metewand_daemon.errors import MetewandError
from metewand_daemon.protocol.jobs import SEARCHES
from metewand_daemon.protocol.locations import INSIDE_VARIABLE, enclosing_jobs
from metewand_daemon.protocol.machine_lock import MachineLock
from metewand_daemon.protocol.requests import Request, Welcome
from metewand_daemon.store import jobs
from metewand_daemon.store.blobs import Blobs
from metewand_daemon.store.database import Database
from metewand_daemon.store.logs import Logs
from metewand_daemon.supervisor.background import Spawn, background_tasks, start_threads
from metewand_daemon.supervisor.checkouts import Checkouts
from metewand_daemon.supervisor.config import Config
from metewand_daemon.supervisor.failures import explain, log
from metewand_daemon.supervisor.idleness import IdleWatch
from metewand_daemon.supervisor.jobs.commands import ExecJob
from metewand_daemon.supervisor.jobs.durable_tasks import DurableTask
from metewand_daemon.supervisor.jobs.finish_hook import FinishHook
from metewand_daemon.supervisor.jobs.live_job import LiveJob
from metewand_daemon.supervisor.jobs.machine_sharing import MachineSharing
from metewand_daemon.supervisor.jobs.recorder import JobRecorder
from metewand_daemon.supervisor.jobs.scheduler import Scheduler
from metewand_daemon.supervisor.jobs.searches import SearchJob
from metewand_daemon.supervisor.path_checks import user_name
from metewand_daemon.supervisor.pools.callers import Caller, Callers
from metewand_daemon.supervisor.pools.manager import PoolManager
from metewand_daemon.supervisor.pools.runtimes import Runtimes, TaskRuntime
from metewand_daemon.supervisor.processes.orphans import kill_orphans
from metewand_daemon.supervisor.processes.spawner import Spawner
from metewand_daemon.supervisor.processes.workers import Workers
from metewand_daemon.supervisor.router import new_context
from metewand_daemon.supervisor.runs.uv_environments import UvEnvironments
from metewand_daemon.supervisor.server.admission import Admission
from metewand_daemon.supervisor.server.cleaning import Cleaner
from metewand_daemon.supervisor.server.content import Content
from metewand_daemon.supervisor.server.curve_auth import CurveAuthenticator, remote_user
from metewand_daemon.supervisor.server.executor_calls import ExecutorCalls
from metewand_daemon.supervisor.server.handlers import Handlers
from metewand_daemon.supervisor.server.job_control import JobControl
from metewand_daemon.supervisor.server.queries import Queries
from metewand_daemon.supervisor.server.replacement import Replacement
from metewand_daemon.supervisor.server.sessions import Listener, Session, local_user
from metewand_daemon.supervisor.server.transfers import Transfers
from metewand_daemon.supervisor.server.turns import TurnJoining
from metewand_daemon.supervisor.state.directory import StateDir, claim_socket
from metewand_daemon.supervisor.systemd import Notifier
from metewand_worker.version import PROTOCOL_VERSION, VERSION

_LAST_REPLIES_SECONDS = 2.0


class Daemon:
    """The one place that knows every part. Each part is given only those that it uses."""

    def __init__(
        self, config: Config, state_dir: StateDir, umask: int, exits_when_idle: bool
    ) -> None:
        """`umask` is for users' processes; the daemon's own files are private."""
        self._config = config
        self._state_dir = state_dir
        self._umask = umask
        self._idle_exit = config.idle_exit if exits_when_idle else None
        self._notifier = Notifier()
        self._should_stop = asyncio.Event()
        self._stopped_by = ""
        self._opened = contextlib.AsyncExitStack()
        self._listeners: list[Listener] = []
        self._sockets = [state_dir.socket]
        if config.extra_socket and config.extra_socket.resolve() != state_dir.socket.resolve():
            self._sockets.append(config.extra_socket)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                loop.add_signal_handler(number, self._ask_to_stop, f"a signal ({number.name})")
        start_threads()
        async with self._opened:
            await self._open_store_and_processes()
            self._build_parts(await self._opened.enter_async_context(background_tasks()))
            by = await self._database.read(jobs.setting, "paused")
            paused = Paused(bool(by), by if isinstance(by, str) else None)
            await self._hook.open()
            recovered = await self._admission.recover(await self._recorder.recover())
            self._state_dir.reserve.keep()
            await self._listen()
            log.info(
                "metewand %s serves %s as process %d.", VERSION, self._state_dir.path, os.getpid()
            )
            self._scheduler.apply(paused, *recovered)
            self._hook.wake()
            del recovered  # or these jobs would stay in memory for good
            self._notifier.notify("READY=1", f"STATUS={self._idle_watch.status()}", patience=10)
            self._notifier.feed_watchdog()
            await self._should_stop.wait()
            await self._stop()

    async def _open_store_and_processes(self) -> None:
        state_dir, opened = self._state_dir, self._opened
        self._context = new_context()
        opened.callback(self._context.destroy)
        self._database = Database(state_dir.database, state_dir.reserve)
        opened.callback(self._database.close)
        opened.callback(state_dir.watcher.listeners.clear)
        self._blobs = Blobs(state_dir.blobs, state_dir.scratch)
        self._id: str = await self._database.read(jobs.setting, "id")
        if state_dir.may_have_orphans and (count := kill_orphans(self._id, state_dir.path)):
            log.warning("Killed %d processes that the last daemon's jobs had left.", count)
        self._spawner = Spawner(
            state_dir.wardens_locks,
            self._umask,
            _base_environment(self._id, state_dir),
            self._config.max_output_bytes,
            _die_with_the_warden,
        )
        opened.callback(self._spawner.close)
        # After the warden has started, so that users' processes keep the usual limit.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._keep_store()
        self._workers = Workers(self._context, state_dir, self._spawner)
        opened.callback(self._workers.router.close)

    def _keep_store(self) -> None:
        state_dir = self._state_dir
        for path in (*self._database.files, state_dir.blobs):
            state_dir.kept.keep(path)
        self._database.before_each_commit(self._mend_files)
        state_dir.watcher.listeners.append(self._mend_files)
        state_dir.watcher.start()

    def _mend_files(self) -> None:
        """Makes lost files again. If it can't, it exits before it answers or starts anything."""
        try:
            self._state_dir.kept.mend()
        except (MetewandError, OSError) as error:
            log.critical("%s This daemon stops, and the next one recovers.", explain(error))
            self._database.abandon()
            self._spawner.close()
            self._state_dir.kept.remove(*self._sockets, self._state_dir.scratch)
            os._exit(explain(error).exit_status)

    def _build_parts(self, spawn: Spawn) -> None:
        config, state_dir = self._config, self._state_dir
        database, blobs = self._database, self._blobs
        spawner, workers = self._spawner, self._workers
        logs = Logs(state_dir.logs, self._id, config.max_log_bytes)
        checkouts = Checkouts(state_dir, blobs)
        runtimes = Runtimes(blobs, checkouts, state_dir.watcher, config.max_snapshot_bytes)
        environments = UvEnvironments(state_dir, blobs, spawner)
        datasets_dir = state_dir.scratch / "datasets"

        queue = JobQueue(config.pools)
        pools = self._pools = PoolManager(
            config.pools, queue, workers, spawn, config.max_job_time, config.max_executor_workers
        )
        callers = Callers(state_dir.surroundings, state_dir.homes, self._mend_files, pools.retire)
        lock = MachineLock(self._id)
        sharing = MachineSharing(queue, pools, lock)
        recorder = self._recorder = JobRecorder(database, queue, state_dir.started_tasks)
        machine = Jobs(queue)
        replacement = Replacement(queue, machine, self._listeners, self._idle_exit is not None)
        watch = self._idle_watch = IdleWatch(
            queue,
            self._notifier,
            self._idle_exit,
            self._is_idle,
            functools.partial(self._ask_to_stop, "its `idle_exit`"),
            replacement.check_installation,
        )
        hook = self._hook = FinishHook(
            config.on_finish, config.on_finish_timeout, database, sharing, spawner, spawn
        )
        scheduler = Scheduler(machine, queue, pools, sharing, recorder, hook, watch.note_change)
        self._scheduler, report = scheduler, scheduler.apply

        def make_job(
            stored: jobs.QueuedJob, caller: Caller, runtime: TaskRuntime | None, attached: bool
        ) -> LiveJob:
            if runtime:
                return DurableTask(stored, caller, report, spawn, pools, blobs, runtime)
            exclusive = stored, caller, report, spawn, config.max_job_time
            if stored.kind == "exec":
                return ExecJob(*exclusive, spawner, blobs, logs, state_dir.new_path("command"))
            if stored.kind in SEARCHES:
                scratch = state_dir.new_path("search")
                return SearchJob(stored, caller, report, spawn, database, spawner, lock, scratch)
            # Only now, since a daemon for tasks starts sooner and is smaller without them.
            from metewand_daemon.supervisor.runs.job import RunJob
            from metewand_daemon.supervisor.runs.preparation import Preparation

            preparation = Preparation(
                database, blobs, checkouts, workers, environments, datasets_dir
            )
            return RunJob(*exclusive, attached, database, preparation, spawner, self._id)

        self._admission = Admission(
            config, database, blobs, runtimes, callers, pools, scheduler, make_job
        )
        self._handlers = Handlers(
            Queries(scheduler, queue, pools, database, logs, self._welcome()),
            Content(blobs, runtimes, callers),
            self._admission,
            JobControl(scheduler, self._admission, database, blobs),
            ExecutorCalls(
                queue, pools, scheduler, spawn, state_dir.new_path, config.max_queued_jobs
            ),
            Cleaner(state_dir, database, blobs, logs, environments, queue, sharing),
            replacement,
            TurnJoining(machine, lock, self._id),
            spawn,
            self._ask_to_stop,
        )

    def _welcome(self) -> Welcome:
        return Welcome(
            protocol=PROTOCOL_VERSION,
            version=VERSION,
            daemon=self._id,
            pid=os.getpid(),
            state_dir=str(self._config.state_dir),
            pools=list(self._config.pools),
            cpus=read_cpus().usable,
            max_message_bytes=self._config.max_message_bytes,
            max_snapshot_bytes=self._config.max_snapshot_bytes,
        )

    async def _listen(self) -> None:
        config, state_dir = self._config, self._state_dir
        if config.metrics:
            from metewand_daemon.supervisor.metrics import serve_metrics

            self._opened.callback((await serve_metrics(*config.metrics, self._pools.gauges)).close)
        if config.remote:
            authenticator = CurveAuthenticator(self._context, config.remote)
            self._opened.callback(authenticator.close)
            authenticator.open(self._new_listener(remote_user), state_dir.path)
        identify = functools.partial(local_user, is_shared=config.is_shared_with_group)
        local = self._new_listener(identify).router

        def bind(path: Path) -> None:
            if path != state_dir.socket:
                claim_socket(path, config.is_shared_with_group)
            local.bind_path(path, 0o660 if config.is_shared_with_group else 0o600)

        self._opened.callback(state_dir.kept.remove, *self._sockets)
        for path in self._sockets:
            state_dir.kept.keep(path, functools.partial(bind, path))

    def _receive(self, session: Session, request: Request, size: int) -> None:
        self._state_dir.watcher.catch_up()
        self._handlers.receive(session, request, size)

    def _new_listener(self, identify: Callable[[zmq.Frame], str]) -> Listener:
        listener = Listener(
            self._context,
            self._config.max_message_bytes,
            functools.partial(Transfers, self._blobs, self._state_dir.new_path),
            identify,
            self._receive,
            self._idle_watch.note_change,
        )
        self._opened.callback(listener.close)
        self._listeners.append(listener)
        return listener

    def _is_idle(self) -> bool:
        has_clients = any(each.sessions for each in self._listeners)
        return self._scheduler.is_empty and not (has_clients or self._hook.is_busy)

    def _ask_to_stop(self, by: str) -> None:
        self._stopped_by = self._stopped_by or by
        self._should_stop.set()

    async def _stop(self) -> None:
        log.info("Stopping, as asked by %s.", self._stopped_by)
        cause = f"The daemon was stopped by {self._stopped_by}."
        self._idle_watch.close()
        self._hook.close()
        self._notifier.notify("STOPPING=1", "STATUS=Stopping")
        self._mend_files()
        self._state_dir.kept.remove(*self._sockets)
        self._scheduler.apply(Closed(cause))
        self._recorder.take_back()
        self._handlers.close(cause)
        for job in self._scheduler.jobs_in("running", "remote", "finishing"):
            await self._scheduler.wait_for_end(job.id)
        await self._hook.wait_briefly()
        # Those who waited for these jobs are now being answered; the others will wait in vain.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPLIES_SECONDS):
                await self._database.settled()


def _die_with_the_warden() -> NoReturn:
    """Exits as abruptly, so that a batch which kills the warden counts as an unclean cut-off."""
    log.critical("The warden was killed, and with it every worker. The next daemon recovers.")
    os._exit(MetewandError.exit_status)


def _base_environment(daemon_id: str, state_dir: StateDir) -> dict[str, str]:
    """Gives the variables that every process gets, besides its submitter's variables."""
    user = user_name(os.geteuid())
    inherited = {
        name: os.environ[name]
        for name in ("HOME", "PATH", "METEWAND_MACHINE_LOCK")
        if name in os.environ
    }
    return inherited | {
        "USER": user,
        "LOGNAME": user,
        "METEWAND_STATE_DIR": str(state_dir.path),
        INSIDE_VARIABLE: f"{enclosing_jobs()} {daemon_id}".lstrip(),
    }
