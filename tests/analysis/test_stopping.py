"""The stopping rule, and the verdicts of the runs that it ends."""

import math
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from metewand_daemon.analysis.compare import compare_runs
from metewand_daemon.analysis.goals import Goal, margin
from metewand_daemon.analysis.stopping import Stopping
from tests.analysis.rounds import ROUND_SECONDS, PairedRun
from tests.analysis.synthetic import Contender, Machine, failed


def rivals(*ratios):
    return [Contender(name, 1e6 * ratio) for name, ratio in zip("abcd", (1, *ratios), strict=False)]


def twins(*ratios):
    sides = (("", ratio) for ratio in ratios), (("@old", 1) for _ in ratios)
    return [
        Contender(f"f{index}{suffix}", 1e6 * ratio)
        for side in sides
        for index, (suffix, ratio) in enumerate(side)
    ]


def rounds_of(attempts):
    return Counter(one.implementation for one in attempts if one.implementation_repetition == 0)


def codes(comparison):
    return [reason.code for reason in comparison.reasons]


@pytest.mark.parametrize(
    ("ratio", "verdict"), [(1, "same"), (1.01, "same"), (1.04, "slower"), (0.5, "faster")]
)
def test_a_quiet_machine_settles_in_a_few_rounds(ratio, verdict):
    result = PairedRun(rivals(ratio)).result(Machine(0.003))
    (one,) = result.comparisons
    assert (one.verdict, one.settled, result.notes) == (verdict, True, [])
    assert 5 <= one.blocks <= 8
    assert one.interval[0] < ratio < one.interval[1]
    assert one.cost_ns / one.baseline_cost_ns == pytest.approx(one.ratio)


def test_it_stops_at_the_first_round_whose_table_is_settled():
    run = PairedRun(rivals(1.06))
    attempts = run.measure(Machine(0.012))
    tables = [run.judge(attempts[:end]).comparisons[0] for end in range(2, len(attempts) + 1, 2)]
    assert [one.settled for one in tables] == [False] * (len(tables) - 1) + [True]
    assert margin(tables[-1].interval) <= 0.02 < margin(tables[-2].interval)
    assert tables[0].reason == "too few rounds: 1 round, and a verdict needs 5"


def test_a_settled_rival_is_left_out_and_another_baseline_uses_the_common_rounds():
    run = PairedRun(rivals(10, 1))
    attempts = run.measure(Machine(0.02))
    rounds = rounds_of(attempts)
    assert rounds["a"] == rounds["c"] > 2 * rounds["b"]
    far, near = run.judge(attempts).comparisons
    assert (far.verdict, near.verdict) == ("slower", "same")
    assert 0.02 < margin(far.interval) <= 0.09
    other = run.judge(attempts, "b").comparisons[1]
    assert (other.implementation, other.verdict, other.blocks) == ("c", "faster", rounds["b"])


def test_a_resumed_run_wants_the_same_wherever_it_was_stopped():
    run = PairedRun(rivals(3, 1.01), implementation_repetitions=5)
    attempts = run.measure(Machine(0.03))
    assert len(set(rounds_of(attempts).values())) > 1
    for stop in range(0, len(attempts), 11):
        stopping, following = Stopping(run.spec, run.plan), attempts[stop]
        for attempt in attempts[:stop]:
            stopping.add(attempt)
        index, seed = following.measurement_index, following.implementation_repetition
        assert stopping.wanted(run.lineups[seed], index) == {
            one.candidate
            for one in attempts
            if (one.measurement_index, one.implementation_repetition) == (index, seed)
        }


def test_a_benchmark_without_a_rival_is_settled_by_its_own_time():
    (summary,) = PairedRun(rivals()).result(Machine(0.02, stalls=0.5)).summaries
    assert 0.015 < margin(summary.interval) <= 0.02
    assert summary.interval[0] < 1e6 < summary.interval[1] < summary.mean_ns
    assert summary.cost_ns == pytest.approx(summary.mean_ns - summary.stall_ns)


