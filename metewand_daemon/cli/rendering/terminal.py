"""Writes all that the CLI prints, with the control codes in users' text spelled out."""

import contextlib
import os
import re
import select
import time

from metewand_daemon.analysis.units import one_line as one_line
from metewand_daemon.analysis.units import printable as printable

STDOUT, STDERR = 1, 2

_COMMAND = re.compile(r"`metewand [^`\n]*`")


def write(data: bytes, descriptor: int = STDOUT) -> None:
    """Writes all of `data` unbuffered, so that it has been delivered when this returns."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # the caller made it non-blocking, and reads slowly
            select.select([], [descriptor], [])


def say(text: str = "", wrap: bool = False, hang: int = 0) -> None:
    """Prints a result."""
    text = printable(text)
    write(f"{wrapped(text, hang=hang) if wrap else text}\n".encode())


def tell(text: str, wrap: bool = True) -> None:
    """Prints a remark on stderr, which no command fails for. In a log it stays one line."""
    text = printable(text).rstrip("\n")
    if wrap and os.isatty(STDERR):
        text = wrapped(text, STDERR)
    with contextlib.suppress(OSError):
        write(f"{text}\n".encode(), STDERR)


def width(descriptor: int = STDOUT) -> int:
    if (chosen := os.environ.get("COLUMNS", "")).isdecimal() and int(chosen):
        return int(chosen)
    return (os.isatty(descriptor) and os.get_terminal_size(descriptor).columns) or 80


def wrapped(text: str, descriptor: int = STDOUT, hang: int = 0) -> str:
    """Folds between words, keeping a line's indentation plus `hang`. A `command` stays whole."""
    import textwrap

    glued = _COMMAND.sub(lambda match: match[0].replace(" ", "\0"), text)
    return "\n".join(
        textwrap.fill(
            line,
            min(width(descriptor), 100),
            subsequent_indent=" " * (len(line) - len(line.lstrip()) + hang),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for line in glued.split("\n")
    ).replace("\0", " ")


def say_fields(fields: dict[str, str | None]) -> None:
    """Prints names and values in two columns, without those that have no value."""
    indent = max(len(name) for name, value in fields.items() if value) + 2
    for name, value in fields.items():
        if value:
            say(f"  {name:<{indent}}{one_line(value)}", wrap=True, hang=indent)


def format_duration(seconds: float) -> str:
    """Formats a waiting time. Measured times are formatted by `analysis.units`."""
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def format_moment(unix_time: float, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.strftime(pattern, time.localtime(unix_time))
