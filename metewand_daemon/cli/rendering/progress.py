"""Shows a job's progress on stderr.

The CLI shares the machine with the measurement, so this asks the daemon once a second and does
nothing for each event.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

from metewand_daemon.cli.rendering import terminal
from metewand_daemon.cli.rendering.job_status import format_progress
from metewand_daemon.cli.rendering.terminal import STDERR, format_duration, one_line
from metewand_daemon.client import Job
from metewand_daemon.errors import MetewandError
from metewand_daemon.protocol.jobs import ENDED, JobInfo, Progress

_FIRST_TICK_SECONDS = 0.3
_TICK_SECONDS = 1.0
_PLAIN_LINE_SECONDS = 30
_CLEAR_LINE = "\r\x1b[K"


class Estimate:
    """Estimates a run's time left from its pace since it was first seen measuring."""

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None

    def seconds_left(self, info: JobInfo, now: float) -> float | None:
        progress = info.progress
        if progress is None or info.waiting_for or info.state != "running":
            self._first = None
            return None
        since, before = self._first = self._first or (now, progress.finished)
        if progress.finished <= before:
            return None
        return (progress.total - progress.finished) * (now - since) / (progress.finished - before)


def describe(info: JobInfo, seconds_left: float | None, width: int = 0) -> str:
    """Returns a line on the job's progress, with a bar if `width` leaves room for one."""
    if info.waiting_for:
        return f"Job {info.job} is waiting for {one_line(info.waiting_for)}"
    if info.progress is None or info.state != "running":
        return f"Job {info.job} is {info.state}"
    words = format_progress(info.progress)
    if seconds_left is not None:
        words += f", about {_roughly(seconds_left)} left"
    head = f"Job {info.job}"
    room = min(width - len(head) - len(words) - 2, 24)
    return f"{head} {_bar(info.progress, room)} {words}" if room >= 8 else f"{head}: {words}"


def _roughly(seconds: float) -> str:
    return f"{max(1, round(seconds))} s" if seconds < 10 else format_duration(seconds)


def _bar(progress: Progress, length: int) -> str:
    done = length * progress.finished // max(progress.total, 1)
    return "█" * done + "░" * (length - done)


@contextlib.contextmanager
def showing_progress(job: Job, shares_screen: bool = False) -> Iterator[None]:
    """Shows the job's progress from a thread, for the length of the block.

    `shares_screen` says that the terminal gets other text, which a redrawn line would mix with.
    """
    redraws = os.isatty(STDERR) and os.environ.get("TERM") != "dumb" and not shares_screen
    done = threading.Event()

    def tick() -> None:
        # Whatever goes wrong here also stops the command itself, which reports it.
        with contextlib.suppress(MetewandError, OSError):
            (_redraw if redraws else _print_lines)(_ticks(job, done))

    ticker = threading.Thread(target=tick, name="metewand-progress", daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join(_TICK_SECONDS)
        if redraws:
            with contextlib.suppress(OSError):
                terminal.write(_CLEAR_LINE.encode(), STDERR)


def _ticks(job: Job, done: threading.Event) -> Iterator[tuple[JobInfo, float | None]]:
    estimate, pause = Estimate(), _FIRST_TICK_SECONDS
    while not done.wait(pause):
        info, pause = job.info(), _TICK_SECONDS
        if info.state in ENDED or done.is_set():
            return
        yield info, estimate.seconds_left(info, time.monotonic())


def _redraw(ticks: Iterator[tuple[JobInfo, float | None]]) -> None:
    from rich.cells import set_cell_size

    for info, seconds_left in ticks:
        width = terminal.width(STDERR) - 1
        line = set_cell_size(describe(info, seconds_left, width), width).rstrip()
        terminal.write(f"{_CLEAR_LINE}{line}".encode(), STDERR)


def _print_lines(ticks: Iterator[tuple[JobInfo, float | None]]) -> None:
    """Prints a line when the job waits for something new, and a rare one while a run measures."""
    reason, last = None, time.monotonic()
    for info, seconds_left in ticks:
        if info.waiting_for:
            is_due = info.waiting_for != reason
        else:
            is_due = bool(info.progress) and time.monotonic() - last >= _PLAIN_LINE_SECONDS
        reason = info.waiting_for
        if is_due:
            terminal.tell(describe(info, seconds_left))
            last = time.monotonic()
