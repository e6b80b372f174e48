"""Stops a daemon: on request, or to replace one that can't serve this client."""

import contextlib
import time
from pathlib import Path

from metewand_daemon.client.connection import Connection
from metewand_daemon.errors import DaemonUnavailable, UsageError
from metewand_daemon.protocol import requests
from metewand_worker import process_stat


def stop(connection: Connection, only_if_idle: bool = False, any_user: bool = False) -> None:
    """Stops the daemon, and returns once it is gone."""
    with contextlib.suppress(DaemonUnavailable):  # which comes in place of a reply
        connection.tell(requests.Stop(only_if_idle=only_if_idle, any_user=any_user))
    connection.close()
    while not connection.address.is_remote and _is_running(connection.welcome.pid):
        time.sleep(0.005)  # its socket has closed, so only the interpreter's exit is left


def stop_if_replaceable(connection: Connection) -> None:
    """Stops a daemon that was started on demand and is idle. Any other keeps the connection."""
    with contextlib.suppress(UsageError):  # it is needed, or too old to tell
        stop(connection, only_if_idle=True)


def _is_running(pid: int) -> bool:
    try:
        return process_stat.fields(Path(f"/proc/{pid}/stat").read_bytes())[0] != b"Z"
    except OSError:
        return False
