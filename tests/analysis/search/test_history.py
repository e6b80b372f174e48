"""A history's points and steps, and how they are shown."""

import html

from metewand_daemon.analysis.markdown import join_blocks
from metewand_daemon.analysis.report.search_page import render_search_report
from metewand_daemon.analysis.search.benchmarks import not_run
from metewand_daemon.analysis.search.graph import CommitNode
from metewand_daemon.analysis.search.history import Historian, spread_over
from metewand_daemon.analysis.search.wording import blocks_of, heading
from metewand_daemon.cli.rendering.findings import chart, show_findings
from tests.analysis.search.worlds import THRESHOLD, World


def history_of(world, start="0", points=None):
    graph = world.graph(start)
    line = graph.main_line()
    revisions = spread_over(line, points or len(line), {it.question.revision for it in world.steps})
    return world.take_steps(Historian(graph, revisions, world.factors, THRESHOLD, world.steps))


def test_steps_name_their_commit_or_the_range_that_holds_it():
    world = World(9)
    world.factors["work"], world.broken = {"2": 2, "6": 0.5, "8": 1.02}, {"6"}
    world.commits["7"] = CommitNode(["6"], "Release", "2020-01-01", ["v2"])

    history = history_of(world)

    assert [(it.commit, it.candidates, round(it.ratio, 2)) for it in history.steps] == [
        ("2", ["2"], 2),
        (None, ["6", "7"], 0.5),
    ]
    assert heading(history.steps[1]) == "One of 2 commits in 5..v2"
    assert [it.commit for it in history.series[0].points] == history.revisions
    assert {it.question.against for it in world.steps} == {"0"}
    assert chart(history, history.series[0], 10) == "▁▁████·▁▁▁"
    assert chart(history, history.series[0], 5) == "▁██▁▁"


def test_the_common_revision_stays_when_the_range_grows_or_slides():
    world = World(5)
    world.factors["work"] = {"1": 3, "7": 2}
    history_of(world)
    before = len(world.steps)
    world.extend("5", 1)
    history_of(world)
    world.extend("6", 1)
    history = history_of(world, start="2")

    assert [(it.question.revision, it.question.against) for it in world.steps[before:]] == [
        ("6", "0"),
        ("7", "0"),
    ]
    assert [it.commit for it in history.steps] == ["7"]


def test_a_new_commit_moves_no_other_point():
    for length in range(2, 30):
        for count in range(2, length + 1):
            line = [*map(str, range(length + 1))]
            first = spread_over(line[:-1], count, ())
            second = spread_over(line, count, first)

            assert len(set(first)) == len(set(second)) == count
            assert set(second) - set(first) == {line[-1]}


def test_a_benchmark_that_is_younger_than_the_range_is_compared_with_the_newest():
    world = World(5)
    world.factors["work"], world.broken = {"4": 2}, {"0", "1"}

    (series,) = history_of(world).series

    assert series.against == "5"
    assert [it.ratio and round(it.ratio, 2) for it in series.points] == [None, None, 0.5, 0.5, 1, 1]


def test_a_build_that_fails_is_told_by_its_first_error():
    log = "running egg_info\n" * 50 + "cc -Werror=format a.c\na.c:3:  error: no ;\nerror: cc failed"

    assert not_run(f"Can't build:\n{log}").problem == (
        "Can't build: a.c:3: error: no ; error: cc failed"
    )
    assert not_run("It was\nkilled.").problem == "It was killed."


def test_noise_seldom_makes_a_step_in_a_long_flat_history():
    false = 0
    for seed in range(40):
        world = World(100, seed, noise=0.1)
        world.factors["work"] = {"1": 3}  # so far from the common revision, margins are wide
        false += any(it.commit != "1" for it in history_of(world).steps)

    assert false <= 2


def test_subjects_tags_and_names_stay_text(capfd):
    markup = "<script>alert(1)</script> $x^$ | *bold* \x1b[2J\u202e"
    shown = r"2 <script>alert(1)</script> $x^$ | *bold* \x1b[2J\u202e"
    world = World(3)
    world.commits["2"] = CommitNode(["1"], markup, "2020-01-01", ["<b>$v^$"])
    world.commits["3"] = CommitNode(["2"], "", "2020-01-02", ["v\u202e2"])
    world.factors = {markup: {"2": 2}}

    for findings in history_of(world), world.bisect():
        page, markdown = (
            render_search_report(findings, markup, {}),
            join_blocks(blocks_of(findings)),
        )

        assert "<script" not in page and "<b>$" not in page
        show_findings(findings)
        terminal = capfd.readouterr().out
        assert shown in html.unescape(page) and shown in terminal
        assert not {"\x1b", "\u202e"} & {*page, *markdown, *terminal}
        assert '<span class="pill red">slower</span>' in page
        assert markdown.count(r"\<script\>") == 2
