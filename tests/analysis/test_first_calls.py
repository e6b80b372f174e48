import csv
import io

import pytest

from metewand_daemon.analysis.compare import compare
from metewand_daemon.analysis.export import write_csv
from metewand_daemon.analysis.gate import decide
from metewand_daemon.analysis.markdown import render_markdown
from metewand_daemon.analysis.report import render_report
from tests.analysis.synthetic import Contender, Machine, simulate


def run(new, old, loops=20, noise=0.01, **design):
    """Each side is the time of its first call and of later ones, in milliseconds."""
    contenders = [
        Contender(name, later * 1e6, loops=loops, first_call_ns=first * 1e6)
        for name, (first, later) in {"f": new, "f@v1": old}.items()
    ]
    return simulate(contenders, Machine(noise), **{"blocks": 20} | design)


def judged(*sides, **design):
    (one,) = compare(run(*sides, **design), against="v1").comparisons
    return one, decide([one], 0.2)


@pytest.mark.parametrize("design", [{"reuse": False}, {}, {"loops": 1}])
@pytest.mark.parametrize("sides", [((400, 1), (10, 10)), ((10, 10), (400, 1))])
def test_opposite_verdicts_give_none(sides, design):
    one, decision = judged(*sides, **design)
    assert (one.verdict, one.interval, decision.exit_status) == ("inconclusive", None, 6)
    assert [reason.code for reason in one.reasons] == ["first_call_differs"]
    assert "opposite verdicts: set warmup-runs: 1" in decision.details[0]


@pytest.mark.parametrize("loops", [1, 20])
def test_warm_ups_say_that_later_calls_count(loops):
    one, decision = judged((400, 1), (10, 10), loops=loops, warmups=True)
    assert (one.verdict, decision.outcome) == ("faster", "pass")
    assert (one.first_call_ns, one.later_call_ns) == pytest.approx((400e6, 1e6), rel=0.02)
    assert one.baseline_first_call_ns is None


@pytest.mark.parametrize(
    ("new", "old", "verdict"),
    [
        ((400, 20), (10, 10), "slower"),
        ((400, 2), (400, 1), "slower"),
        ((5, 1), (10, 10), "faster"),
        ((0.09, 0.01), (0.02, 0.02), "faster"),  # as cold caches make it
    ],
)
def test_a_first_call_that_does_not_disagree_leaves_the_verdict(new, old, verdict):
    assert judged(new, old)[0].verdict == verdict


def test_the_gate_does_not_pass_a_slower_first_call():
    assert judged((400, 10), (400, 10))[1].outcome == "pass"
    _, decision = judged((400, 10), (10, 10))
    assert (decision.exit_status, decision.repetitions) == (6, None)
    assert "first calls and later calls" in decision.details[0]


def test_a_process_that_another_candidate_warmed_makes_no_first_call():
    result = compare(run((400, 1), (10, 10), sizes=(100, 200), blocks=30), against="v1")
    assert [round(one.first_call_ns / 4e8) for one in result.comparisons] == [1, 2]


def test_every_format_shows_both_times():
    attempts = run((400, 1), (10, 10), noise=0, reuse=False, blocks=5)
    assert "| 10.0 ms → 400 ms | 10.0 ms → 1.00 ms |" in render_markdown(compare(attempts))
    page = render_report(attempts, "first")
    assert ">First call</th>" in page and " 400 ms</td>" in page
    write_csv(lambda: attempts, out := io.StringIO(newline=""))
    rows = csv.DictReader(out.getvalue().splitlines())
    times = {(float(row["first_call_ns"]), float(row["timed_wall_time_ns"])) for row in rows}
    assert times == {(400e6, 1e6), (10e6, 10e6)}
