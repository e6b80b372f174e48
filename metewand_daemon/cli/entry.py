"""Starts the CLI, and turns every error into a message and an exit status."""

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import Any

from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import STDERR, printable, tell
from metewand_daemon.errors import MetewandError, StorageError, UsageError
from metewand_worker.values import UnsupportedValue

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    if sys.__stderr__ is None:  # it was closed, and the next file to be opened would get its text
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDERR)
    words = list(sys.argv[1:] if arguments is None else arguments)
    output, rest = _split_output(words)
    try:
        return _dispatch(words, output, rest)
    except KeyboardInterrupt as error:
        return _fail(output, error, "interrupted", INTERRUPTED, "Interrupted.")
    except BrokenPipeError:
        return StorageError.exit_status
    except MetewandError as error:
        return _fail(output, error, error.code, error.exit_status, str(error))
    except UnsupportedValue as error:
        return _fail(output, error, UsageError.code, UsageError.exit_status, str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        message = f"{place}{error.strerror or error}."
        return _fail(output, error, "io", StorageError.exit_status, message)
    except Exception as error:
        import traceback

        tell(traceback.format_exc(), wrap=False)
        message = f"This is a bug in metewand: {error!r}"
        return _fail(output, error, MetewandError.code, MetewandError.exit_status, message)


def _dispatch(words: list[str], output: OutputFormat, rest: list[str]) -> int:
    match rest:
        # Scripts poll `status`, and Typer's first parse takes longer than all the rest of it.
        case ["status", *job] if (
            words[0] == "status" and len(job) < 2 and all(map(str.isalnum, job))
        ):
            from metewand_daemon.cli.rendering.job_status import show_status

            return show_status(job[0] if job else None, output)
    from metewand_daemon.cli.app import invoke

    return invoke(words)


def _split_output(words: list[str]) -> tuple[OutputFormat, list[str]]:
    """Returns the first `--output` and the other words, so that the parser's errors follow it."""
    for index, word in enumerate(words[: words.index("--")] if "--" in words else words):
        name, is_joined, value = word.partition("=")
        end = index + (1 if is_joined else 2)
        value = value if is_joined else "".join(words[index + 1 : end])
        if name == "--output" and value in OutputFormat.__members__:
            return OutputFormat(value), words[:index] + words[end:]
    return OutputFormat.human, words


def _fail(output: OutputFormat, error: BaseException, code: str, status: int, message: str) -> int:
    """Prints an error with its notes, which say what became of a job that was being followed."""
    message = " ".join([message, *getattr(error, "__notes__", ())])
    tell(message if status == INTERRUPTED else f"error: {message}")
    data: dict[str, Any] = {"code": code, "message": printable(message), "exit_status": status}
    with contextlib.suppress(OSError):  # stdout may be what failed
        output.diagnostic(data)
    return status
