"""Slow attempts: those that the code causes count, and those that the machine causes don't."""

import random

import pytest
from msgspec.structs import replace

from metewand_daemon.analysis.compare import compare, compare_runs
from metewand_daemon.analysis.disturbance import stall_of
from metewand_daemon.analysis.gate import decide
from metewand_daemon.analysis.markdown import render_markdown
from metewand_worker.outcomes import Noise, Timing
from tests.analysis.synthetic import Contender, Machine, simulate, with_context

MS = 1_000_000


def timed(attempt, wall, cpu, *, slept=1, wait=0, other=None, steal=0, untimed=0, loops=1):
    """Figures are in milliseconds, and those of the kernel are for all the loops."""
    other = wait if other is None else other
    noise = Noise(
        (wall * loops + untimed) * MS, 2, slept, 0, wait and wait * MS, other * MS, steal * MS
    )
    timing = Timing(wall * MS, wall * MS, cpu * MS, loops=loops)
    return with_context(replace(attempt, timing=timing), noise=noise)


def run(new, old, blocks=21):
    """Each side is a function from a block's index to the arguments of `timed`."""
    rng, sides = random.Random(1), {"f": new, "f@v1": old}
    attempts = []
    for attempt in simulate([Contender(name) for name in sides], blocks=blocks, reuse=False):
        figures = sides[attempt.implementation](attempt.measurement_index)
        attempts.append(timed(attempt, **figures | {"wall": figures["wall"] + rng.random() / 10}))
    return compare(attempts, against="v1")


def steady(wall):
    return lambda index: {"wall": wall, "cpu": wall}


def sometimes_slow(usual, **slow):
    return lambda index: slow if index % 7 == 6 else {"wall": usual, "cpu": usual}


@pytest.mark.parametrize(
    ("figures", "stall"),
    [
        ({"cpu": 10}, 0),  # it slept
        ({"cpu": 210, "wait": 50}, 0),  # it computed
        ({"cpu": 10, "wait": 200}, 200),
        ({"cpu": 10, "wait": 50}, 50),  # and slept for the rest
        ({"cpu": 10, "slept": 0}, 200),  # whatever took its CPU
        ({"cpu": 10, "steal": 400}, 190),
        ({"cpu": 10, "steal": 20}, 0),  # a tick on each CPU may be rounding
        ({"cpu": 10, "wait": 200, "other": -20}, 0),  # for its own threads
        ({"cpu": 10, "wait": 200, "untimed": 150}, 50),  # perhaps while off the clock
        ({"cpu": 10, "slept": 0, "untimed": -100}, 0),  # the account starts after the clock
        ({"cpu": 10, "wait": 200, "loops": 4}, 50),
    ],
)
def test_a_stall_is_what_the_kernel_vouches_for(figures, stall):
    (attempt,) = simulate([Contender("f")], blocks=1)
    assert stall_of(timed(attempt, 210, **figures), 210 * MS) == stall * MS


@pytest.mark.parametrize("cpu", [10, 210])
@pytest.mark.parametrize(("blocks", "status"), [(7, 6), (21, 6), (70, 1)])
def test_a_rare_cost_keeps_the_gate_shut_and_fails_it_once_proven(cpu, blocks, status):
    (one,) = run(sometimes_slow(10, wall=210, cpu=cpu), steady(10), blocks).comparisons
    assert one.ratio == pytest.approx(3.85, rel=0.01)
    assert decide([one], 0.2).exit_status == status


def test_a_rare_cost_of_the_baseline_fails_no_gate():
    (one,) = run(steady(15), sometimes_slow(10, wall=210, cpu=10)).comparisons
    assert (one.verdict, decide([one], 0.2).exit_status) == ("inconclusive", 6)
    assert "a few slow attempts" in one.reason


def test_a_rare_cost_of_the_slower_side_hides_nothing():
    (one,) = run(sometimes_slow(15, wall=210, cpu=10), steady(10)).comparisons
    assert decide([one], 0.2).outcome == "fail"


def test_rare_costs_of_both_sides_in_the_same_blocks_count():
    sides = (sometimes_slow(usual, wall=200 + usual, cpu=usual) for usual in (5, 10))
    (one,) = run(*sides).comparisons
    assert one.ratio == pytest.approx(235 / 270, rel=0.01)


def test_a_seed_that_is_hard_for_both_sides_hides_nothing():
    attempts = [
        replace(one, timing=Timing(one.timing.timed_wall_time_ns * 30)) if one.seed == 1000 else one
        for one in simulate([Contender("f", 1.2e6), Contender("f@v1")], seeds=10, blocks=2)
    ]
    assert compare(attempts, against="v1").comparisons[0].verdict == "slower"


def as_rivals(result):
    """The table that two implementations would get, which has medians."""
    unrelated = [replace(one, baseline="other") for one in result.comparisons]
    return render_markdown(replace(result, comparisons=unrelated))


def test_stalls_of_the_faster_side_hide_nothing():
    result = run(steady(11), sometimes_slow(10, wall=210, cpu=10, wait=200))
    (one,) = result.comparisons
    assert (one.verdict, round(one.ratio, 2)) == ("slower", 1.1)
    assert "| f | 10.0 ms | 11.0 ms |" in render_markdown(result)
    assert "| Stalled |" in as_rivals(result)


def test_stalls_stay_in_both_sides_if_those_of_one_are_unknown():
    def known(index):
        return {"wall": 25 + index % 5, "cpu": 10, "wait": 15 + index % 5}

    (one,) = run(lambda index: {"wall": 54, "cpu": 20, "wait": None, "other": 0}, known).comparisons
    assert (one.verdict, round(one.ratio, 1)) == ("slower", 2)


def test_waiting_that_keeps_to_one_side_is_not_written_off():
    def yielding(index):
        return {"wall": 25 + index, "cpu": 5, "wait": 20 + index}

    (one,) = run(yielding, steady(10)).comparisons
    assert (one.verdict, decide([one], 0.2).exit_status) == ("inconclusive", 6)


def test_waiting_on_a_machine_that_was_busy_for_both_sides_is_written_off():
    def held_up(cpu, wait):
        return lambda at: {"wall": cpu + wait + at % 3, "cpu": cpu, "slept": 0, "other": cpu + wait}

    (one,) = run(held_up(9, 20), held_up(10, 2)).comparisons
    assert one.verdict == "faster" and one.interval[1] < 0.91


def test_work_until_a_deadline_is_judged_by_the_clock():
    def until(wall):
        return lambda index: {"wall": wall, "cpu": wall * (1 - (index * wall) % 7 / 9), "slept": 0}

    (one,) = run(until(11), until(10)).comparisons
    assert (one.verdict, round(one.ratio, 2)) == ("slower", 1.1)


def test_the_mean_is_shown_only_where_the_median_would_mislead():
    text = as_rivals(run(sometimes_slow(5, wall=205, cpu=5), steady(10), blocks=70))
    assert "| Implementation | Median | Mean | Ratio |" in text
    assert "| 33.6 ms | 3.35× |" in text and "**slower**" in text
    assert "Mean" not in as_rivals(run(steady(5), steady(10)))


def test_two_runs_compare_means_too():
    steady, uneven = Contender("f", 2e6), Contender("f", slow_rate=0.15, slow_size=20)
    a, b = (simulate([one], Machine(), blocks=300, reuse=False) for one in (steady, uneven))
    (one,) = compare_runs(a, b).comparisons
    assert one.ratio == pytest.approx(one.mean_ns / one.baseline_mean_ns)
    assert (one.verdict, one.median_ns < one.baseline_median_ns) == ("slower", True)
