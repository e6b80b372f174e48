"""After an upgrade, a store that the release wrote is whole, and its unfinished jobs go on."""

import compileall
import json
import shutil
from pathlib import Path

import pytest

from tests.repositories import commit_all, sibling_environment

HERE = Path(__file__).parent


def install(checkout, packages):
    for name in "metewand_daemon", "metewand_worker":
        shutil.rmtree(packages / name, ignore_errors=True)
        shutil.copytree(checkout / name, packages / name)
        compileall.compile_dir(packages / name, quiet=1)  # as an installer does


def assert_keeps(now, before, place):
    """`now` has all that `before` has. It may have more fields."""
    if isinstance(before, dict):
        for key, value in before.items():
            assert key in now, f"{place} lacks {key}"
            assert_keeps(now[key], value, f"{place}.{key}")
    elif isinstance(before, list):
        assert len(now) == len(before), place
        for index, value in enumerate(before):
            assert_keeps(now[index], value, f"{place}[{index}]")
    else:
        assert now == before, place


@pytest.mark.timeout(600)
def test_the_releases_store_is_whole_and_runnable(farm, release):
    python, packages = sibling_environment(farm.root / "environment")
    shutil.copytree(HERE / "project", farm.project, dirs_exist_ok=True)
    work = farm.project / "work.py"
    work.write_text(work.read_text().replace('"SIGNALS"', repr(str(farm.root))))
    commit_all(farm.project)

    def run_script(name):
        return json.loads(farm.cli(farm.root, program=[python, "-P", HERE / name]).stdout)

    install(release, packages)
    ids = run_script("fill_store.py")
    before = run_script("describe_store.py")
    farm.cli("daemon", "stop", program=[python, "-P", "-m", "metewand_daemon"])

    install(HERE.parents[1], packages)
    work.write_text("raise SystemExit('stored jobs keep the code that they were submitted with')")
    (farm.root / "upgraded").touch()
    now = run_script("describe_store.py")
    for name, id in ids.items():
        assert before[id]["info"]["state"] == name.split()[0], (name, before[id]["info"])
        assert_keeps(now[id], before[id], name)

    client = farm.client()
    jobs = {name: client.job(id) for name, id in ids.items()}
    assert client.submit("math:sqrt", 4, submission_key="succeeded").id == ids["succeeded task"]
    check_unfinished_jobs_go_on(client, jobs)
    check_runs_can_be_read(farm, ids, before)


def check_unfinished_jobs_go_on(client, jobs):
    assert client.overview().paused
    kept = list(jobs["interrupted run"].records())
    jobs["interrupted run"].resume()
    jobs["interrupted time"].resume()
    client.unpause()
    for name, job in jobs.items():
        if name.startswith("queued") or name in ("interrupted run", "interrupted time"):
            info = job.wait()
            assert info.state == "succeeded", (name, info.failure)

    assert jobs["queued task"].result() == {"text": "é", "tuple": (1, 2.5), 3: None}
    assert jobs["queued large task"].result() == bytes(range(256)) * 12_000
    assert jobs["queued fan-out"].result() == 8
    assert jobs["queued retry"].result() == "retry"
    assert b"".join(piece.data for piece in jobs["queued exec"].output()) == b"out\nerr\n"
    for kind in "run", "gate", "time", "calibration":
        old, new = (jobs[f"{state} {kind}"].result() for state in ("succeeded", "queued"))
        assert [(it.slot, it.seed, it.metrics) for it in new] == [
            (it.slot, it.seed, it.metrics) for it in old
        ]
    assert list(jobs["interrupted run"].records())[:1] == kept
    assert [it.retry_index for it in jobs["interrupted run"].attempts()] == [0, 1]


def check_runs_can_be_read(farm, ids, before):
    def compared(*jobs):
        comparisons = farm.json("compare", *jobs, status=None)["comparisons"]
        assert all(each["ratio"] > 0 for each in comparisons)
        return len(comparisons)

    run = ids["succeeded run"]
    assert_keeps(farm.json("export", run)["records"], before[run]["records"], "export")
    assert len(farm.cli("export", run, "--format", "csv").stdout.splitlines()) == 1 + 12
    farm.cli("report", ids["failed run"], "--destination", "report.html")
    assert "ValueError: broken" in (farm.project / "report.html").read_text()

    assert compared(run) == compared(ids["succeeded calibration"]) == 1
    assert farm.json("compare", ids["succeeded gate"], status=None)["gate"]["threshold"] == 99
    timed_today = farm.json("time", "--runs", 2, "--prepare", "true", "true", "echo timed")["job"]
    assert compared(ids["succeeded time"], timed_today) == 2
