"""How a piece of user code went: what it cost, and why it failed if it did."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["reached", "not_reached", "invalid", "not_required"]

FailureCode = Literal[
    "implementation_failure",
    "implementation_crash",
    "scientific_timeout",
    "phase_timeout",
    "memory_limit",
    "invalid_result",
    "evaluator_failure",
    "completion_target_not_reached",
    "setup_failure",
    "protocol_error",
    "repeatedly_interrupted",
    # The rest describe jobs, never attempts.
    "attempts_failed",
    "task_failure",
    "task_crash",
    "command_failure",
    "timeout",
    "cancelled",
    "interrupted",
    "storage_failure",
    "internal_error",
]


class Failure(Struct, frozen=True):
    code: FailureCode
    message: str
    traceback: str | None = None


class Timing(Struct, frozen=True):
    """Times are per call, so they have fractions where `loops` is above 1. None means unknown."""

    timed_wall_time_ns: int | float | None = None
    implementation_time_ns: int | float | None = None
    cpu_time_ns: int | float | None = None
    peak_rss_bytes: int | None = None
    loops: int = 1


class Noise(Struct, frozen=True):
    """What else happened on the worker's CPUs around the timed region."""

    window_ns: int  # the span that the other fields cover
    cpus: int  # how many CPUs the worker could run on
    voluntary_switches: int
    involuntary_switches: int
    run_queue_wait_ns: int | None  # ready to run, but kept off a CPU
    other_load_ns: int  # the kernel counts this and steal time in ticks, usually of 10 ms
    steal_ns: int
