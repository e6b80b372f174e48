"""The Python client, on which the CLI is built too."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from metewand_daemon.client.client import Client
    from metewand_daemon.client.job import Job

__all__ = ["Client", "Job"]


def __getattr__(name: str) -> object:
    # On demand, since a script with only an `Executor` needs neither.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from metewand_daemon.client import client

    return getattr(client, name)
