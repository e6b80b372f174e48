"""A worker-farm daemon for benchmark machines. `Client` is the way in from Python."""

from importlib import import_module
from typing import TYPE_CHECKING

from metewand_daemon.errors import DaemonUnavailable, JobFailed, MetewandError
from metewand_worker.version import VERSION as __version__

if TYPE_CHECKING:
    from metewand_daemon.client import Client, Job
    from metewand_daemon.client.comparing import compare
    from metewand_daemon.client.executor import Executor
    from metewand_daemon.client.joblib_backend import register_joblib
    from metewand_worker import TaskError

__all__ = [
    "Client",
    "DaemonUnavailable",
    "Executor",
    "Job",
    "JobFailed",
    "MetewandError",
    "TaskError",
    "__version__",
    "compare",
    "register_joblib",
]

_HOMES = {
    "Client": "metewand_daemon.client",
    "Executor": "metewand_daemon.client.executor",
    "Job": "metewand_daemon.client",
    "TaskError": "metewand_worker",
    "compare": "metewand_daemon.client.comparing",
    "register_joblib": "metewand_daemon.client.joblib_backend",
}


def __getattr__(name: str) -> object:
    # On demand, so that commands which need no socket don't import ZeroMQ.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
