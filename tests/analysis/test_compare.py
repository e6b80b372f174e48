import random

import msgspec
import pytest
from msgspec.structs import replace

from metewand_daemon.analysis.compare import compare, compare_runs
from metewand_daemon.errors import UsageError
from metewand_worker.outcomes import Noise
from tests.analysis.synthetic import (
    Contender,
    Machine,
    failed,
    plan_order,
    simulate,
    with_context,
    with_policy,
)

BASE, SLOW, FAST = Contender("base"), Contender("slow", 2e6), Contender("fast", 5e5)


def compared(contenders, machine=None, **design):
    return compare(simulate(contenders, machine, **design), order=plan_order(contenders))


def test_the_json_gives_each_configuration_against_the_first():
    result = msgspec.json.decode(msgspec.json.encode(compared([BASE, SLOW, FAST])))
    slow, fast = result["comparisons"]
    assert (slow["experiment"], slow["dataset"], slow["problem"]) == ("main", "random", "sort")
    assert (slow["baseline"], slow["implementation"], slow["verdict"]) == ("base", "slow", "slower")
    assert slow["parameters"] == {"dataset": {"size": 100}, "problem": {}, "implementation": {}}
    assert slow["interval"][0] < slow["ratio"] < slow["interval"][1]
    assert slow["ratio"] == pytest.approx(2, rel=0.05)
    assert slow["median_ns"] == pytest.approx(2e6, rel=0.05)
    assert fast["verdict"] == "faster"
    assert any("One seed was used" in note for note in result["notes"])


def test_the_baseline_is_chosen_by_name_or_by_label():
    contenders = [BASE, *(Contender("merge", parameters={"cutoff": size}) for size in (8, 64))]
    attempts, order = simulate(contenders), plan_order(contenders)
    for wanted, cutoff in [("merge", 8), ("merge(cutoff=64)", 64)]:
        baselines = [one.baseline_label for one in compare(attempts, wanted, order).comparisons]
        assert baselines == [f"merge(cutoff={cutoff})"] * 2
    with pytest.raises(UsageError, match=r'"marge".*base, merge\(cutoff=8\)'):
        compare(attempts, "marge", order)


def test_more_comparisons_widen_each_interval():
    attempts, order = simulate([BASE, SLOW, FAST]), plan_order([BASE, SLOW, FAST])
    among_two = compare(attempts, order=order).comparisons[0]
    (alone,) = compare([a for a in attempts if a.implementation != "fast"], "base").comparisons
    assert among_two.interval[0] < alone.interval[0] < alone.interval[1] < among_two.interval[1]


@pytest.mark.parametrize(
    ("contenders", "design", "advice"),
    [
        ([BASE, SLOW], {"run_order": "sequential"}, "run-order: randomized"),
        ([BASE, SLOW], {"blocks": 4}, "measurement-repetitions"),
        ([BASE, SLOW], {"blocks": 1}, "measurement-repetitions"),
        ([BASE, SLOW], {"seeds": 3}, "implementation-repetitions"),
        ([BASE, Contender("tiny", 9e4)], {}, "loops: auto"),
        ([BASE, Contender("base", 2e6, {"k": 1})], {"blocks": 50}, "worker-reuse: false"),
        ([BASE, Contender("base", 2e6, {"k": 1})], {"seeds": 10}, "worker-reuse: false"),
    ],
)
def test_a_weak_design_is_inconclusive_and_says_what_to_change(contenders, design, advice):
    (one,) = compared(contenders, **design).comparisons
    assert (one.verdict, one.interval) == ("inconclusive", None)
    assert advice in one.reason
    assert one.ratio == pytest.approx(contenders[1].time_ns / 1e6, rel=0.15)


def test_loops_make_a_tiny_function_comparable():
    contenders = [Contender("old", 195, loops=1000), Contender("new", 331, loops=500)]
    (one,) = compared(contenders).comparisons
    assert (one.verdict, round(one.ratio, 1)) == ("slower", 1.7)


