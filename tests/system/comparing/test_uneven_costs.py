"""Verdicts on real processes whose calls don't all cost the same."""

import csv
import re

import pytest

from metewand_daemon.errors import ManifestError, SetupError, UsageError
from tests.repositories import commit_all
from tests.system.runs.bench import Bench, experiment

RANDOMIZED = {"run_order": "randomized"}

# The count is kept in a file, since each call is made by a new process.
EVERY_SEVENTH = """
    def work(data, context):
        with open({counter!r}, "a") as file:
            file.write(".")
            time.sleep(0.21 if file.tell() % 7 == 0 else 0.01)
"""
STEADY = """
    def work(data, context):
        time.sleep({seconds})
"""


@pytest.fixture
def bench(farm):
    return Bench(farm)


def change(bench, old, new, repetitions=14):
    bench.code(old)
    bench.manifest(experiment("work", repetitions=repetitions, policy=RANDOMIZED))
    commit_all(bench.farm.project)
    bench.code(new)


def test_the_gate_does_not_pass_a_function_that_is_slow_every_seventh_time(farm, bench):
    uneven = EVERY_SEVENTH.format(counter=str(farm.root / "count"))
    change(bench, STEADY.format(seconds=0.01), uneven)
    done = farm.cli("run", "--against", "HEAD", "--fail-if-slower", "20%", status=None)
    assert done.returncode in (1, 6)
    (one,) = farm.json("compare")["comparisons"]
    assert one["mean_ns"] > 38e6
    _, after = re.findall(r"([\d.]+) ms", done.stdout)[:2]
    assert float(after) > 38


def test_rare_slow_calls_of_the_baseline_fail_no_gate(farm, bench):
    uneven = EVERY_SEVENTH.format(counter=str(farm.root / "count"))
    change(bench, uneven, STEADY.format(seconds=0.015))
    verdicts = bench.client.run(against="HEAD", fail_if_slower="20%").verdicts()
    assert verdicts.gate.outcome in ("pass", "cannot_tell")
    assert verdicts.comparisons[0].verdict != "slower"


def test_a_command_that_is_mostly_quick_but_costs_more_is_not_faster(farm):
    farm.write("uneven.sh", "printf . >> count; [ $(($(wc -c < count) % 7)) != 0 ] || sleep 0.4")
    shown = farm.cli("time", "--runs", 14, "sleep 0.02", "sh uneven.sh").stdout
    assert "faster" not in shown and "Mean" in shown


def test_advice_on_a_run_of_time_names_its_options(farm):
    shown = farm.cli("time", "--runs", 2, "true", "true").stdout
    farm.cli("report", "--destination", "time.html")
    markdown = farm.cli("compare", "--format", "markdown").stdout
    for text in (shown, markdown, (farm.project / "time.html").read_text()):
        assert "raise --runs" in " ".join(text.split())
        assert "-repetitions" not in text


@pytest.mark.parametrize("warmups", [0, 1])
def test_a_slow_first_call_is_shown_and_needs_warm_ups_for_a_verdict(farm, bench, warmups):
    bench.code("""
        import functools

        @functools.cache
        def compile():
            time.sleep(0.1)

        def plain(data, context):
            time.sleep(0.02)

        def compiled(data, context):
            compile()
            time.sleep(0.001)
    """)
    policy = RANDOMIZED | {"warmup_runs": warmups}
    looped = {name: {"loops": "auto"} for name in ("plain", "compiled")}
    bench.run_cleanly(
        experiment("plain compiled", repetitions=5, policy=policy), implementations=looped
    )
    (one,) = bench.job.verdicts().comparisons
    assert one.first_call_ns > 100e6 > 5 * one.median_ns
    assert (one.interval is None) == ("opposite verdicts" in one.reason) == (not warmups)
    assert "First call" in farm.cli("compare").stdout
    rows = csv.DictReader(farm.cli("export", "--format", "csv").stdout.splitlines())
    assert all(float(it["first_call_ns"]) > 100e6 for it in rows if it["implementation"] != "plain")


def test_a_python_caller_is_refused_what_the_command_is(bench):
    change(bench, STEADY.format(seconds=0), STEADY.format(seconds=0), repetitions=2)
    with pytest.raises(ManifestError, match=r"too few blocks.*measurement-repetitions"):
        bench.client.run(against="HEAD")
    with pytest.raises(UsageError, match="as in 5%"):
        bench.client.run(against="HEAD", fail_if_slower=0.05)
    with pytest.raises(UsageError, match="against"):
        bench.client.run(fail_if_slower="5%")


def test_a_run_that_could_not_start_has_no_verdicts_to_wait_for(bench):
    bench.code("def generate(context): raise OSError('no data')")
    job = bench.start(experiment("idle"))
    with pytest.raises(SetupError, match="no data"):
        job.verdicts()
    assert job.verdicts(wait=False).comparisons == []


@pytest.mark.parametrize("name", ["x.docx", "x.JPG", "x.html.gz"])
def test_the_report_is_not_written_under_another_formats_name(farm, name):
    assert "The report is HTML" in farm.cli("report", "--destination", name, status=2).stderr
    assert not (farm.project / name).exists()
