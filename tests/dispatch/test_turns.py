from collections import Counter
from random import Random
from statistics import fmean

import pytest

from metewand_daemon.dispatch.turns import TURN_NS, TurnTaking

MS = 1_000_000


def play(costs, needs_many=False, seed=0):
    """`costs` gives each lane's nanoseconds for its call of some number."""
    turns, taken, made = TurnTaking(dict.fromkeys(costs, needs_many), Random(seed)), [], Counter()
    for lane, calls in turns:
        numbers = range(made[lane], made[lane] + calls)
        turns.record(lane, calls, sum(map(costs[lane], numbers)))
        taken.append((lane, calls))
        made[lane] += calls
    return turns, taken, made


def steady(ns):
    return lambda _: ns


@pytest.mark.parametrize("call_ns", [5_000, 1_200_000, 40 * MS, 5000 * MS])
def test_sides_of_like_cost_make_the_same_calls_in_short_turns_and_a_random_order(call_ns):
    firsts = Counter()
    for seed in range(10):
        _, taken, _ = play({0: steady(call_ns), 1: steady(call_ns * 1.1)}, seed=seed)
        for one, other in zip(taken[::2], taken[1::2], strict=True):
            assert {one[0], other[0]} == {0, 1} and one[1] == other[1]
            assert one[1] == 1 or one[1] * call_ns < 1.5 * TURN_NS
            firsts[one[0]] += 1
    assert min(firsts[0], firsts[1]) >= firsts.total() / 5


def test_a_quick_side_neither_waits_for_a_slow_one_nor_makes_it_repeat():
    _, _, made = play({0: steady(10_000), 1: steady(10_000 * MS)})
    assert made[1] == 1 and 2_000 <= made[0] <= 4_500


@pytest.mark.parametrize(("call_ms", "period"), [(1, 150), (10, 30), (100, 7), (500, 7)])
def test_many_calls_show_a_periodic_cost_that_few_would_miss(call_ms, period):
    def uneven(number):
        return call_ms * MS * (20 if number % period == period - 1 else 1)

    costs = {0: steady(call_ms * MS), 1: uneven}
    assert all(play(costs, True, seed)[0].even_lanes() == {0} for seed in range(10))
    assert play(costs, False)[0].even_lanes() == {0, 1}


def test_the_number_of_calls_varies_so_that_no_period_divides_it_every_time():
    assert len({play({0: steady(MS)}, True, seed)[2][0] for seed in range(10)}) > 5


def test_a_round_does_not_tend_to_end_on_a_slow_call():
    def cost(number):
        return (205 if number % 7 == 5 else 5) * MS  # the first call came before the turns

    counts = [play({0: cost}, True, seed)[2][0] for seed in range(40)]
    means = [fmean(map(cost, range(count))) for count in counts]
    assert fmean(means) == pytest.approx(fmean(map(cost, range(7))), rel=0.025)
