"""The search for culprits, on histories where the truth is known."""

import pytest

from metewand_daemon.analysis.search.bisection import Bisector
from metewand_daemon.analysis.search.steps import Reading, SearchStep
from metewand_daemon.analysis.search.wording import remarks
from tests.analysis.search import worlds
from tests.analysis.search.worlds import THRESHOLD, World


def blamed(findings):
    return [(it.commit or it.candidates, round(it.ratio, 2)) for it in findings.culprits]


def world_with(length, factors, broken=()):
    world = World(length)
    world.factors["work"] = {str(place): factor for place, factor in factors.items()}
    world.broken = set(map(str, broken))
    return world


@pytest.mark.parametrize("history", worlds.HISTORIES)
def test_a_noisy_search_seldom_blames_a_wrong_commit_or_misses_a_step(history):
    counts, _ = worlds.tally(history, noise=0.05, trials=60)

    assert counts["wrong"] <= 3
    assert counts["missed"] <= 3


@pytest.mark.parametrize("place", [1, 2, 333, 500, 501, 999, 1000])
@pytest.mark.parametrize("factor", [1.2, 0.1])
def test_one_step_among_a_thousand_commits_takes_at_most_15_comparisons(place, factor):
    world = world_with(1000, {place: factor})
    world.noise = 0.02

    (culprit,) = world.bisect().culprits

    assert (culprit.commit, culprit.subject) == (str(place), f"Change {place}")
    assert culprit.candidates == [str(place)]
    assert culprit.interval[0] < factor < culprit.interval[1]
    assert len(world.steps) <= 15
    confirming = world.steps[int(culprit.job)].question
    assert (confirming.purpose, confirming.against) == ("measure", str(place - 1))


def test_two_steps_and_a_speed_up_are_all_found():
    findings = world_with(100, {10: 3, 11: 1.1, 80: 0.5}).bisect()

    assert blamed(findings) == [("10", 3), ("11", 1.1), ("80", 0.5)]
    assert findings.benchmarks[0].creep is None


def test_ends_that_do_not_differ_take_one_comparison():
    world = world_with(100, {20: 2, 60: 0.5, 70: 1.02})

    assert world.bisect().benchmarks[0].outcome == "same"
    assert len(world.steps) == 1


def test_a_creep_blames_nobody_but_does_not_hide_a_step():
    creep = dict.fromkeys(range(1, 61), 1.01)
    alone, mixed = world_with(60, creep).bisect(), world_with(60, creep | {7: 1.1}).bisect()

    assert (alone.benchmarks[0].outcome, alone.culprits) == ("creep", [])
    assert blamed(mixed) == [("7", 1.1)]
    assert mixed.benchmarks[0].creep == pytest.approx(1.01**59)


def test_broken_commits_are_stepped_around_unless_they_hide_the_culprit():
    assert blamed(world_with(16, {5: 2}, broken=[8, 12, 3, 6]).bisect()) == [("5", 2)]
    assert blamed(world_with(16, {5: 2}, broken=[5, 6]).bisect()) == [(["5", "6", "7"], 2)]
    assert blamed(world_with(16, {5: 2}, broken=[4]).bisect()) == [(["4", "5"], 2)]


def test_a_long_broken_stretch_is_not_tried_commit_by_commit():
    world = world_with(1000, {500: 2}, broken=range(200, 800))

    assert blamed(world.bisect()) == [([*map(str, range(200, 801))], 2)]
    assert len(world.steps) < 45


def test_a_benchmark_is_searched_as_far_as_it_runs():
    new = world_with(50, {30: 2}, broken=range(12)).bisect()
    gone = world_with(50, {30: 2}, broken=range(45, 51)).bisect()
    never = world_with(50, {30: 2}, broken=[0, 50]).bisect()

    assert blamed(new) == blamed(gone) == [("30", 2)]
    assert (new.benchmarks[0].good, gone.benchmarks[0].bad) == ("12", "44")
    assert (never.benchmarks[0].outcome, never.benchmarks[0].problem) == ("broken", "ImportError")


def test_a_step_that_ends_unsure_is_neither_the_same_nor_a_culprit():
    machine = Bisector(World(8).graph(), ["work"], THRESHOLD, [])
    question, _ = machine.next_step()
    machine.add(SearchStep(question, {"work": Reading("1", 1.1, (0.9, 1.3))}))

    assert machine.next_step() is None
    assert machine.findings().benchmarks[0].outcome == "inconclusive"
    assert remarks(machine.findings()) == [
        "work: 1.10× (0.900 to 1.30) between the ends.",
        "work: a change of 5% is not ruled out in 0..8: the budget ran out at 0.900 to 1.30.",
    ]


def merged_world():
    """The main line is 0, 1, 2, 7 and 8. The branch 3 to 6 forks at 1, and its 5 merges 2."""
    world = World(2)
    world.extend(world.add("2", world.add(world.add(world.extend("1", 2), "2"))), 1)
    return world


@pytest.mark.parametrize(
    ("guilty", "broken", "answer"),
    [
        ("4", "", "4"),
        ("2", "", "2"),
        ("7", "", "7"),
        ("6", "6", ["6", "7"]),
        ("4", "3", ["3", "4"]),
    ],
)
def test_the_search_goes_into_the_merge_that_it_lands_on(guilty, broken, answer):
    world = merged_world()
    world.factors["work"], world.broken = {guilty: 2}, {broken}

    assert blamed(world.bisect()) == [(answer, 2)]


def test_a_branch_is_not_blamed_for_what_it_took_from_the_main_line():
    world = merged_world()
    world.factors["work"] = {"2": 2, "6": 1.5}

    assert blamed(world.bisect()) == [("2", 2), ("6", 1.5)]


def test_a_range_may_start_on_a_branch_that_was_merged():
    world = merged_world()
    world.factors["work"] = {"2": 2, "3": 1.5}

    assert blamed(world.bisect(start="4")) == [("2", 2)]


def test_benchmarks_share_steps_and_stored_steps_are_not_taken_again():
    def new_world():
        world = World(64)
        world.factors = {"a": {"9": 2}, "b": {"9": 1.3}, "c": {"13": 2}, "flat": {}}
        return world

    whole, cut = new_world(), new_world()
    findings = whole.bisect()
    cut.take_steps(Bisector(cut.graph(), cut.factors, THRESHOLD, []), most=5)
    resumed = cut.take_steps(Bisector(cut.graph(), cut.factors, THRESHOLD, cut.steps))

    assert (resumed, cut.steps) == (findings, whole.steps)
    assert [it.benchmark for it in findings.culprits] == ["a", "b", "c"]
    assert all(("a" in it.readings) == ("b" in it.readings) for it in whole.steps)
    assert sum({"a", "c"} <= it.readings.keys() for it in whole.steps) == 5
