"""Turns what goes wrong in the daemon's own work into words for its user."""

import logging
import traceback
from pathlib import Path

from metewand_daemon.errors import MetewandError, StorageError
from metewand_daemon.store.database import storage_error
from metewand_worker.outcomes import Failure

log = logging.getLogger("metewand")


def explain(error: BaseException) -> MetewandError:
    """Gives the error for a client. A bug is logged with its traceback."""
    if isinstance(error, ExceptionGroup):  # from a run's lanes
        return explain(error.exceptions[0])
    if isinstance(error, MetewandError):
        return error
    if isinstance(error, OSError):
        return storage_error(Path(str(error.filename or "the state directory")), error)
    log.error("Internal error:\n%s", "".join(traceback.format_exception(error)))
    return MetewandError(f"Internal error in the daemon, whose log has more: {error!r}")


def failure_from(error: BaseException) -> Failure:
    """Gives the failure of the job that the error befell."""
    explained = explain(error)
    if isinstance(explained, StorageError):
        return Failure("storage_failure", str(explained))
    is_bug = type(explained) is MetewandError
    return Failure("internal_error" if is_bug else "setup_failure", str(explained))
