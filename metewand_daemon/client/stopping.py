"""Stops a daemon: on request, or to replace one that can't serve this client."""

import contextlib
import time
from pathlib import Path

from metewand_daemon.client.connection import Connection
from metewand_daemon.errors import DaemonUnavailable, UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.overview import Overview


def stop(connection: Connection, only_if_idle: bool = False, any_user: bool = False) -> None:
    """Stops the daemon, and returns once it is gone."""
    any_user &= connection.welcome.version != "0.1.0"  # which stops for anyone
    with contextlib.suppress(DaemonUnavailable):  # which comes in place of a reply
        connection.tell(requests.Stop(only_if_idle=only_if_idle, any_user=any_user))
    connection.close()
    while not connection.address.is_remote and _is_running(connection.welcome.pid):
        time.sleep(0.005)  # its socket has closed, so only the interpreter's exit is left


def stop_if_replaceable(connection: Connection) -> None:
    """Stops a daemon that was started on demand and is idle. Any other keeps the connection."""
    with contextlib.suppress(UsageError, DaemonUnavailable, OSError):  # it is needed, or gone
        if connection.welcome.version != "0.1.0":  # which can't decide that for itself
            stop(connection, only_if_idle=True)
        elif _was_started_on_demand(connection.welcome.pid):
            overview = connection.ask(requests.GetOverview(), Overview)
            if not (overview.running_count or overview.queued_count):
                stop(connection)


def _was_started_on_demand(pid: int) -> bool:
    return Path(f"/proc/{pid}/cmdline").read_bytes().endswith(b"metewand_daemon.supervisor\0")


def _is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