@pytest.mark.parametrize(
    ("ratio", "verdict", "status"),
    [(1, "same", 0), (1.04, "same", 0), (1.06, "slower", 1), (0.5, "faster", 0)],
)
def test_a_gate_stops_on_one_side_of_its_threshold_whatever_the_precision(ratio, verdict, status):
    result = PairedRun(twins(ratio), 0.05).result(Machine(0.01))
    assert (result.comparisons[0].verdict, result.gate.exit_status) == (verdict, status)


def test_a_passed_gate_shows_no_row_as_inconclusive():
    result = PairedRun(twins(*[0.98] * 6), 0.05).result(Machine(0.03))
    assert result.gate.outcome == "pass"
    assert "inconclusive" in [one.verdict for one in result.comparisons]
    assert "within limit" in repr(result) and "inconclusive" not in repr(result)


def test_a_run_that_was_cut_off_can_fail_its_gate_but_not_pass_it():
    for ratio, outcome in [(1, None), (2, "fail")]:
        run = PairedRun(twins(ratio, 1), 0.05)
        decision = run.judge(run.measure(), state="cancelled").gate
        assert (decision and decision.outcome) == outcome


def test_many_benchmarks_widen_an_interval_towards_one_only():
    def first_of(*ratios):
        run = PairedRun(twins(*ratios), 0.05)
        exact = [
            replace(one, timing=replace(one.timing, timed_wall_time_ns=time_ns))
            for one in run.measure(Machine(0.05))
            if one.measurement_index < 5
            for scale in [run.contenders[one.implementation].time_ns]
            for time_ns in [scale * (1 + 0.004 * one.measurement_index * (scale != 1e6))]
        ]
        return run.judge(exact).comparisons[0].interval

    assert first_of(1.001, *[1] * 20) == pytest.approx(first_of(1.001))
    alone, among_many = first_of(1.2), first_of(1.2, *[1] * 20)
    assert 1 < among_many[0] < alone[0] and among_many[1] == pytest.approx(alone[1])


@pytest.mark.parametrize(
    ("options", "seconds"),
    [
        ({"budget": "3s"}, 3),
        ({"budget": "1s", "seconds": 4}, 4),
        ({"seconds": 0.1}, 1.25),
        ({}, 63.75),
    ],
)
def test_what_is_open_at_the_end_of_the_budget_is_inconclusive(options, seconds):
    run = PairedRun(twins(1.05), 0.05, **options)
    result = run.result(Machine(0.01), random.Random(1))
    (one,) = result.comparisons
    assert seconds - 2 * ROUND_SECONDS < one.blocks * ROUND_SECONDS <= seconds
    assert (one.verdict, one.settled, result.gate.exit_status) == ("inconclusive", False, 6)
    assert "--budget" in one.reason and "--budget" in result.gate.message
    assert result.gate.repetitions is None


def test_time_in_which_the_run_stood_still_is_not_spent():
    def after_a_pause(attempt):
        context, pause = attempt.context, 1000 * (attempt.measurement_index > 2)
        times = {name: getattr(context, name) + pause for name in ("started_at", "finished_at")}
        return replace(attempt, context=replace(context, **times))

    attempts = PairedRun(rivals(1), seconds=3).measure(Machine(0.2), change=after_a_pause)
    assert rounds_of(attempts)["a"] == 12


def test_a_verdict_that_no_round_could_change_outlasts_the_budget():
    result = PairedRun(rivals(1.5), seconds=3).result(Machine(0.1))
    assert (result.comparisons[0].verdict, result.comparisons[0].settled) == ("slower", False)
    assert result.notes == ["Less precise than asked: 1 ratio."]


@pytest.mark.parametrize(("broken", "others"), [("a", "bc"), ("b", "ac")])
def test_a_side_that_always_fails_is_tried_once(broken, others):
    run = PairedRun(rivals(1, 2))
    attempts = run.measure(
        Machine(0.002), change=lambda one: failed(one) if one.implementation == broken else one
    )
    assert rounds_of(attempts) == {broken: 1} | dict.fromkeys(others, 5)
    failing, slow = run.judge(attempts).comparisons
    assert (failing.implementation, failing.baseline, failing.ratio) == (broken, others[0], None)
    assert (slow.implementation, slow.baseline, slow.verdict) == ("c", others[0], "slower")
    assert slow.ratio == pytest.approx(2, 0.01)


