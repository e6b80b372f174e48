import random

import pytest
from msgspec.structs import replace

from metewand_daemon.analysis.design import MIN_BLOCKS
from metewand_daemon.analysis.gate import decide
from metewand_daemon.protocol.jobs import Gate
from tests.analysis.rounds import PairedRun
from tests.analysis.synthetic import Contender, Machine

MIB = 1 << 20


def gated(before, after, slower=None, bigger=0.1, ratio=1.0, noise=0.005):
    """The result of a gate on memory. `after` may be a function that gives each round's."""
    run = PairedRun([Contender("f", 1e6 * ratio), Contender("f@old")], threshold=0.05, seconds=20)
    gate = Gate(revision="old", commit="0" * 40, threshold=slower, memory_threshold=bigger)
    run.spec = replace(run.spec, gate=gate)

    def weighed(attempt):
        size = before if "@" in attempt.implementation else after() if callable(after) else after
        size = None if size is None else round(size * MIB)
        return replace(attempt, timing=replace(attempt.timing, memory_bytes=size))

    return run.result(Machine(noise), change=weighed)


@pytest.mark.parametrize(
    ("before", "after", "outcome", "is_shown"),
    [
        (15, 215, "fail", True),
        (0, 1.5, "fail", True),
        (0.1, 1, "pass", False),  # ten times as much, but under the floor
        (100, 109, "pass", False),
        (215, 15, "pass", True),
        (None, None, "cannot_tell", False),
    ],
)
def test_memory_alone_settles_in_the_fewest_rounds(before, after, outcome, is_shown):
    result = gated(before, after, ratio=1.05, noise=0.1)
    assert (result.gate.outcome, result.comparisons[0].blocks) == (outcome, MIN_BLOCKS)
    assert ("Memory" in repr(result)) == is_shown


def test_both_limits_are_judged_and_named():
    result = gated(15, 215, slower=0.05, ratio=2)
    assert result.comparisons[0].memory_ratio == pytest.approx(215 / 15)
    assert result.gate.message == (
        "Slower by more than 5% in 1 of 1 comparison. Bigger by more than 10% in 1 of 1 comparison."
    )
    assert result.gate.details[1] == "f: 15.0 MiB → 215 MiB (14.3×)"
    assert gated(15, 15, slower=0.05, ratio=2).gate.outcome == "fail"
    assert gated(15, 215, slower=0.05).gate.outcome == "fail"
    assert decide(gated(15, 215).comparisons, 0.05).outcome == "pass"


def test_memory_that_varies_is_measured_until_it_is_on_one_side():
    rng = random.Random(1)
    result = gated(100, lambda: rng.uniform(95, 145))
    assert result.gate.outcome == "fail" and result.comparisons[0].blocks > MIN_BLOCKS
    turns = iter([105, 115] * 1000)
    undecided = gated(100, turns.__next__).gate
    assert undecided.exit_status == 6 and "raise --budget" in undecided.message
