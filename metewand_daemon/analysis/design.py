"""What an experiment needs before it can support a verdict, and what to change if it lacks it."""

from metewand_daemon.analysis.units import format_count, format_time

MIN_BLOCKS = 5
MIN_SEEDS = 5
MIN_PROCESSES = 3  # a side
MIN_TIMED_REGION_NS = 100_000

SEQUENTIAL = (
    "in sequential order, a machine that drifts looks like a difference: set run-order: randomized"
)
TOO_FEW_PROCESSES = (
    "too few processes, and repeats within one are not independent evidence: "
    "set worker-reuse: false"
)


def repetition_problem(blocks: int, seeds: int) -> str | None:
    if 1 < seeds < MIN_SEEDS:
        return (
            f"too few seeds ({seeds}), and the seed is the unit of evidence: raise "
            f"implementation-repetitions to {MIN_SEEDS} or more, or set it to 1 to judge one seed"
        )
    if blocks < MIN_BLOCKS:
        return (
            f"too few blocks: {format_count(blocks, 'block')}, and a verdict needs {MIN_BLOCKS}: "
            "raise measurement-repetitions (10 is a good start)"
        )
    return None


def brevity_problem(name: str, timed_region_ns: float) -> str | None:
    if timed_region_ns >= MIN_TIMED_REGION_NS:
        return None
    return (
        f"the timed region of {name} is {format_time(timed_region_ns)}, under 100 µs: "
        "set loops: auto, or give it more work"
    )
