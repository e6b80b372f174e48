"""What people see, from made-up records."""

import json
import re

import msgspec
import numpy
import pytest
import scipy.sparse
from msgspec.structs import replace
from rich.cells import cell_len

from metewand_daemon.analysis import units
from metewand_daemon.analysis.compare import compare
from metewand_daemon.cli.commands import top
from metewand_daemon.cli.files import replacing
from metewand_daemon.cli.following import exit_status
from metewand_daemon.cli.job_output import stream_output
from metewand_daemon.cli.rendering import tables
from metewand_daemon.cli.rendering.job_status import DistinctFailure, show_failures
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.progress import Estimate, describe
from metewand_daemon.cli.rendering.task_values import as_json
from metewand_daemon.cli.rendering.terminal import format_duration
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import JobInfo, Progress
from metewand_daemon.protocol.overview import LaneView, Overview, PoolGauges
from metewand_worker.outcomes import Failure
from tests.analysis.synthetic import Contender, failed, plan_order, simulate

HOSTILE = "[bold]\x1b[2J\x9b:smile:\r\u202e"
CONTROL = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def job_info(**changes):
    blank = dict.fromkeys(JobInfo.__struct_fields__)
    usual = {"job": "7", "kind": "run", "state": "running", "title": "sorting", "user": "bench"}
    return JobInfo(**blank | usual | changes)


def at(finished, **changes):
    return job_info(progress=Progress(total=100, finished=finished, failed=0), **changes)


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_a_wide_comparison_fits_with_every_number_whole(columns, capfd, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    contenders = [
        Contender("short"),
        Contender("a_very_long_name_" * 4, 3e9, {"cutoff": 12345, "mode": "x" * 30}),
        Contender("日本語の名前", 1.001e6),
    ]
    metrics = {f"a_metric_with_a_long_name_{index}": 10**12 + index for index in range(6)}
    attempts = [replace(each, metrics=metrics) for each in simulate(contenders)]
    result = compare([failed(attempts[0]), *attempts[1:]], order=plan_order(contenders))
    tables.show_blocks(result.body())

    shown = capfd.readouterr().out
    assert max(map(cell_len, shown.splitlines())) <= columns
    assert [shown.count(str(value)) for value in metrics.values()] == [3] * 6
    assert "1/10" in shown
    for one in result.comparisons:
        assert units.format_interval(one.interval) in shown
        assert units.format_time(one.median_ns) in shown
        assert one.verdict in shown


def test_names_in_a_comparison_stay_text(capfd):
    attempts = simulate([Contender(HOSTILE), Contender("b")], blocks=2)
    attempts = [replace(each, experiment=HOSTILE, metrics={HOSTILE: HOSTILE}) for each in attempts]
    tables.show_blocks(compare(attempts).body())
    shown = capfd.readouterr().out
    assert r"[bold]\x1b[2J\x9b:smile:\r\u202e" in shown
    assert not CONTROL.search(shown)


def test_top_fits_a_small_terminal_however_busy_the_daemon_is():
    counts = dict.fromkeys(PoolGauges.__struct_fields__, 64) | {"completed_tasks": 1_234_567_890}
    overview = Overview(
        version=1,
        pid=1,
        started_at=0,
        paused=True,
        pools=[PoolGauges(**counts | {"name": HOSTILE})],
        lanes=[
            LaneView(index=index, pid=4194304, step="measure", experiment="e", implementation="i")
            for index in range(64)
        ],
        running_count=1,
        queued_count=1000,
        running=[at(50, started_at=1)],
        queued=[job_info(state="queued", label=HOSTILE, waiting_for="job 7")] * 20,
    )
    lines = top._fitted(overview, {}, 24)
    shown = "\n".join(lines)
    assert len(lines) <= 24 and max(map(cell_len, lines)) <= 80
    assert lines[-1].startswith("╰") and not CONTROL.search(shown)
    for expected in "Executor Pools", "1,234,567,890", "50 of 100", "job 7", "PAUSED", " more":
        assert expected in shown


def test_one_failure_with_many_messages_hides_no_other(capfd):
    noisy = [DistinctFailure("invalid_result", f"got {n}", None, 1, {"a": 1}) for n in range(30)]
    show_failures([*noisy, DistinctFailure("implementation_crash", "SIGSEGV", None, 1, {"b": 1})])
    shown = capfd.readouterr().out
    assert "SIGSEGV" in shown and "And 21 other failures" in shown


def test_the_estimate_leaves_out_the_time_spent_waiting():
    estimate = Estimate()
    assert estimate.seconds_left(at(20, waiting_for="the machine"), now=0) is None
    assert estimate.seconds_left(at(20), now=500) is None
    assert estimate.seconds_left(at(40), now=510) == 30


def test_a_run_that_measures_until_sure_has_no_total():
    info, estimate = (
        job_info(progress=Progress(total=9, finished=7, failed=0, until_sure=True)),
        Estimate(),
    )
    assert (
        estimate.seconds_left(replace(info, progress=replace(info.progress, finished=1)), 0) is None
    )
    assert (
        describe(info, estimate.seconds_left(info, 9), 79)
        == "Job 7: 7 attempts, measuring until sure"
    )


@pytest.mark.parametrize("width", [50, 60, 79])
def test_the_bar_gives_way_to_the_numbers(width):
    line = describe(at(40), 95, width)
    assert len(line) <= width and line.endswith("40 of 100 attempts, about 1 min 35 s left")


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.42, "0.4 s"), (9.97, "10 s"), (59.7, "1 min 00 s"), (7260, "2 h 01 min")],
)
def test_waiting_times_round_into_the_next_unit(seconds, text):
    assert format_duration(seconds) == text


