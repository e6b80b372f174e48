"""Shows a job's progress on stderr.

The CLI shares the machine with the measurement, so this asks the daemon once a second and does
nothing for each event. A table of intervals is made only while the run waits between two batches.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from metewand_daemon.cli.rendering import terminal
from metewand_daemon.cli.rendering.job_status import format_progress
from metewand_daemon.cli.rendering.terminal import STDERR, format_duration, one_line
from metewand_daemon.client import Job
from metewand_daemon.errors import MetewandError
from metewand_daemon.protocol.jobs import ENDED, JobInfo, Progress

if TYPE_CHECKING:
    from metewand_daemon.cli.rendering.live import LiveVerdicts

_FIRST_TICK_SECONDS = 0.3
_TICK_SECONDS = 1.0
_TABLE_SECONDS = 0.5
_QUIET_SECONDS = 5
_MOST_ROWS = 20
_PLAIN_LINE_SECONDS = 30
_CLEAR_LINE = "\r\x1b[K"


class Estimate:
    """Estimates a run's time left from its pace since it was first seen measuring."""

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None

    def seconds_left(self, info: JobInfo, now: float) -> float | None:
        progress = info.progress
        if progress is None or progress.until_sure or info.waiting_for or info.state != "running":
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
    words = format_progress(info)
    if seconds_left is not None:
        words += f", about {_roughly(seconds_left)} left"
    head = f"Job {info.job}"
    room = 0 if info.progress.until_sure else min(width - len(head) - len(words) - 2, 24)
    return f"{head} {_bar(info.progress, room)} {words}" if room >= 8 else f"{head}: {words}"


def _roughly(seconds: float) -> str:
    return f"{max(1, round(seconds))} s" if seconds < 10 else format_duration(seconds)


def _bar(progress: Progress, length: int) -> str:
    done = length * progress.finished // max(progress.total, 1)
    return "█" * done + "░" * (length - done)


class _Display:
    """The lines at the foot of the terminal: perhaps a table, and then the progress."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._lock = threading.Lock()
        self._estimate = Estimate()
        self._live: LiveVerdicts | None = None
        self._table: list[str] = []
        self._rows = 0  # those on the screen
        self._drawn_at = time.monotonic()
        self._until_sure = self._is_closed = False

    def tick(self) -> None:
        """Redraws the progress, unless the pauses between batches come often enough for that."""
        if not (self._live and time.monotonic() - self._drawn_at < _QUIET_SECONDS):
            self._draw(self._job.info())

    def between_batches(self) -> None:
        if not self._until_sure or time.monotonic() - self._drawn_at < _TABLE_SECONDS:
            return
        info = self._job.info()
        if info.progress and info.progress.finished:
            from metewand_daemon.cli.rendering.live import LiveVerdicts

            self._live = self._live or LiveVerdicts(self._job)
            height = min((os.get_terminal_size(STDERR).lines or 24) - 2, _MOST_ROWS)
            self._table = self._live.lines(info, terminal.width(STDERR) - 1, height) or self._table
        self._draw(info)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._replace([])

    def _draw(self, info: JobInfo) -> None:
        from rich.cells import set_cell_size

        self._until_sure = bool(info.progress and info.progress.until_sure)
        with self._lock:
            if not (self._is_closed or info.state in ENDED):
                width, self._drawn_at = terminal.width(STDERR) - 1, time.monotonic()
                progress = describe(info, self._estimate.seconds_left(info, self._drawn_at), width)
                self._replace(
                    [set_cell_size(it, width).rstrip() for it in (*self._table, progress)]
                )

    def _replace(self, lines: list[str]) -> None:
        up = f"\x1b[{self._rows - 1}A\x1b[J" if self._rows > 1 else ""
        with contextlib.suppress(OSError):
            terminal.write((_CLEAR_LINE + up + "\n".join(lines)).encode(), STDERR)
        self._rows = len(lines)


class _Log:
    """Prints a line when the job waits for something new, and a rare one while a run measures."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._estimate = Estimate()
        self._reason: str | None = None
        self._told_at = time.monotonic()

    def tick(self) -> None:
        info, now = self._job.info(), time.monotonic()
        seconds_left = self._estimate.seconds_left(info, now)
        if info.waiting_for:
            is_due = info.waiting_for != self._reason
        else:
            is_due = bool(info.progress) and now - self._told_at >= _PLAIN_LINE_SECONDS
        self._reason = info.waiting_for
        if is_due and info.state not in ENDED:
            terminal.tell(describe(info, seconds_left))
            self._told_at = now

    def between_batches(self) -> None:
        pass

    def close(self) -> None:
        pass


@contextlib.contextmanager
def showing_progress(job: Job, shares_screen: bool = False) -> Iterator[Callable[[], None]]:
    """Shows the job's progress from a thread, for the length of the block.

    Gives the function to call while an attached run waits for its client, and so no clock runs.
    `shares_screen` says that the terminal gets other text, which redrawn lines would mix with.
    """
    redraws = os.isatty(STDERR) and os.environ.get("TERM") != "dumb" and not shares_screen
    shown, done = _Display(job) if redraws else _Log(job), threading.Event()

    def tick() -> None:
        pause = _FIRST_TICK_SECONDS
        # Whatever goes wrong here also stops the command itself, which reports it.
        with contextlib.suppress(MetewandError, OSError):
            while not done.wait(pause):
                shown.tick()
                pause = _TICK_SECONDS

    ticker = threading.Thread(target=tick, name="metewand-progress", daemon=True)
    ticker.start()
    try:
        yield shown.between_batches
    finally:
        done.set()
        ticker.join(_TICK_SECONDS)
        shown.close()
