"""Error rates on simulated machines. The bounds allow for three standard errors of sampling."""

from statistics import fmean

import pytest

from tests.analysis.scenarios import (
    DESIGNS,
    MACHINES,
    SLOW_CALL_DESIGNS,
    SLOW_CALLS,
    STOPPING,
    measure,
    measure_equal_sides,
    measure_gate,
    measure_slow_calls,
)

WITH_AND_WITHOUT_REUSE = ["fresh processes", "reuse"]


@pytest.mark.parametrize("machine", ["process offsets", "drift", "all of these"])
@pytest.mark.parametrize("design", WITH_AND_WITHOUT_REUSE)
def test_identical_code_is_told_apart_at_most_one_time_in_twenty(design, machine):
    assert measure(MACHINES[machine], 700, **DESIGNS[design]).any_verdict <= 0.075


@pytest.mark.parametrize("design", [name for name in DESIGNS if name not in WITH_AND_WITHOUT_REUSE])
def test_the_error_rate_holds_with_lanes_seeds_and_more_implementations(design):
    assert measure(MACHINES["process offsets"], 500, **DESIGNS[design]).any_verdict <= 0.08


@pytest.mark.parametrize("machine", ["3% noise", "process offsets"])
@pytest.mark.parametrize("design", WITH_AND_WITHOUT_REUSE)
def test_ten_blocks_find_a_ten_percent_slowdown_and_cover_it(design, machine):
    rates = measure(MACHINES[machine], 700, slowdown=1.1, **DESIGNS[design])
    assert rates.slower >= 0.9
    assert 0.925 <= rates.covered <= 0.995


@pytest.mark.parametrize("machine", ["stalls and skew", "heavy load"])
def test_stalls_do_not_hide_a_slowdown(machine):
    assert measure(MACHINES[machine], 300, slowdown=1.1, reuse=False).slower >= 0.9


@pytest.mark.parametrize("design", SLOW_CALL_DESIGNS)
def test_rare_slow_calls_mislead_no_verdict_and_no_gate(design):
    rates = [
        measure_slow_calls(calls, MACHINES["all of these"], 15, **SLOW_CALL_DESIGNS[design])
        for calls in SLOW_CALLS
    ]
    assert all(fmean(direction) <= 0.05 for direction in zip(*rates, strict=True))


def test_stopping_seldom_calls_equal_sides_different():
    rates = [measure_equal_sides(name, 5, rounds=15)[0] for name in STOPPING]
    assert fmean(rates) <= 0.05


def test_a_gate_that_stops_at_its_first_chance_is_seldom_wrong_despite_skew():
    assert sum(measure_gate("one side skewed by 5%", 300, rounds=10)) <= 0.05
