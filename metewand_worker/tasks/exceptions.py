"""How a task's exception reaches whoever waits for it."""

import builtins
from contextlib import suppress

from metewand_worker import values
from metewand_worker.outcomes import Raised

_MAX_ARGUMENTS_BYTES = 64_000
_MAX_PICKLE_BYTES = 64 << 20


class TaskError(Exception):
    """A task raised an exception that can't be made again in the waiting process."""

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
    name, arguments, pickled = type(error).__name__, None, None
    is_complete = False
    if getattr(builtins, name, None) is type(error):
        reduced = error.__reduce__()  # has an OSError's file name, unlike `args`
        arguments = _encoded(reduced[1], _MAX_ARGUMENTS_BYTES)
        if arguments is None or values.is_pickled(arguments):
            arguments = values.encode((message_of(error),))
        else:
            is_complete = not any(reduced[2:])
    if not is_complete:
        pickled = _encoded(error, _MAX_PICKLE_BYTES)
    return Raised(name, message_of(error), traceback, arguments, pickled)


def _encoded(value: object, limit: int) -> bytes | None:
    with suppress(BaseException):  # pickling runs the user's code
        if sum(map(len, parts := values.encode_in_parts(value))) <= limit:
            return b"".join(parts)
    return None


def rebuild(raised: Raised, is_trusted: bool = True) -> BaseException:
    """Makes a captured exception again, or a TaskError. Only a trusted one's pickle is loaded."""
    error: object = None
    if raised.pickled and is_trusted:
        with suppress(Exception):  # its class can't be imported here, say
            error = values.decode(raised.pickled)
    kind = getattr(builtins, raised.class_name, None)
    is_built_in = isinstance(kind, type) and issubclass(kind, BaseException)
    if error is None and raised.arguments and kind and is_built_in:
        with suppress(TypeError):  # an exception group, say, whose members could not travel
            error = kind(*values.preview(raised.arguments))
    if not isinstance(error, BaseException):
        error = TaskError(raised.class_name, raised.message)
    error.__cause__ = RemoteTraceback(raised.traceback)
    return error
