"""An immutable view of the whole daemon, for `daemon status`, `pools`, `top` and Prometheus."""

from msgspec import Struct

from metewand_daemon.protocol.jobs import JobInfo


class PoolGauges(Struct, frozen=True, kw_only=True):
    name: str
    size: int
    active: int
    queue_depth: int
    queue_capacity_remaining: int  # -1 if unbounded
    completed_tasks: int
    caller_run_fallbacks: int
    reclaimed: int
    refused_to_nest: int
    max_size: int
    queued_jobs: int


class LaneView(Struct, frozen=True, kw_only=True):
    index: int
    pid: int | None
    step: str  # idle, start, warm_up, reset, measure, evaluate or drop
    experiment: str | None
    implementation: str | None


class Overview(Struct, frozen=True, kw_only=True):
    version: int  # grows whenever anything else here changes
    pid: int
    started_at: float
    paused: bool
    pools: list[PoolGauges]
    lanes: list[LaneView]
    running_count: int  # executor calls count as jobs, but aren't listed
    queued_count: int
    running: list[JobInfo]
    queued: list[JobInfo]  # the first few, in the order in which they will start
