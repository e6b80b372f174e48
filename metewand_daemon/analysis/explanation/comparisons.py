"""Says which comparisons can be explained, and explains one from its profiling run's attempts."""

import math
from collections.abc import Hashable, Sequence

import msgspec
from msgspec.structs import replace

from metewand_daemon.analysis.explanation.results import Explained
from metewand_daemon.analysis.explanation.shares import Difference, Setting
from metewand_daemon.analysis.results import Comparison
from metewand_daemon.planning.manifest import ExecutionPolicy
from metewand_daemon.planning.profiles import key_of
from metewand_daemon.protocol.jobs import RunSpec
from metewand_daemon.protocol.records import Attempt
from metewand_worker.measuring.profiling.profile import Profile

_FEWEST_SAMPLES = 20
_NOTABLE_WAIT = 0.2
_CLEAR_RATIO = math.log(1.5)
_LEAST_SHOWN = 0.25  # of its logarithm

_ANOTHER_PROCESS = "and only Python calls in metewand's own worker can be profiled."


def keys_of(one: Comparison) -> tuple[Hashable, Hashable]:
    """Identifies a comparison's baseline and its subject."""
    parameters = replace(one.parameters, implementation=one.baseline_parameters)
    baseline = replace(one, implementation=one.baseline, parameters=parameters)
    return key_of(one.experiment, baseline), key_of(one.experiment, one)


def obstacle(one: Comparison, policy: ExecutionPolicy, spec: RunSpec) -> str | None:
    """Says why a comparison can't be profiled, if it can't."""
    for name in (one.baseline, one.implementation):
        code = spec.implementations[name]
        if code.function is None:
            return f"It is a command, {_ANOTHER_PROCESS} Run it under a profiler such as perf."
        if code.benchmark and ".timeraw_" in name:
            return f"It runs in a new interpreter, {_ANOTHER_PROCESS}"
    if policy.timing_scope == "cold_end_to_end":
        return "It times a process from its start. Try `python -X importtime` on each side."
    if one.unit:
        return "It gives a value, and a profile explains only time."
    return None


def explain(
    bare: Explained,
    one: Comparison,
    baseline: Sequence[Attempt],
    subject: Sequence[Attempt],
    policy: ExecutionPolicy,
    setting: Setting,
) -> Explained:
    """Fills in the functions and the flame graph, or else the reason why there are none."""
    assert one.ratio and one.interval
    for attempt in (*baseline, *subject):
        if attempt.failure:
            why = f"Profiling {attempt.implementation} failed: {attempt.failure.message}"
            return replace(bare, reason=why)
    sides = profiles_in(baseline), profiles_in(subject)
    if min(sum(n for it in side for _, n in it.stacks) for side in sides) < _FEWEST_SAMPLES:
        return replace(bare, reason="It gave too few samples: it spends little time on the clock.")
    if policy.run_order != "paired" and _is_gone(one.ratio, baseline, subject):
        why = "The difference didn't show in repeated calls. It may lie in the first call alone."
        return replace(bare, reason=why)
    bare = replace(bare, disturbed=_was_disturbed([*baseline, *subject]))
    difference = Difference(*sides, one.ratio, one.interval, setting)
    functions = difference.functions()
    thin = "No function stands out: the difference is spread over many, or too small to sample."
    return replace(
        bare, functions=functions, flame=difference.flame(), reason=None if functions else thin
    )


def _is_gone(ratio: float, baseline: Sequence[Attempt], subject: Sequence[Attempt]) -> bool:
    """Tells whether a large difference shows in neither wall nor CPU time, in repeated calls."""

    def least(side: Sequence[Attempt], parts: Sequence[str]) -> float:
        return min(sum(getattr(it.timing, part) or 0 for part in parts) or 1 for it in side)

    # The first two hold one `prepare`, which a single stall can swamp. The last holds them all.
    times = ["timed_wall_time_ns"], ["cpu_time_ns"], ["implementation_time_ns", "copying_ns"]
    shown = (math.log(least(subject, it) / least(baseline, it), ratio) for it in times)
    return abs(math.log(ratio)) > _CLEAR_RATIO and max(shown) < _LEAST_SHOWN


def _was_disturbed(attempts: Sequence[Attempt]) -> bool:
    """Tells whether the profiled calls waited for a CPU so often that it sways their shares."""
    noises = [it.context.noise for it in attempts if it.context.noise]
    waited = sum(it.run_queue_wait_ns or 0 for it in noises)
    return waited > _NOTABLE_WAIT * sum(it.window_ns for it in noises)


def profiles_in(attempts: Sequence[Attempt]) -> list[Profile]:
    return [msgspec.convert(it.metrics["profile"], Profile) for it in attempts if not it.failure]