@pytest.mark.parametrize(
    ("ratios", "noise", "seconds", "rounds", "verdicts"),
    [
        ([1], 0.4, None, range(512, 513), ["inconclusive"]),
        ([], 0.6, None, range(512, 513), []),
        ([1], 0.4, 12, range(590, 610), ["inconclusive"]),
        ([1.12], 0.5, None, range(513, 3000), ["slower"]),
    ],
)
def test_a_quick_command_spends_the_default_budget_only_on_what_it_can_reach(
    monkeypatch, ratios, noise, seconds, rounds, verdicts
):
    monkeypatch.setattr("tests.analysis.rounds.ROUND_SECONDS", 0.02)
    run = PairedRun(rivals(*ratios), commands=True, seconds=seconds)
    attempts = run.measure(Machine(noise))
    assert rounds_of(attempts)["a"] in rounds
    assert [one.verdict for one in run.judge(attempts).comparisons] == verdicts


@pytest.mark.parametrize(("ratio", "verdict"), [(1, "inconclusive"), (2, "slower")])
def test_a_side_that_failed_once_goes_on_but_can_only_lose(ratio, verdict):
    def once(one):
        return failed(one) if (one.implementation, one.measurement_index) == ("b", 2) else one

    (one,) = PairedRun(rivals(ratio)).result(Machine(0.002), change=once).comparisons
    assert (one.verdict, one.blocks, one.attempts) == (verdict, 5, 6)


def test_rounds_end_where_only_more_seeds_would_help():
    result = PairedRun(rivals(1), implementation_repetitions=6).result(Machine(seed_offset=0.2))
    (one,) = result.comparisons
    assert (codes(one), one.attempts) == (["unresolved_seeds"], 30)
    (few,) = PairedRun(rivals(2), implementation_repetitions=2).result().comparisons
    assert (codes(few), few.attempts) == (["too_few_seeds"], 10)


def test_seeds_do_not_stand_in_for_rounds():
    run = PairedRun(rivals(1), implementation_repetitions=20, measurement_repetitions=5)
    (one,) = run.result(Machine(0.001, process_offset=0.05)).comparisons
    assert (one.verdict, one.settled) == ("inconclusive", None)
    assert margin(one.interval) > 0.03
    assert all(it.interval for it in compare_runs(run.measure(), run.measure()).comparisons)


def test_a_command_runs_often_enough_to_show_a_cost_of_every_seventh_run():
    def seventh(one):
        is_slow = one.implementation == "b" and one.measurement_index % 7 == 6
        return replace(one, timing=replace(one.timing, timed_wall_time_ns=2e7)) if is_slow else one

    run = PairedRun(rivals(0.5), commands=True)
    assert run.result(change=seventh).comparisons[0].verdict == "slower"
    (steady,) = compare_runs(run.measure(), run.measure()).comparisons[1:]
    assert steady.interval and steady.blocks >= 100


def test_a_slow_first_call_is_a_warm_up_unless_the_others_only_read_a_cache():
    def against_10_ms(first_ns, later_ns):
        return PairedRun([Contender("a", 1e7), Contender("b", later_ns, first_call_ns=first_ns)])

    compiled = against_10_ms(4e8, 2e6).result()
    assert (compiled.comparisons[0].verdict, compiled.notes) == ("faster", [])
    (hidden_loss,) = against_10_ms(6e7, 5e3).result().comparisons
    assert (codes(hidden_loss), hidden_loss.attempts) == (["first_call_differs"], 5)
    (note,) = against_10_ms(5e6, 5e3).result().notes
    assert "first call" in note and "cached" in note


@pytest.mark.parametrize(
    ("interval", "is_met"),
    [((0.9, 1.02), False), ((0.8, 0.94), True), ((0.96, 1.04), True), ((1.04, 1.06), True)],
)
def test_a_threshold_can_count_in_both_directions(interval, is_met):
    assert Goal(0.02, 0.05, True).is_met(math.sqrt(math.prod(interval)), interval) == is_met
