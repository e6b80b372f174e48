"""`pools` and `top`."""

import contextlib
import os
import select
import signal
import termios
import time
import tty
from collections.abc import Iterator, Sequence
from typing import NoReturn

from rich import box
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table

from metewand_daemon.cli import terminal
from metewand_daemon.cli.job_view import running_time
from metewand_daemon.cli.jobs import caption
from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.output import Output
from metewand_daemon.cli.progress import Estimate, describe
from metewand_daemon.cli.tables import Column, figures, render, show, show_table, tables, text
from metewand_daemon.client import Client
from metewand_daemon.protocol.jobs import JobInfo
from metewand_daemon.protocol.overview import LaneView, Overview, PoolGauges

_STDIN = 0
_POLL_SECONDS = 1.0
_CARD_MARGIN = 4
_ENTER_SCREEN, _LEAVE_SCREEN = b"\x1b[?1049h\x1b[?25l", b"\x1b[?25h\x1b[?1049l"


def pools(output: OutputOption = Output.human) -> int:
    """Show each pool's gauges."""
    with Client() as client:
        gauges = client.overview().pools
    output.result({"pools": gauges})
    if output.is_human:
        show_table(*_pool_columns(gauges))
    return 0


def top(output: OutputOption = Output.human) -> int:
    """Watch the pools, the lanes and the queue. Press q to leave.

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
    """Lists are shortened until the view fits."""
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


def view(
    overview: Overview, estimates: dict[str, Estimate], rows: int = 50
) -> Iterator[RenderableType]:
    """`rows` bounds each list of lanes or jobs."""
    width = terminal.width() - _CARD_MARGIN
    uptime = terminal.format_duration(time.time() - overview.started_at)
    heading = text(f"metewand: PID {overview.pid}, up {uptime}, ")
    heading.append(f"{overview.running_count:,} running, {overview.queued_count:,} queued")
    yield heading.append("  PAUSED" if overview.paused else "", "bold yellow")
    yield _card("Executor Pools", *tables(*_pool_columns(overview.pools), width=width))

    bars = [
        text(describe(info, estimate.seconds_left(info, time.monotonic()), width))
        for info in overview.running
        if info.kind == "run"
        for estimate in [estimates.get(info.job) or Estimate()]
    ]
    if bars or overview.lanes:
        lanes = overview.lanes[:rows]
        listed = tables(*_lane_columns(lanes), width=width) if lanes else ()
        yield _card("Lanes", *bars, *listed, hidden=len(overview.lanes) - len(lanes))

    running, queued = overview.running[:rows], overview.queued[:rows]
    hidden = overview.running_count + overview.queued_count - len(running) - len(queued)
    if running or queued:
        yield _card("Queue", *_job_tables([*running, *queued], width), hidden=hidden)
    else:
        yield _card("Queue", text("Only executor calls." if hidden else "Empty.", "dim"))


def _card(title: str, *parts: RenderableType, hidden: int = 0) -> Panel:
    return Panel(
        Group(*parts),
        box.ROUNDED,
        title=text(title, "bold"),
        title_align="left",
        subtitle=text(f"and {hidden:,} more") if hidden > 0 else None,
        subtitle_align="left",
    )


def _pool_columns(gauges: Sequence[PoolGauges]) -> list[Column]:
    def count(header: str, gauge: str) -> Column:
        return figures(header, [f"{getattr(pool, gauge):,}" for pool in gauges])

    rooms = [pool.queue_capacity_remaining for pool in gauges]
    return [
        Column("Pool", [pool.name for pool in gauges]),
        figures("Size", [f"{pool.size}/{pool.max_size}" for pool in gauges]),
        count("Active", "active"),
        count("Queue", "queue_depth"),
        figures("Room", [f"{room:,}" if room >= 0 else "∞" for room in rooms]),
        count("Completed", "completed_tasks"),
        count("Fallbacks", "caller_run_fallbacks"),
        count("Reclaimed", "reclaimed"),
    ]


def _lane_columns(lanes: Sequence[LaneView]) -> list[Column]:
    return [
        figures("Lane", [str(lane.index) for lane in lanes]),
        figures("PID", [str(lane.pid or "–") for lane in lanes]),
        Column("Step", [f"{lane.step:<8}" for lane in lanes]),  # so that columns don't jump
        Column("Experiment", [lane.experiment or "" for lane in lanes]),
        Column("Implementation", [lane.implementation or "" for lane in lanes]),
    ]


def _job_tables(listed: Sequence[JobInfo], width: int) -> Iterator[Table]:
    return tables(
        figures("Job", [info.job for info in listed]),
        Column("Kind", [info.kind for info in listed]),
        Column("User", [info.user for info in listed]),
        Column("What", [caption(info) for info in listed]),
        Column("State", [_state(info) for info in listed]),
        width=width,
    )


def _state(info: JobInfo) -> str:
    if info.waiting_for:
        return f"waits for {info.waiting_for}"
    return f"{info.state} {running_time(info)}".rstrip()