def test_repeats_of_a_seed_do_not_narrow_the_doubt_about_seeds():
    (one,) = compared([BASE, SLOW], Machine(seed_offset=0.2), seeds=5, blocks=40).comparisons
    assert (one.seeds, one.blocks) == (5, 200)
    assert one.interval[1] / one.interval[0] > 1.3


def test_noiseless_steady_drift_is_no_difference_whatever_order_is_drawn():
    for seed in range(200):
        twins, machine = [BASE, Contender("twin")], Machine(noise=0, drift=1)
        (one,) = compared(twins, machine, rng=random.Random(seed)).comparisons
        assert one.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("failing", "verdicts"),
    [
        ("fast", ["slower", "inconclusive"]),
        ("slow", ["slower", "faster"]),
        ("base", ["inconclusive", "faster"]),
    ],
)
def test_a_side_with_a_wrong_answer_never_wins(failing, verdicts):
    attempts = [
        failed(one) if (one.implementation, one.measurement_index) == (failing, 0) else one
        for one in simulate([BASE, SLOW, FAST])
    ]
    result = compare(attempts, order=plan_order([BASE, SLOW, FAST]))
    assert [one.verdict for one in result.comparisons] == verdicts
    assert result.notes[0].startswith("1 of 30 attempts failed")


@pytest.mark.parametrize("failing", ["base", "slow"])
def test_a_side_that_left_work_running_can_neither_win_nor_lose(failing):
    attempts = [
        failed(one, "process_left_running")
        if (one.implementation, one.measurement_index) == (failing, 0)
        else one
        for one in simulate([BASE, SLOW])
    ]
    (one,) = compare(attempts, "base").comparisons
    assert (one.verdict, one.interval) == ("inconclusive", None)
    assert "leave out some of its work" in one.reason


def test_an_implementation_that_always_fails_keeps_its_row_and_metrics():
    attempts = [
        failed(replace(one, metrics={"errors": 7})) if one.implementation == "fast" else one
        for one in simulate([BASE, FAST])
    ]
    (one,) = compare(attempts, "base").comparisons
    assert (one.verdict, one.ratio, one.median_ns) == ("inconclusive", None, None)
    assert (one.failures, one.metrics) == ({"invalid_result": 10}, {"errors": 7})
    assert one.reason == "fast failed 10 of 10 attempts (10 invalid_result)"


def test_one_implementation_or_none_gives_no_comparisons():
    assert compare([]).tables() == []
    (table,) = compared([BASE]).tables()
    assert [(row.label, row.comparison) for row in table.rows] == [("base", None)]


def test_a_twin_is_the_baseline_of_its_own_parameters():
    contenders = [
        Contender(name, size * 1e6, {"k": size}) for name in ("f", "f@main") for size in (1, 3)
    ]
    result = compare(simulate(contenders), order=plan_order(contenders), against="main")
    assert [(one.label, one.baseline_label, round(one.ratio)) for one in result.comparisons] == [
        ("f(k=1)", "f@main(k=1)", 1),
        ("f(k=3)", "f@main(k=3)", 1),
    ]


@pytest.mark.parametrize("name", ["f", "f@main"])
def test_a_twin_without_its_counterpart_is_not_overlooked(name):
    result = compare(simulate([Contender(name)]), against="main")
    (one,) = result.comparisons
    assert (one.implementation, one.baseline, one.interval) == ("f", "f@main", None)
    assert [row.comparison for row in result.tables()[0].rows].count(one) == 1


def on_two_machines(here, there):
    attempts = simulate([BASE, Contender("new", here)], Machine(name="one"))
    faster = Machine(name="two", speed=3)
    attempts += simulate([BASE, Contender("new", there)], faster, first_block=10)
    return compare(attempts, "base")