@pytest.mark.parametrize(
    ("state", "code", "status"),
    [
        ("succeeded", None, 0),
        ("failed", "attempts_failed", 5),
        ("cancelled", "cancelled", 5),
        ("interrupted", None, 5),
        ("failed", "setup_failure", 4),
        ("failed", "storage_failure", 74),
    ],
)
def test_the_exit_status_says_how_a_job_ended(state, code, status):
    assert exit_status(job_info(state=state, failure=code and Failure(code, ""))) == status


def test_output_reads_the_same_wherever_it_was_split(capfd):
    class Trickle:
        def info(self):
            return job_info(kind="exec")

        def output(self, follow):
            for byte in "µs\r\n50%\r100%\x1b[0m".encode() + b"\xff\xc2":
                yield requests.Output(source="command", slot=None, data=bytes([byte]))

    stream_output(Trickle(), OutputFormat.human, follow=False)
    assert capfd.readouterr().out == "µs\n50%\n100%\\x1b[0m\\xff\\xc2\n"


def test_json_carries_control_codes_only_as_escapes(capfd):
    OutputFormat.json.result({"name": "\\\x7f\x9b\x1bµ"})
    line = capfd.readouterr().out
    assert json.loads(line)["data"] == {"name": "\\\x7f\x9b\x1bµ"}
    assert not CONTROL.search(line)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ((1, b"hi", 2**80), [1, "aGk=", 2**80]),
        ({"huge": [10**5000]}, {"huge": [10**5000]}),
        ({(1, 2): float("nan"), None: "\udcff"}, {"[1,2]": "NaN", "null": "\\udcff"}),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        (numpy.array([[1 + 2j]]), [[{"real": 1, "imag": 2}]]),
        (numpy.array([1.5], numpy.longdouble), [1.5]),
        (numpy.float32(0.5), 0.5),
        (
            scipy.sparse.csr_array([[0, 3]]),
            {"shape": [1, 2], "coords": [[0], [1]], "data": [3]},
        ),
    ],
)
def test_any_value_of_a_task_has_a_json_form(value, expected):
    assert json.loads(msgspec.json.encode(as_json(value))) == expected


def test_a_destination_keeps_its_content_until_the_new_is_complete(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.write_text("old")
    real.chmod(0o600)
    link.symlink_to(real)
    with pytest.raises(KeyboardInterrupt), replacing(link) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert real.read_text() == "old" and len(list(tmp_path.iterdir())) == 2

    with replacing(link) as file:
        file.write(b"new")
    assert link.is_symlink() and real.read_text() == "new"
    assert real.stat().st_mode & 0o777 == 0o600
