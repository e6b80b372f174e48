"""Shows the daemon's overview: its pools, lanes and queue."""

import time
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.text import Text

from metewand_daemon.cli.rendering import terminal
from metewand_daemon.cli.rendering.job_status import caption, running_time
from metewand_daemon.cli.rendering.progress import Estimate, describe
from metewand_daemon.cli.rendering.tables import Column, figures, table, text
from metewand_daemon.protocol.jobs import JobInfo
from metewand_daemon.protocol.overview import LaneView, Overview, PoolGauges

_CARD_MARGIN = 4


def view(
    overview: Overview, estimates: dict[str, Estimate], rows: int = 50
) -> Iterator[RenderableType]:
    """Yields the parts of the screen, with at most `rows` in each list of lanes or jobs."""
    width = terminal.width() - _CARD_MARGIN
    uptime = terminal.format_duration(time.time() - overview.started_at)
    heading = text(f"metewand: PID {overview.pid}, up {uptime}, ")
    heading.append(f"{overview.running_count:,} running, {overview.queued_count:,} queued")
    yield heading.append("  PAUSED" if overview.paused else "", "bold yellow")
    yield _card("Executor Pools", table(*pool_columns(overview.pools), width=width))

    bars = [
        text(describe(info, estimate.seconds_left(info, time.monotonic()), width))
        for info in overview.running
        if info.kind == "run"
        for estimate in [estimates.get(info.job) or Estimate()]
    ]
    if bars or overview.lanes:
        lanes = overview.lanes[:rows]
        listed = [table(*_lane_columns(lanes), width=width)] if lanes else []
        yield _card("Lanes", *bars, *listed, hidden=len(overview.lanes) - len(lanes))

    running, queued = overview.running[:rows], overview.queued[:rows]
    hidden = overview.running_count + overview.queued_count - len(running) - len(queued)
    if running or queued:
        yield _card("Queue", _job_table([*running, *queued], width), hidden=hidden)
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


def pool_columns(gauges: Sequence[PoolGauges]) -> list[Column]:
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
        Column("Experiment", list(map(_experiment, lanes))),
        Column("Implementation", [lane.implementation or "" for lane in lanes]),
    ]


def _experiment(lane: LaneView) -> str:
    """Gives nothing for a suite's benchmark, which is an experiment of its own name."""
    is_own = lane.experiment == (lane.implementation or "").partition("@")[0]
    return "" if is_own else lane.experiment or ""


def _job_table(listed: Sequence[JobInfo], width: int) -> Text:
    return table(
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