def test_machines_of_different_speed_agree_on_a_ratio():
    result = on_two_machines(1.2e6, 1.2e6)
    (one,) = result.comparisons
    assert (one.verdict, one.machines_disagree, one.median_ns) == ("slower", False, None)
    assert 1.15 < one.interval[0] < one.interval[1] < 1.25
    assert [row.label for row in result.tables()[0].rows if row.is_baseline] == [
        "base on one",
        "base on two",
    ]


@pytest.mark.parametrize(("there", "verdict"), [(0.9e6, "inconclusive"), (1.3e6, "slower")])
def test_the_interval_spans_machines_that_disagree(there, verdict):
    result = on_two_machines(2e6, there)
    (one,) = result.comparisons
    assert (one.verdict, one.machines_disagree) == (verdict, True)
    assert one.interval == (one.machines[1].ratio, one.machines[0].ratio)
    assert "machines disagree" in result.notes[0]


def noisy(attempts, window=1e8, wait=0, other=0, steal=0):
    return [with_context(one, noise=Noise(window, 2, 0, 0, wait, other, steal)) for one in attempts]


@pytest.mark.parametrize(
    ("lanes", "noise", "finding"),
    [
        (1, {"other": 1e7}, None),
        (1, {"other": 1e8}, "other work took 50%"),
        (2, {"other": 1e8}, None),  # the other lane
        (1, {"steal": 2e7}, "stole 10%"),
        (1, {"wait": 3e7}, "waited for a CPU 30%"),
        (1, {"window": 1e5, "other": 1e6}, None),  # two ticks in all
    ],
)
def test_a_disturbed_run_says_so(lanes, noise, finding):
    result = compare(noisy(simulate([BASE, SLOW], lanes=lanes), **noise))
    assert result.disturbed == bool(finding)
    assert finding is None or finding in result.notes[0]


def test_waiting_for_ones_own_threads_is_no_disturbance():
    attempts = [
        replace(one, timing=replace(one.timing, cpu_time_ns=2 * one.timing.timed_wall_time_ns))
        for one in noisy(simulate([BASE, SLOW]), wait=3e7)
    ]
    assert not compare(attempts).disturbed


def run(time_ns=1e6, machine=None, **design):
    design = {"reuse": False, "rng": random.Random(time_ns)} | design
    return simulate([Contender("f", time_ns)], machine, **design)


@pytest.mark.parametrize("seeds", [1, 6])
@pytest.mark.parametrize(("time_ns", "verdict"), [(2e6, "slower"), (1.08e6, "inconclusive")])
def test_two_runs_allow_for_a_change_in_the_machine(seeds, time_ns, verdict):
    result = compare_runs(run(seeds=seeds), run(time_ns, seeds=seeds), names=("7", "9"))
    (one,) = result.comparisons
    assert (one.baseline, one.implementation, one.verdict) == ("f@7", "f", verdict)
    assert "not interleaved" in one.reason
    assert "not interleaved" in result.notes[0]
    assert [(row.label, row.before.label) for row in result.tables()[0].rows] == [("f", "f@7")]


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        (run(2e6, reuse=True), "worker-reuse: false"),
        (noisy(run(2e6), other=1e8), "disturbed"),
        ([with_policy(one, primary_time="cpu_time") for one in run(9e6)], "primary-time"),
        ([replace(one, seed=5) for one in run(2e6)], "share no seed"),
    ],
)
def test_two_runs_that_prove_nothing_are_inconclusive(later, cause):
    (one,) = compare_runs(run(), later).comparisons
    assert (one.verdict, one.interval) == ("inconclusive", None)
    assert cause in one.reason


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        (run(machine=Machine(name="other")), "different hosts"),
        ([with_context(one, dataset_artifact="new") for one in run()], "different data"),
        (run(sizes=(5,)), "nothing to compare"),
        ([], "nothing to compare"),
    ],
)
def test_unlike_runs_are_refused(later, cause):
    with pytest.raises(UsageError, match=cause):
        compare_runs(run(), later)


def test_what_only_one_run_has_is_counted():
    notes = compare_runs(run(), run(sizes=(100, 200))).notes
    assert "Left out: 1 configuration that only one job ran." in notes
