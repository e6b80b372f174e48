"""Turns a function and its arguments into what the daemon needs to run them."""

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from metewand_daemon.client import transfer
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.snapshots.programs import ProgramSnapshots
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import Parcel, Runtime
from metewand_worker.loading.sources import FunctionRef
from metewand_worker.values.spill import encode_arguments

Function = Callable[..., Any] | str

_snapshots = functools.cache(ProgramSnapshots)


def register(
    connection: Connection, function: Function, variables: Mapping[str, str] | None = None
) -> tuple[str, FunctionRef]:
    """Makes sure that the daemon has the function's code as it is now, and names both.

    An executor gives its `variables`. Its calls come too fast for each to look for edits.
    """
    is_remote = connection.address.is_remote
    snapshots = _snapshots(connection.welcome.max_snapshot_bytes, is_remote)
    reference, snapshot = snapshots.take(function, is_call=variables is not None)
    variables = allowed_variables(is_remote) if variables is None else variables
    directory = None if is_remote else os.getcwd()
    key = (snapshot.key, directory, *variables.items())
    if (name := connection.stored_runtimes.get(key)) is None:
        transfer.store_blobs(connection, snapshot.contents)
        runtime = Runtime(
            python=None if is_remote else sys.executable,
            variables=dict(variables),
            directory=directory,
            sources=snapshot.sources,
            packages="" if is_remote else snapshot.packages,
        )
        name = connection.ask(requests.RegisterRuntime(runtime=runtime), str)
        connection.stored_runtimes[key] = name
    return name, reference


def send_arguments(
    connection: Connection, positional: Sequence[Any], keywords: Mapping[str, Any]
) -> bytes | Parcel:
    return transfer.send_value(connection, encode_arguments(positional, keywords))
