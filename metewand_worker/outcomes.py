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
    "process_left_running",
    "invalid_result",
    "evaluator_failure",
    "completion_target_not_reached",
    "setup_failure",
    "protocol_error",
    "repeatedly_interrupted",
    "skipped",  # by a suite's benchmark itself, which counts as no failure
    # The rest describe jobs, never attempts.
    "attempts_failed",
    "task_failure",
    "task_crash",
    "initializer_failure",
    "command_failure",
    "dependency_failed",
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


class Raised(Struct, frozen=True):
    """A task's exception, in a form that can travel."""

    class_name: str
    message: str
    traceback: str
    arguments: bytes | None = None  # encoded; present if the class is built in
    pickled: bytes | None = None  # the whole exception, encoded, unless `arguments` says it all


class Timing(Struct, frozen=True):
    """What one use cost. With `loops`, times are the mean of all calls but the first."""

    timed_wall_time_ns: int | float | None = None  # here and below, None means unknown
    implementation_time_ns: int | float | None = None
    cpu_time_ns: int | float | None = None
    peak_rss_bytes: int | None = None
    loops: int = 1
    first_call_ns: int | None = None  # wall time of the call before the loops; None without loops
    copying_ns: int | None = None  # per call and off the clock, if each needed fresh data
    left_thread_working: bool = False  # so the times leave out some of the work
    value: float | None = (
        None  # in place of the times, if a suite's benchmark measures another thing
    )
    unit: str | None = None  # of `value`
    memory_bytes: int | None = None  # the peak that one call adds to the interpreter and the data


class Noise(Struct, frozen=True):
    """What else happened on the worker's CPUs around the timed region."""

    window_ns: int  # the span that the other fields cover
    cpus: int  # how many CPUs the worker could run on
    voluntary_switches: int
    involuntary_switches: int
    run_queue_wait_ns: int | None  # ready to run, but kept off a CPU; None if unknown
    other_load_ns: int  # counted in ticks of 10 ms, so it may be negative: only sums mean much
    steal_ns: int


def describe_exit(status: int) -> str:
    """Ends a sentence about how a process ended. A negative status is a signal's number."""
    if status >= 0:
        return f"exited with status {status}"
    import signal

    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
