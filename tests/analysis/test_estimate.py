import random

import numpy
import pytest
from scipy import stats

from metewand_daemon.analysis.estimate import (
    Estimate,
    allow_for_sharing,
    shares_of,
    trimmed_mean,
    weighted_sum,
)

LEFT, RIGHT = [0.1, 0.4, -0.2, 0.3, 0.25], [0.0, -0.9, 0.6, -0.3]


def test_a_small_sample_gets_students_interval():
    estimate = trimmed_mean(LEFT)
    interval = stats.ttest_1samp(LEFT, 0).confidence_interval(0.99)
    assert estimate.center + estimate.margin(0.01) == pytest.approx(interval.high)


def test_a_difference_gets_welchs_interval():
    estimate = weighted_sum((1, trimmed_mean(LEFT)), (-1, trimmed_mean(RIGHT)))
    interval = stats.ttest_ind(LEFT, RIGHT, equal_var=False).confidence_interval()
    assert estimate.center - estimate.margin(0.05) == pytest.approx(interval.low)


def test_only_outliers_are_trimmed_and_as_many_from_the_other_end():
    assert trimmed_mean([1, 2, 3, 4, 5, 6, 7, 8, 9, 15]).center == 6
    assert trimmed_mean([1, 2, 3, 4, 5, 6, 7, 8, 9, 500]).center == 5.5


def test_values_from_their_own_processes_are_not_widened():
    estimate = trimmed_mean(LEFT)
    shares = [{("a", index): 1, ("b", index): 1} for index in range(len(LEFT))]
    assert allow_for_sharing(estimate, shares) == pytest.approx(estimate)


@pytest.mark.parametrize(("count", "processes", "uses"), [(20, 3, 2), (4, 30, 12)])
def test_sharing_agrees_with_the_matrix_formulas(count, processes, uses):
    rng = random.Random(1)
    shares = [shares_of(rng.choices(range(processes), k=uses)) for _ in range(count)]
    weights = numpy.array([[row.get(process, 0) for process in range(processes)] for row in shares])
    covariance = weights @ weights.T
    centered = (numpy.eye(count) - 1 / count) @ covariance
    estimate = allow_for_sharing(Estimate(0, 1, count - 1), shares)
    expected_variance = centered.trace() / (count - 1) / count
    assert estimate.variance == pytest.approx(covariance.mean() / expected_variance)
    assert estimate.freedom == pytest.approx(centered.trace() ** 2 / (centered @ centered).trace())
