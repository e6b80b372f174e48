"""Starting a daemon when a state directory has none."""

import contextlib
import fcntl
import os
import select
import socket
import sys
import time
from pathlib import Path
from typing import BinaryIO, TextIO

from metewand_daemon.client import forks
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.transport import NotRunning
from metewand_daemon.errors import ConfigurationError, DaemonUnavailable
from metewand_daemon.protocol import file_systems, locations
from metewand_daemon.protocol.locations import Address

_START_SECONDS = 60
_MOST_STARTS = 3  # a daemon may be gone again before its client has connected

# These speak of the client's own service, or of another daemon.
_NOT_INHERITED = ("WATCHDOG_PID", "WATCHDOG_USEC", "JOURNAL_STREAM", "METEWAND_SOCKET")

# The shell leaves the daemon to init, so that it never lingers as this process's zombie.
_DETACH = 'exec 3>&0 </dev/null; ("$@" 3>&-; echo $? >&3) &'


def connect(address: Address, may_start: bool) -> Connection:
    """Connects to the daemon, after starting it if that is needed and allowed."""
    state_dir = address.state_dir
    if state_dir is None:
        return Connection(address)
    if not may_start:
        return _connect_while_locked(address, state_dir)
    with contextlib.suppress(DaemonUnavailable):  # an idle daemon may be on its way out
        return Connection(address)
    file_systems.check_state_dir(state_dir)
    with contextlib.suppress(NotRunning):
        return _connect_while_locked(address, state_dir)
    with _open_log(state_dir) as turn, _open_log(state_dir) as log:
        fcntl.flock(turn, fcntl.LOCK_EX)  # of many clients, one starts it and the rest find it
        try:
            for _ in range(_MOST_STARTS):
                with contextlib.suppress(NotRunning):
                    return _connect_while_locked(address, state_dir)
                _start(state_dir, log)
            return _connect_while_locked(address, state_dir)
        finally:
            fcntl.flock(turn, fcntl.LOCK_UN)  # or a child that was forked meanwhile would keep it


def _connect_while_locked(address: Address, state_dir: Path) -> Connection:
    """Waits for a daemon that is starting, stopping or making its socket again."""
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        try:
            return Connection(address)
        except NotRunning:
            if not _is_locked(state_dir):
                raise
        time.sleep(0.02)
    raise DaemonUnavailable(f"A daemon holds {state_dir} but does not answer at {address.socket}.")


def _is_locked(state_dir: Path) -> bool:
    with contextlib.suppress(OSError):
        lock = os.open(state_dir, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(lock, fcntl.LOCK_UN)  # or a fork at this moment would keep it
        except BlockingIOError:
            return True
        finally:
            os.close(lock)
    return False


def _open_log(state_dir: Path) -> BinaryIO:
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND
    try:
        state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        return open(os.open(state_dir / locations.LOG_NAME, flags, 0o600), "rb")
    except OSError as error:
        raise DaemonUnavailable(
            f"Can't use {state_dir} as a state directory: {error.strerror}."
        ) from None


def _start(state_dir: Path, log: BinaryIO) -> None:
    """Starts a daemon, and returns once it accepts jobs, which it announces as to systemd."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as readiness:
        readiness.bind("")  # the kernel picks a name, and no file is left behind
        log_start = log.seek(0, os.SEEK_END)
        with forks.no_fork:
            exit_status = _launch(state_dir, "@" + readiness.getsockname()[1:].decode(), log)
        with exit_status:
            poller = select.poll()
            poller.register(readiness, select.POLLIN)
            poller.register(exit_status, select.POLLIN)
            ready = dict(poller.poll(_START_SECONDS * 1000))
            if readiness.fileno() in ready or _is_locked(state_dir):
                return
            status = exit_status.readline().strip() if ready else "none"
    log.seek(log_start)
    said = log.read().decode(errors="replace").strip()
    if status == str(locations.EXIT_BAD_CONFIGURATION):
        raise ConfigurationError(said)
    log_path = state_dir / locations.LOG_NAME
    raise DaemonUnavailable(
        f"The daemon did not start (exit status {status}). From {log_path}:\n{said}"
    )


def _launch(state_dir: Path, notify_socket: str, log: BinaryIO) -> TextIO:
    """Launches the daemon, and returns a pipe that gives its exit status."""
    import subprocess

    environment = {
        name: value for name, value in os.environ.items() if name not in _NOT_INHERITED
    } | {"NOTIFY_SOCKET": notify_socket, "METEWAND_STATE_DIR": str(state_dir)}
    command = [sys.executable, "-P", "-m", "metewand_daemon.supervisor"]
    reader, writer = os.pipe()
    with open(writer, "w") as exit_status:
        subprocess.run(
            ["/bin/sh", "-c", _DETACH, "sh", *command],
            stdin=exit_status,
            stdout=log,
            stderr=log,
            cwd="/",
            env=environment,
            start_new_session=True,
            check=True,
        )
    return open(reader)
