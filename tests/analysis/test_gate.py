import random

import pytest

from metewand_daemon.analysis import gate
from metewand_daemon.analysis.compare import compare
from metewand_daemon.analysis.design import design_problems
from tests.analysis.synthetic import Contender, Machine, failed, simulate


def attempts_of(ratio, noise=0.01, **design):
    return simulate([Contender("f", 1e6 * ratio), Contender("f@v1")], Machine(noise), **design)


def decided(attempts, threshold=0.05):
    return gate.decide(compare(attempts, against="v1").comparisons, threshold)


@pytest.mark.parametrize(
    ("ratio", "outcome", "status"),
    [(0.5, "pass", 0), (1.02, "pass", 0), (1.05, "cannot_tell", 6), (2, "fail", 1)],
)
def test_the_whole_interval_must_be_on_one_side_of_the_threshold(ratio, outcome, status):
    decision = decided(attempts_of(ratio))
    assert (decision.outcome, decision.exit_status) == (outcome, status)


@pytest.mark.parametrize("ratio", [0.5, 2])
def test_a_failed_attempt_comes_before_any_verdict(ratio):
    first, *rest = attempts_of(ratio)
    decision = decided([failed(first), *rest])
    assert decision.exit_status == 5
    assert decision.details[0].endswith("1 invalid_result")


def test_no_evidence_never_passes():
    assert decided([]).exit_status == 6
    decision = decided(attempts_of(1, blocks=2))
    assert (decision.exit_status, decision.repetitions) == (6, None)
    assert "too few blocks" in decision.details[0]


def test_the_advised_repetitions_usually_decide():
    rng = random.Random(1)
    advice = [decided(attempts_of(1, 0.08, rng=rng)).repetitions for _ in range(60)]
    again = [decided(attempts_of(1, 0.08, blocks=count, rng=rng)) for count in advice if count]
    assert len(again) > 30
    assert sum(one.outcome == "pass" for one in again) >= 0.85 * len(again)


def test_with_several_seeds_the_advice_is_more_seeds():
    decision = decided(attempts_of(1.05, 0.05, seeds=5, blocks=2), threshold=0.05)
    assert f"implementation-repetitions: {decision.repetitions}" in decision.message


@pytest.mark.parametrize("run_order", ["sequential", "randomized"])
@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize(("blocks", "seeds"), [(4, 1), (5, 1), (10, 4), (1, 5)])
def test_a_design_is_refused_exactly_if_it_gives_no_interval(run_order, reuse, blocks, seeds):
    attempts = attempts_of(1, run_order=run_order, reuse=reuse, blocks=blocks, seeds=seeds)
    problems = list(design_problems(blocks * seeds, seeds, run_order))
    assert (not problems) == (compare(attempts).comparisons[0].interval is not None)


def test_the_smallest_resolvable_difference_is_found_about_nine_times_in_ten():
    rng = random.Random(2)

    def comparison(ratio):
        return compare(attempts_of(ratio, 0.05, blocks=20, rng=rng), against="v1").comparisons[0]

    verdicts = [comparison(1 + gate.smallest_resolvable(comparison(1))).verdict for _ in range(200)]
    assert 0.8 <= verdicts.count("slower") / 200 <= 0.97
