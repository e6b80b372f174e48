"""Finds a daemon, and keeps a session with it open."""

import os
import sys
import threading
import weakref
from pathlib import Path
from typing import Self

from metewand_daemon.client import autostart, forks, stopping
from metewand_daemon.client.connection import Connection
from metewand_daemon.errors import DaemonUnavailable, UsageError
from metewand_daemon.protocol import locations


class Connector:
    """The part of a `Client` that an executor needs too."""

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        state_dir: str | os.PathLike[str] | None = None,
        start: bool = True,
        trust: bool = False,
    ) -> None:
        if socket:
            self.address = locations.socket_address(os.fspath(socket))
        elif state_dir:
            self.address = locations.state_dir_address(Path(state_dir).absolute())
        else:
            self.address = locations.find_daemon()
        self._may_start, self._trust = start, trust
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        forks.reset_in_child.add(self)

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnects, which ends executor calls and attached runs. Durable jobs go on."""
        with self._lock:
            connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def connect(self, *, for_work: bool = True) -> Connection:
        """Returns the session with the daemon, and opens one if there is none.

        A daemon of another version, or whose installation is gone, can only be inspected and
        stopped. Unless that is all that the session is for, it is replaced or refused.
        """
        connection = self._connection
        if connection and not connection.lost:
            return connection
        with self._lock:
            if not self._connection or self._connection.lost:
                self._connection = self._open_session(for_work)
                weakref.finalize(
                    self, _close_collected, weakref.ref(self._connection)
                ).atexit = False
            return self._connection

    def _open_session(self, for_work: bool) -> Connection:
        _refuse_unguarded_script()
        connection = autostart.connect(self.address, self._may_start)
        if for_work and connection.refusal and self._may_start and self.address.state_dir:
            stopping.stop_if_replaceable(connection)
            if connection.lost:
                connection = autostart.connect(self.address, may_start=True)
        if for_work and connection.refusal:
            connection.close()
            raise DaemonUnavailable(connection.refusal)
        connection.trusts_any_user = self._trust
        return connection


def _close_collected(reference: weakref.ref[Connection]) -> None:
    """Closes a collected client's connection, which would keep its thread and session."""
    if (connection := reference()) and not connection.lost and not sys.is_finalizing():
        connection.callback_thread.add(connection.close)


def _refuse_unguarded_script() -> None:
    importer = sys.modules.get("metewand_worker.loading.importer")
    if importer and importer.loading_main_script():
        raise UsageError(
            "A worker ran your script to find its functions, and the script used the daemon again. "
            'Put the code that submits under `if __name__ == "__main__":`.'
        )
