"""Gives a daemon the caller's whole environment, if it may be trusted with it."""

import os

from metewand_daemon.client.connection import Connection
from metewand_daemon.protocol import requests
from metewand_worker.surroundings import Surroundings


def share_surroundings(connection: Connection) -> bool:
    """Sends this process's surroundings for the session's jobs, and tells whether it did.

    They hold secrets, so a daemon of another user or on another machine never gets them.
    """
    address = connection.address
    if address.is_remote or os.stat(address.socket).st_uid != os.geteuid():
        return False
    connection.tell(requests.SetSurroundings(surroundings=Surroundings.of_this_process()))
    return True
