"""Starting a daemon when a state directory has none."""

import fcntl
import os
import select
import socket
import sys
import time
from pathlib import Path
from typing import BinaryIO, TextIO

from metewand_daemon.client.connection import Connection
from metewand_daemon.client.transport import NotRunning
from metewand_daemon.errors import ConfigurationError, DaemonUnavailable
from metewand_daemon.protocol import locations
from metewand_daemon.protocol.locations import Address

_START_SECONDS = 60

# These speak of the client's own service, or of another daemon.
_NOT_INHERITED = ("WATCHDOG_PID", "WATCHDOG_USEC", "JOURNAL_STREAM", "METEWAND_SOCKET")

# The shell leaves the daemon to init, so that it never lingers as this process's zombie.
_DETACH = 'exec 3>&0 </dev/null; ("$@" 3>&-; echo $? >&3) &'


def connect(address: Address, may_start: bool) -> Connection:
    state_dir = address.state_dir
    try:
        return Connection(address)
    except NotRunning:
        if not may_start or state_dir is None:
            raise
    except DaemonUnavailable:
        # An idle daemon may have been on its way out.
        if not may_start or state_dir is None or not state_dir.is_dir():
            raise
    try:
        state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        turn = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise DaemonUnavailable(
            f"Can't use {state_dir} as a state directory: {error.strerror}."
        ) from None
    try:
        fcntl.flock(turn, fcntl.LOCK_EX)  # of many clients, one starts it and the rest find it
        return _find_or_start(address, state_dir)
    finally:
        os.close(turn)


def _find_or_start(address: Address, state_dir: Path) -> Connection:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        try:
            return Connection(address)
        except NotRunning:
            if is_locked(state_dir):
                time.sleep(0.02)  # a daemon that we didn't start is coming or going
            else:
                _start(state_dir)
    raise DaemonUnavailable(f"A daemon holds {state_dir} but does not answer at {address.socket}.")


def is_locked(state_dir: Path) -> bool:
    try:
        with (state_dir / locations.LOCK_NAME).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def _start(state_dir: Path) -> None:
    """Returns once the daemon accepts jobs, which it announces as it would to systemd."""
    log_path = state_dir / locations.LOG_NAME
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as readiness,
        open(os.open(log_path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "rb") as log,
    ):
        readiness.bind("")  # the kernel picks a name, and no file is left behind
        log_start = log.seek(0, os.SEEK_END)
        with _launch(state_dir, "@" + readiness.getsockname()[1:].decode(), log) as exit_status:
            poller = select.poll()
            poller.register(readiness, select.POLLIN)
            poller.register(exit_status, select.POLLIN)
            ready = dict(poller.poll(_START_SECONDS * 1000))
            if readiness.fileno() in ready or is_locked(state_dir):
                return
            status = exit_status.readline().strip() if ready else "none"
        log.seek(log_start)
        said = log.read().decode(errors="replace").strip()
    if status == str(locations.EXIT_BAD_CONFIGURATION):
        raise ConfigurationError(said)
    raise DaemonUnavailable(
        f"The daemon did not start (exit status {status}). From {log_path}:\n{said}"
    )


def _launch(state_dir: Path, notify_socket: str, log: BinaryIO) -> TextIO:
    """Returns a pipe that gives the daemon's exit status."""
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
