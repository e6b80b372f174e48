"""Gives a daemon as much of this process's surroundings as it may be trusted with."""

import os
import sys
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from metewand_daemon.client.connection import Connection
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.environment import allowed_variables
from metewand_worker.surroundings import Surroundings

# Variables to add: values by name, or words "NAME=VALUE". Without a value, it is this process's.
Env = Mapping[str, str | None] | Iterable[str] | None

_THIS_RUN = os.urandom(12).hex()


def surroundings_for(connection: Connection, added: Mapping[str, str]) -> Surroundings:
    if connection.is_own_user:
        inherited = Surroundings.of_this_process()
    else:
        inherited = Surroundings(
            variables=as_bytes(allowed_variables(connection.address.is_remote))
        )
    arguments = [os.fsencode(str(word)) for word in sys.argv]
    return replace(inherited, program=_THIS_RUN, arguments=arguments, added=as_bytes(added))


def variables_in(env: Env) -> dict[str, str]:
    """Gives the value of each variable that `env=` or `--env` names."""
    if not isinstance(env, Mapping):
        words = (it.partition("=") for it in ([env] if isinstance(env, str) else env or ()))
        env = {name: value if equals else None for name, equals, value in words}
    for name, value in env.items():
        if value is None and name and name not in os.environ:
            raise UsageError(f'The variable "{name}" is not set. Export it, or give {name}=VALUE.')
        if not isinstance(value, str | os.PathLike | None):
            raise UsageError(f'The value of "{name}" in `env` is no text. Convert it with `str`.')
    return {name: os.getenv(name, "") if value is None else value for name, value in env.items()}


def as_bytes(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
