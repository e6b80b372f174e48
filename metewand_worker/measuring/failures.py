"""Turning whatever a benchmark's function does wrong into a typed failure."""

from collections.abc import Iterator
from contextlib import contextmanager

from metewand_worker.loading import importer
from metewand_worker.outcomes import Failure, FailureCode, Timing
from metewand_worker.tasks.exceptions import message_of, printable


class OrderFailed(Exception):
    """Ends an order with a `Failed` report."""

    def __init__(self, code: FailureCode, message: str, traceback: str | None = None) -> None:
        self.failure = Failure(code, printable(message, 4000), traceback)
        self.timing = Timing()


@contextmanager
def blamed_on(code: FailureCode, prefix: str = "") -> Iterator[None]:
    """Turns any exception inside into an `OrderFailed` with this code."""
    try:
        with importer.NoMissedImports():
            yield
    except OrderFailed:
        raise
    except BaseException as error:
        said = importer.in_user_terms(message_of(error))
        message = f"{prefix}{type(error).__name__}{': ' if said else ''}{said}"
        raise OrderFailed(code, message, printable(importer.format_traceback(error))) from None
