import pytest
from msgspec.structs import replace

from metewand_daemon.analysis import units
from metewand_daemon.analysis.compare import compare
from metewand_worker.outcomes import Timing
from tests.analysis.synthetic import Contender, Machine, failed, plan_order, simulate, with_policy


def summarize(attempts, order=()):
    return compare(attempts, order=order).summaries


def test_times_are_of_accepted_attempts_and_failures_are_counted_by_code():
    attempts = [
        replace(attempt, timing=Timing(time), metrics={"gap": time, "ok": True})
        for attempt, time in zip(
            simulate([Contender("a")], blocks=7), [10, 20, 30, 40, 50, 1, 2], strict=True
        )
    ]
    attempts[5:] = failed(attempts[5]), failed(attempts[6], "scientific_timeout")
    (row,) = summarize(iter(attempts))
    assert (row.attempts, row.failures) == (7, {"invalid_result": 1, "scientific_timeout": 1})
    assert (row.median_ns, row.quartiles_ns, row.range_ns) == (30, (20, 40), (10, 50))
    assert row.spread == pytest.approx(1 / 3)
    assert row.metrics == {"gap": 20, "ok": True}


def test_the_policy_decides_which_time_counts():
    attempts = simulate([Contender("a", 1000)], Machine(noise=0))
    (row,) = summarize(with_policy(attempt, primary_time="cpu_time") for attempt in attempts)
    assert (row.primary_time, row.median_ns) == ("cpu_time", 500)


def test_rows_follow_the_plan_whatever_the_schedule():
    contenders = [Contender("z"), Contender("m", parameters={"k": 8}), Contender("a")]
    rows = summarize(simulate(contenders, sizes=(9, 10)), plan_order(contenders, (9, 10)))
    assert [row.label for row in rows] == ["z", "m(k=8)", "a"] * 2
    assert rows[0].title == "main: sort on random(size=9)"


def test_experiments_that_share_candidates_each_keep_their_own_order():
    contenders = [Contender("a"), Contender("b")]
    attempts = simulate(contenders)
    attempts += [replace(attempt, experiment="again") for attempt in attempts]
    rows = summarize(attempts, plan_order(contenders) + plan_order(contenders[::-1]))
    assert [row.label for row in rows] == ["a", "b", "b", "a"]


def test_raw_times_of_different_machines_are_not_pooled():
    attempts = simulate([Contender("a", 1000)], Machine(noise=0, name="one"))
    attempts += simulate([Contender("a", 1000)], Machine(noise=0, name="two", speed=2))
    assert [(row.host, row.median_ns) for row in summarize(attempts)] == [
        ("one", 1000),
        ("two", 500),
    ]


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (units.format_time, 195.4, "195 ns"),
        (units.format_time, 999_700, "1.00 ms"),
        (units.format_time, 9_996, "10.0 µs"),
        (units.format_time, 90e9, "1.50 min"),
        (units.format_time, 0, "0 ns"),
        (units.format_time, None, "–"),
        (units.format_size, 3 * 2**29, "1.50 GiB"),
        (units.format_size, 12, "12 B"),
        (units.format_value, 1.23456e-7, "1.235e-07"),
        (units.format_value, 1234567.0, "1234567"),
        (units.format_value, True, "true"),
        (units.format_ratio, 1.0042, "1.004×"),
        (units.format_ratio, 0.01234, "0.0123×"),
        (units.format_interval, (0.9991, 1.7), "0.999 to 1.70"),
        (units.format_percent, 0.0312, "3.1%"),
    ],
)
def test_figures_read_well(show, value, text):
    assert show(value) == text
