"""Turns a function and its arguments into what the daemon needs to run them."""

import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from metewand_daemon.client import transfer
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.snapshots.programs import ProgramSnapshots
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import Parcel, Runtime
from metewand_worker.loading.references import leading_arguments
from metewand_worker.loading.sources import FunctionRef
from metewand_worker.surroundings import Surroundings
from metewand_worker.values.spill import encode_arguments

Function = Callable[..., Any] | str

_snapshots = functools.cache(ProgramSnapshots)

# What `spawn` passes on, such as -O and -W, apart from what would cut a worker's import path.
_OPTIONS = [
    option
    for option in subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if option not in ("-E", "-I", "-S")
]
added_options: tuple[str, ...] = ()


def snapshots_for(connection: Connection) -> ProgramSnapshots:
    return _snapshots(connection.welcome.max_snapshot_bytes, connection.address.is_remote)


def register(
    connection: Connection, function: Function, surroundings: Surroundings | None = None
) -> tuple[str, FunctionRef]:
    """Makes sure that the daemon has the function's code as it is now, and names both.

    An executor gives its `surroundings`. Its calls come too fast for each to look for edits.
    """
    is_remote = connection.address.is_remote
    reference, snapshot = snapshots_for(connection).take(function, is_call=surroundings is not None)
    directory = None if is_remote else os.getcwd()
    arguments = [] if surroundings else [os.fsencode(str(word)) for word in sys.argv]  # for retry
    key = (snapshot.key, directory, id(surroundings), added_options, *arguments)
    if (known := connection.stored_runtimes.get(key)) is None:
        transfer.store_blobs(connection, snapshot.contents)
        runtime = Runtime(
            python=None if is_remote else sys.executable,
            directory=directory,
            sources=snapshot.sources,
            packages="" if is_remote else snapshot.packages,
            arguments=arguments,
            options=[*_OPTIONS, *added_options],
        )
        request = requests.RegisterRuntime(runtime=runtime, surroundings=surroundings)
        # Held, so that no other surroundings get their id.
        known = connection.stored_runtimes[key] = connection.ask(request, str), surroundings
    return known[0], reference


class Registration:
    """An executor's function as `register` has it, which a stream of calls need not ask again."""

    def __init__(self, connection: Connection, function: Function, surroundings: Surroundings):
        self._setting = _setting()
        self.connection = connection
        self.runtime, self.reference = register(connection, function, surroundings)
        self.leading = leading_arguments(self.reference, function)
        self._function = function
        self._expires = snapshots_for(connection).next_look

    def holds_for(self, function: Function) -> bool:
        return (
            function is self._function
            and time.monotonic() < self._expires
            and not self.connection.lost
            and self._setting == _setting()
        )


def _setting() -> object:
    """Gives what decides a function's runtime, apart from the files."""
    return os.getcwd(), len(sys.modules), added_options, *sys.path


def send_arguments(
    connection: Connection, positional: Sequence[Any], keywords: Mapping[str, Any]
) -> bytes | Parcel:
    return transfer.send_value(connection, encode_arguments(positional, keywords))
