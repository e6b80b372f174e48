"""`metewand top`."""

import contextlib
import os
import select
import signal
import termios
import time
import tty
from collections.abc import Iterator
from typing import NoReturn

from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.rendering import terminal
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.overview import view
from metewand_daemon.cli.rendering.progress import Estimate
from metewand_daemon.cli.rendering.tables import render, show
from metewand_daemon.client import Client
from metewand_daemon.protocol.overview import Overview

_STDIN = 0
_POLL_SECONDS = 1.0
_ENTER_SCREEN, _LEAVE_SCREEN = b"\x1b[?1049h\x1b[?25l", b"\x1b[?25h\x1b[?1049l"


def top(output: OutputOption = OutputFormat.human) -> int:
    """Watch the running jobs, the queue and the pools. Press q to leave.

    Off a terminal, it prints the view once.
    """
    with Client() as client:
        overview = client.overview()
        output.result(overview)
        if output.is_human and os.isatty(terminal.STDOUT):
            with contextlib.suppress(KeyboardInterrupt), _whole_screen():
                _watch(client, overview)
        elif output.is_human:
            show(*view(overview, {}))
    return 0


def _watch(client: Client, overview: Overview) -> None:
    connection = client.connect()
    estimates: dict[str, Estimate] = {}
    while True:
        estimates = {info.job: estimates.get(info.job) or Estimate() for info in overview.running}
        lines = _fitted(overview, estimates, os.get_terminal_size(terminal.STDOUT).lines or 24)
        terminal.write(("\x1b[H\x1b[J" + "\n".join(lines)).encode())
        if _is_asked_to_leave():
            return
        if connection.lost:  # asking again would start a new daemon
            raise connection.lost
        overview = client.overview(overview)


def _fitted(overview: Overview, estimates: dict[str, Estimate], height: int) -> list[str]:
    """Renders the view with its lists shortened until it fits the height."""
    for rows in (height, 12, 8, 6, 4, 3, 2, 1):
        if len(lines := render(*view(overview, estimates, rows))) <= height:
            break
    return lines[:height]


def _is_asked_to_leave() -> bool:
    deadline = time.monotonic() + _POLL_SECONDS
    keyboard = [_STDIN] if os.isatty(_STDIN) else []
    while select.select(keyboard, [], [], max(0, deadline - time.monotonic()))[0]:
        keys = os.read(_STDIN, 64)
        if not keys or b"q" in keys.lower():
            return True
    return False


@contextlib.contextmanager
def _whole_screen() -> Iterator[None]:
    def leave(*_: object) -> NoReturn:
        raise KeyboardInterrupt

    with contextlib.ExitStack() as undo:
        undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, leave))
        if os.isatty(_STDIN):
            undo.callback(termios.tcsetattr, _STDIN, termios.TCSAFLUSH, termios.tcgetattr(_STDIN))
            tty.setcbreak(_STDIN, termios.TCSANOW)
        undo.callback(terminal.write, _LEAVE_SCREEN)
        terminal.write(_ENTER_SCREEN)
        yield
