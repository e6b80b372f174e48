import random

import numpy
import pytest
from scipy import stats

from metewand_daemon.analysis import distributions
from metewand_daemon.analysis.estimate import (
    RatioEstimate,
    allow_for_sharing,
    quotient,
    ratio_of_means,
    shares_of,
)
from metewand_daemon.analysis.sequential import rate_of_one_look

LEFT, RIGHT = [0.1, 0.4, -0.2, 0.3, 0.25], [0.0, -0.9, 0.6, -0.3]


def mean_of(values):
    return RatioEstimate(numpy.mean(values), stats.sem(values) ** 2, len(values) - 1)


def ratio_of(costs, bases):
    return ratio_of_means([[pair] for pair in zip(costs, bases, strict=True)])


def test_a_sample_without_outliers_gets_students_interval():
    interval = stats.ttest_1samp(LEFT, 0).confidence_interval(0.99)
    assert mean_of(LEFT).bounds(0.01) == pytest.approx(tuple(interval))


def test_a_quotient_gets_welchs_interval():
    interval = stats.ttest_ind(LEFT, RIGHT, equal_var=False).confidence_interval()
    assert quotient(mean_of(LEFT), mean_of(RIGHT)).bounds(0.05) == pytest.approx(tuple(interval))


def test_every_cost_counts_in_full():
    costs, bases = [1, 2, 3, 4, 5, 6, 7, 8, 9, 500], [3, 90, 3, 4, 2, 3, 4, 2, 3, 700]
    assert ratio_of(costs, bases).center == pytest.approx(numpy.log(sum(costs) / sum(bases)))


@pytest.mark.parametrize("slow", [1, 3])
def test_slow_calls_of_one_size_get_clopper_and_pearsons_bound(slow):
    share = stats.binomtest(slow, 20).proportion_ci().high
    low, high = numpy.exp(ratio_of([21] * slow + [1] * (20 - slow), [1] * 20).bounds(0.05))
    assert low == pytest.approx(1)  # a few on one side may be chance
    assert 1 + 20 * share <= high <= 1 + 20 * share / (1 - share) * 1.05


def test_values_from_their_own_processes_are_not_widened():
    estimate = mean_of(LEFT)
    shares = [{("a", index): 1, ("b", index): 1} for index in range(len(LEFT))]
    assert allow_for_sharing(estimate, shares)[:3] == pytest.approx(estimate[:3])


@pytest.mark.parametrize(("count", "processes", "uses"), [(20, 3, 2), (4, 30, 12)])
def test_sharing_agrees_with_the_matrix_formulas(count, processes, uses):
    rng = random.Random(1)
    shares = [shares_of(rng.choices(range(processes), k=uses)) for _ in range(count)]
    weights = numpy.array([[row.get(process, 0) for process in range(processes)] for row in shares])
    covariance = weights @ weights.T
    centered = (numpy.eye(count) - 1 / count) @ covariance
    estimate = allow_for_sharing(RatioEstimate(0, 1, count - 1), shares)
    expected_variance = centered.trace() / (count - 1) / count
    assert estimate.variance == pytest.approx(covariance.mean() / expected_variance)
    assert estimate.freedom == pytest.approx(centered.trace() ** 2 / (centered @ centered).trace())


def test_the_distributions_agree_with_scipy():
    for freedom in (1, 2.5, 4, 30, 1e3, 1e6):
        for tail in (0.4, 0.025, 1e-4, 1e-9):
            value = distributions.student_quantile(freedom, tail)
            assert value == pytest.approx(stats.t.isf(tail, freedom), rel=1e-5)
            assert distributions.student_tail(freedom, value) == pytest.approx(tail, rel=1e-5)
            for above, level in [(2, tail), (7.3, 1 - tail), (900, tail), (900, 1 - tail)]:
                quantile = distributions.fisher_quantile(above, 2 * freedom, level)
                assert quantile == pytest.approx(stats.f.ppf(level, above, 2 * freedom), rel=1e-5)


@pytest.mark.parametrize("error_rate", [0.05, 0.2])
def test_a_look_after_every_round_seldom_ever_misses(error_rate):
    values = numpy.random.default_rng(1).normal(size=(5000, 300))
    rounds = numpy.arange(5, 301)
    means, squares = ((values**power).cumsum(axis=1)[:, 4:] / rounds for power in (1, 2))
    scores = abs(means) / numpy.sqrt((squares - means**2) / (rounds - 1))
    rates = numpy.array([rate_of_one_look(error_rate, int(count)) for count in rounds])
    misses = (scores > stats.t.isf(rates / 2, rounds - 1)).any(axis=1).mean()
    assert error_rate / 2 < misses <= error_rate
