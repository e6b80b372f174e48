"""`bisect` and `history` as jobs of a real daemon, on real repositories."""

import json
import os
import signal

import pytest

from metewand_daemon import Client
from metewand_daemon.errors import UsageError
from tests.harness import METEWAND, until
from tests.repositories import git

MANIFEST = "{version: 1, name: naps, implementations: {nap: {function: 'bench.py:nap'}}}"
NAP = "import time\nimport library\n\ndef nap():\n    time.sleep(library.COST / 1000)\n"
TRACK = "import library\n\ndef track_cost():\n    return library.COST\n"


def commit(farm, cost, subject="A change"):
    farm.write("library.py", f"COST = {cost}\n")
    if not (farm.project / ".git").exists():
        git(farm.project, "init", "--quiet")
    git(farm.project, "add", "library.py")
    git(farm.project, "commit", "--quiet", "--allow-empty", "--message", subject)
    return git(farm.project, "rev-parse", "HEAD").strip()


def steps_of(client, job):
    """The jobs that follow a search, as long as they are its steps."""
    found = []
    while True:
        try:
            info = client.job(int(job) + 1 + len(found)).info()
        except UsageError:
            return found
        if not (info.label or "").startswith(f"job {job}, "):
            return found
        found.append(info)


def test_a_bisection_outlives_its_daemon_and_the_working_tree(farm):
    good, guilty, bad = commit(farm, 1), commit(farm, 40, "Nap <b>longer</b>"), commit(farm, 40)
    farm.write("metewand.yaml", MANIFEST)
    farm.write("bench.py", NAP)  # which no commit has
    index = (farm.project / ".git/index").read_bytes()
    client = farm.client()

    job = client.bisect(f"{good}..{bad}", threshold="300%", precision="40%").id
    for name in "metewand.yaml", "bench.py":
        (farm.project / name).unlink()
    until(lambda: len(steps_of(client, job)) > 1)
    os.kill(farm.pid, signal.SIGKILL)
    client.close()
    result = farm.json("wait")

    (culprit,) = result["culprits"]
    assert (culprit["benchmark"], culprit["subject"]) == ("nap", "Nap <b>longer</b>")
    assert (culprit["commit"], culprit["candidates"]) == (guilty, [guilty])
    assert 4 < culprit["ratio"] < culprit["interval"][1]
    # The ends, the middle, the culprit afresh, and what follows it: each once.
    assert [it.state for it in steps_of(client, job)] == ["succeeded"] * 4
    assert client.job(culprit["job"]).details().spec.gate.commit == good
    assert [it.job for it in client.jobs()] == [job]
    assert (farm.project / ".git/index").read_bytes() == index
    assert f"{guilty[:10]} Nap <b>longer</b>" in farm.cli("compare").stdout
    assert farm.cli("logs").stdout.count("Step ") == 4
    assert client.clean("0s").jobs == 5
    assert not list((farm.state / "blobs").iterdir())


def test_a_second_history_measures_only_the_new_commit_even_inside_a_job(farm):
    commits = [commit(farm, 10), commit(farm, 10)]
    farm.write("benchmarks/costs.py", TRACK)
    client = farm.client()
    first = client.history("HEAD", "benchmarks")
    assert first.findings().steps == []

    commits.append(commit(farm, 30))
    farm.write("tests/test_other.py", "")
    words = "history", "HEAD~1..HEAD", "benchmarks", "--output=json"
    second = json.loads(farm.cli("exec", "--wait", "--", *METEWAND, *words).stdout)["data"]

    assert second["revisions"] == commits[1:]
    assert [it["ratio"] for it in second["series"][0]["points"]] == pytest.approx([1, 3])
    assert [(it["benchmark"], it["commit"]) for it in second["steps"]] == [
        ("costs.track_cost", commits[2])
    ]
    (step,) = steps_of(client, second["job"])
    spec = client.job(step.job).details().spec
    assert (spec.commit.id, spec.gate.commit) == (commits[2], commits[0])


def test_ctrl_c_and_cancel_end_the_step_in_hand_and_none_is_built_beside_another_job(farm):
    commit(farm, 1), commit(farm, 100_000)
    farm.write("metewand.yaml", MANIFEST)
    farm.write("bench.py", NAP)
    client = farm.client()
    client.connect()

    def states():
        return [it.state for it in steps_of(client, 1)]

    command = farm.popen("bisect", "HEAD~1..", "--output", "json")
    until(lambda: states() == ["running"])
    command.send_signal(signal.SIGINT)
    assert "metewand resume 1" in json.loads(command.communicate()[0])["data"]["message"]
    assert (client.job(1).state, states()) == ("interrupted", ["interrupted"])

    client.pause()
    client.job(1).resume()
    other = client.exec(["sleep", "1000"])
    client.unpause()
    until(lambda: "another job" in (client.job(1).info().waiting_for or ""))
    assert (client.job(1).interrupt().state, states()) == ("interrupted", ["interrupted"])

    client.job(1).resume()
    other.cancel()
    until(lambda: states() == ["running"])
    assert client.job(1).cancel().state == "cancelled"
    assert (states(), farm.workers()) == (["cancelled"], [])


def test_what_cannot_be_searched_is_refused_before_a_daemon_starts(farm, monkeypatch):
    for cost in range(3):
        commit(farm, cost)
    farm.write("metewand.yaml", MANIFEST)
    client = farm.client(start=False)

    for commits, reason in {
        "HEAD": "not a range",
        "HEAD~1...HEAD": "not a range",
        "v9..HEAD": 'no revision "v9"',
        "HEAD..HEAD": "no commits to compare",
        "HEAD..HEAD~2": r"older one goes first: HEAD~2\.\.HEAD",
    }.items():
        with pytest.raises(UsageError, match=reason):
            client.bisect(commits)
    with pytest.raises(UsageError, match="fewer than two tagged"):
        client.history("HEAD", tags=True)
    with pytest.raises(UsageError, match="must be on this machine"):
        Client("tcp://127.0.0.1:1").bisect("HEAD~1..HEAD")

    git(farm.root, "clone", "--quiet", "--depth=2", f"file://{farm.project}", "shallow")
    monkeypatch.chdir(farm.root / "shallow")
    for commits in "HEAD~2..HEAD", "HEAD":
        with pytest.raises(UsageError, match="git fetch --unshallow"):
            client.history(commits, manifest="metewand.yaml")
