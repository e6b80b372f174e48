"""Running a benchmark and reading its results, against a real daemon."""

import csv
import io
import json
import os
import signal
import sys

import pytest

from tests.harness import until

pytestmark = pytest.mark.usefixtures("release")


def envelopes(text):
    return [(each["kind"], each["data"]) for each in map(json.loads, text.splitlines())]


def start_held_run(farm):
    """Returns once two attempts are kept and the third is under way."""
    process = farm.popen("run", "--experiment", "held", "--output", "jsonl")
    for _ in range(5):
        event = json.loads(process.stdout.readline())["data"]
    assert (event["event"], event["implementation"]) == ("attempt_started", "held")
    client = farm.client()
    until(lambda: [lane.step for lane in client.overview().lanes] == ["measure"])
    return process, client.latest_job()


def test_jsonl_gives_the_events_in_order_and_then_the_result(farm):
    *events, (kind, result) = envelopes(farm.cli("run", "--output", "jsonl").stdout)
    assert [data["event"] for _, data in events] == [
        *["attempt_started", "attempt_finished"] * 4,
        "job_finished",
    ]
    assert (kind, result["state"]) == ("result", "succeeded")
    assert result["counts"] == {"total": 4, "accepted": 4, "failed": 0}
    assert [(one["baseline"], one["implementation"]) for one in result["comparisons"]] == [
        ("good", "=1+1")
    ]
    exported = [json.loads(line)["slot"] for line in farm.cli("export").stdout.splitlines()]
    assert exported == [data["slot"] for _, data in events[:-1:2]]


def test_a_failed_run_exits_5_and_shows_each_failure_once_as_text(farm):
    shown = farm.cli("run", "--experiment", "mixed", status=5).stdout
    assert "2/2" in shown and "implementation_failure in 2 attempts of broken" in shown
    assert shown.count("Traceback") == 1 and str(farm.project / "work.py") in shown

    status, logs = farm.cli("status").stdout, farm.cli("logs").stdout
    assert "failed" in status and "[bold]small" in status and r"no \x1b[2J luck" in status
    assert logs.count(r"\x1b[31mhello") == 2
    assert "\x1b" not in shown + status + logs
    assert farm.json("wait", status=5)["failures"][0]["implementations"] == {"broken": 2}


def test_a_run_that_cannot_be_set_up_exits_4(farm):
    farm.write("work.py", "def generate(context): raise OSError('no data')")
    done = farm.cli("run", status=4)
    assert "no data" in done.stderr and done.stdout == ""
    assert "good" in farm.cli("check", "--workers", status=None).stderr


def test_check_with_workers_passes_a_sound_benchmark(farm):
    assert farm.json("check", "--workers")["state"] == "succeeded"


def test_ctrl_c_interrupts_and_resume_does_the_rest(farm, release):
    process, job = start_held_run(farm)
    process.send_signal(signal.SIGINT)
    out, err = process.communicate()
    assert process.returncode == 130 and f"metewand resume {job.id}" in err
    assert envelopes(out)[-1][1]["code"] == job.state == "interrupted"
    assert "not complete" in farm.cli("compare").stdout

    release.touch()
    *events, (_, result) = envelopes(farm.cli("resume", job.id, "--output", "jsonl").stdout)
    assert [data.get("position") for _, data in events] == [2, 2, 3, 3, None]
    assert result["counts"] == {"total": 4, "accepted": 4, "failed": 0}


def test_a_closed_pipe_ends_the_command_quietly_and_nothing_is_dispatched(farm):
    reader, writer = os.pipe()
    os.close(reader)
    done = farm.cli("run", "--output", "jsonl", stdout=writer, status=74)
    os.close(writer)
    assert all(" is waiting for " in line for line in done.stderr.splitlines())
    info = farm.client().latest_job().wait()
    assert (info.state, info.progress.finished) == ("interrupted", 0)


def test_watching_a_run_does_not_restart_a_stopped_daemon(farm):
    process, job = start_held_run(farm)
    farm.cli("daemon", "stop")
    _, err = process.communicate()
    assert process.returncode in (4, 5) and f"metewand resume {job.id}" in err
    assert farm.pid is None


def test_a_queued_run_says_what_it_waits_for(farm):
    farm.cli("pause")
    process = farm.popen("run")
    assert "paused" in process.stderr.readline()
    farm.cli("unpause")
    assert process.wait() == 0


def test_readers_default_to_the_latest_run_and_refuse_other_jobs(farm):
    first = farm.cli("run", "--detach").stdout.strip()
    second = farm.json("run")["job"]
    command = farm.json("exec", "--wait", "--", "true")["job"]
    assert "only a run" in farm.cli("export", command, status=2).stderr

    assert farm.json("export", "--format", "csv", "--destination", "a.csv")["job"] == second
    saved = (farm.project / "a.csv").read_text()
    assert saved == farm.cli("export", "--format", "csv").stdout
    names = [row["implementation"] for row in csv.DictReader(io.StringIO(saved))]
    assert names == ["good", "good", "'=1+1", "'=1+1"]
    assert len(farm.json("export")["records"]) == 4
    assert "no/a.csv" in farm.cli("export", "--destination", "no/a.csv", status=74).stderr

    assert farm.json("compare", "--baseline", "=1+1")["comparisons"][0]["implementation"] == "good"
    assert "not interleaved" in farm.cli("compare", first, second, "--format", "markdown").stdout
    assert farm.json("report", "--destination", "report.html")["job"] == second
    assert "[bold]small" in (farm.project / "report.html").read_text()


def test_a_failure_without_frames_is_told_once(farm):
    farm.write("work.py", "def generate(context): return 1\ndef good(data): pass")
    manifest = farm.project / "metewand.yaml"
    manifest.write_text(manifest.read_text().replace("reuse: true", "reuse: true, warmup-runs: 1"))
    assert farm.cli("run", status=5).stdout.count("TypeError") == 1


def test_the_advice_after_time_names_its_options_and_no_manifest_keys(farm):
    shown = farm.cli("time", "sleep 0.01", "sleep 0.02", "--runs", 1).stdout
    assert "--runs" in shown and "-repetitions" not in shown


def test_status_loads_nothing_heavy_and_agrees_with_the_parser(farm):
    job = farm.json("run", "--experiment", "mixed", status=5)["job"]
    program = [sys.executable, "-X", "importtime", "-m", "metewand_daemon"]
    quick = farm.cli("status", job, "--output", "json", program=program)
    loaded = {line.rpartition("|")[2].strip() for line in quick.stderr.splitlines()}
    assert "msgspec" in loaded and "zmq" not in loaded
    assert not loaded & {"typer", "rich", "ruamel.yaml", "scipy", "metewand_daemon.planning"}
    assert quick.stdout == farm.cli("status", "--output", "json", "--", job).stdout


def test_export_takes_its_format_from_the_files_name_unless_it_is_given(farm, release):
    farm.cli("run")
    assert farm.json("export", "--destination", "a.csv")["format"] == "csv"
    assert (farm.project / "a.csv").read_text() == farm.cli("export", "--format", "csv").stdout
    assert farm.json("export", "--destination", "a.csv", "--format", "jsonl")["format"] == "jsonl"
