"""A worker-farm daemon for benchmark machines. `Client` is the way in from Python."""

from typing import TYPE_CHECKING

from metewand_daemon.errors import DaemonUnavailable, JobFailed, MetewandError
from metewand_worker.version import VERSION as __version__

if TYPE_CHECKING:
    from metewand_daemon.client import Client, Job
    from metewand_worker import TaskError

__all__ = [
    "Client",
    "DaemonUnavailable",
    "Job",
    "JobFailed",
    "MetewandError",
    "TaskError",
    "__version__",
]


def __getattr__(name: str) -> object:
    # On demand, so that commands which need no socket don't import ZeroMQ.
    if name in {"Client", "Job"}:
        from metewand_daemon import client

        return getattr(client, name)
    if name == "TaskError":
        from metewand_worker import TaskError

        return TaskError
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
