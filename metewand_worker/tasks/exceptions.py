"""How a task's exception reaches whoever waits for it."""

import builtins

from metewand_worker import values
from metewand_worker.outcomes import Raised


class TaskError(Exception):
    """A task raised an exception whose class can't be made again in the waiting process."""

    def __init__(self, class_name: str, message: str) -> None:
        super().__init__(class_name, message)
        self.class_name = class_name
        self.message = message

    def __str__(self) -> str:
        return f"{self.class_name}: {self.message}"


class RemoteTraceback(Exception):
    """The `__cause__` of a task's exception, so that Python prints where it really happened."""

    def __str__(self) -> str:
        return f"\n{self.args[0].rstrip()}"


def message_of(error: BaseException) -> str:
    """Returns the exception's text, even if its `__str__` raises."""
    try:
        return printable(str(error))
    except BaseException:
        return "(this exception can't be printed)"


def printable(text: str, limit: int = 32_000) -> str:
    """Makes text fit for a record: bounded, and without lone surrogates."""
    if len(text) > limit:
        left_out = len(text) - limit
        text = f"{text[: limit // 2]}\n[{left_out} characters left out]\n{text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def capture(error: BaseException) -> Raised:
    """Puts an exception in a form that can be sent."""
    from metewand_worker.loading.importer import format_traceback

    traceback = printable(format_traceback(error))
    if type(error) is TaskError:
        return Raised(printable(str(error.class_name)), printable(str(error.message)), traceback)
    return Raised(type(error).__name__, message_of(error), traceback, _arguments_of(error))


def _arguments_of(error: BaseException) -> bytes | None:
    # SystemExit and its like are left out: raised again, they would end the waiting program.
    kind = type(error)
    if getattr(builtins, kind.__name__, None) is not kind or not isinstance(error, Exception):
        return None
    try:
        arguments = values.encode(error.__reduce__()[1])  # has an OSError's file name, unlike args
        if len(arguments) <= 64_000:
            return arguments
    except values.UnsupportedValue:
        pass
    return values.encode((message_of(error),))


def rebuild(raised: Raised) -> Exception:
    """Makes a captured exception again: as it was if its class is built in, or as a TaskError."""
    error: Exception = TaskError(raised.class_name, raised.message)
    kind = getattr(builtins, raised.class_name, None)
    if raised.arguments is not None and isinstance(kind, type) and issubclass(kind, Exception):
        try:  # noqa: SIM105
            error = kind(*values.decode(raised.arguments))
        except TypeError:  # an ExceptionGroup, say, whose members could not travel
            pass
    error.__cause__ = RemoteTraceback(raised.traceback)
    return error
