"""Prerequisites, priorities, several jobs at once, filters, the finish hook and completion."""

import json
import os
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

from metewand_daemon.errors import JobFailed, UsageError
from tests.harness import METEWAND, has_stopped, until

pytestmark = pytest.mark.usefixtures("release")


@pytest.fixture(autouse=True)
def in_project(farm, monkeypatch):
    monkeypatch.chdir(farm.project)


def test_every_kind_of_job_waits_for_its_prerequisites_even_across_a_crash(farm):
    client = farm.client()
    (cleaned := client.exec(["true"])).result()
    (failed := client.exec(["false"])).wait()
    with pytest.raises(JobFailed, match=f"job {failed.id}, which ended as failed"):
        client.exec(["true"], after=failed).result()

    client.pause()
    first = client.exec(["touch", "built"], priority=-1, after=cleaned)
    blocked = [
        client.job(farm.cli("exec", "--after", first.id, "--", "cat", "built").stdout.strip()),
        client.submit("work.py:add", 1, 2, after=[first, cleaned.id]),
        client.run(after=first),
        client.check(after=int(first.id)),
    ]
    bad = client.exec(["false"])
    doomed = client.exec(["touch", "doomed"], after=[first, bad])
    (in_turn,) = client.submit_many("work.py:generate", [0], after=doomed)
    assert client.clean("0s").jobs == 3
    with pytest.raises(UsageError, match=f"no job {cleaned.id}"):
        client.exec(["true"], after=cleaned)

    os.kill(pid := farm.pid, signal.SIGKILL)
    until(lambda: has_stopped(pid))
    client.close()
    assert {(it.state, it.info().waiting_for) for it in blocked} == {("queued", f"job {first.id}")}
    assert client.overview().queued_count == len(client.overview().queued) == 8
    client.unpause()
    infos = client.wait(blocked)
    assert {info.state for info in infos} == {"succeeded"}
    assert bad.info().finished_at < first.info().finished_at <= min(it.started_at for it in infos)
    assert {it.failure.code for it in client.wait([doomed, in_turn])} == {"dependency_failed"}
    assert not (farm.project / "doomed").exists()

    client.pause()
    run = client.run(after=(first := client.exec(["false"])))
    run.interrupt()
    assert run.resume().waiting_for == f"job {first.id}"
    run.interrupt()
    client.unpause()
    assert first.wait().state == "failed"
    run.resume()
    assert run.wait().failure.code == "dependency_failed"


def test_jobs_are_moved_filtered_awaited_and_cancelled_together(farm):
    client = farm.client()
    client.pause()
    a, b, c = (client.exec(["sh", "-c", f"echo {it} >> order"], label=it) for it in "abc")
    later = client.submit("work.py:add", 1, 2, after=a, label="ab")
    assert farm.cli("priority", a.id, -1).stdout.endswith("priority -1, and is number 3 in line.\n")
    assert c.set_priority(5).place == 1 and later.set_priority(9).place is None
    client.stop_daemon()
    assert [(it.priority, it.place) for it in client.jobs()] == [(-1, 3), (0, 2), (5, 1), (9, None)]
    assert f"after job {a.id}" in farm.cli("jobs").stdout
    user = a.info().user
    (listed,) = farm.json("jobs", "--label", "b", "--user", user, "--since", "1h")["jobs"]
    assert (listed["job"], listed["place"]) == (b.id, 2)
    assert client.jobs(user=f"not-{user}") == client.jobs(since=0) == []

    client.unpause()
    bad = client.exec(["false"])
    waited = farm.json("wait", later.id, bad.id, a.id, status=5)["jobs"]
    assert [it["job"] for it in waited] == [later.id, bad.id, a.id] and waited[0]["value"] == 3
    assert (farm.project / "order").read_text().split() == ["c", "b", "a"]
    with pytest.raises(UsageError, match="has ended"):
        a.set_priority(1)

    running = client.exec(["sleep", "600"])
    queued = client.exec(["touch", "started"])
    dependent = client.exec(["true"], after=running)
    with pytest.raises(UsageError, match="no job 999"):
        client.cancel([running, 999])
    assert farm.cli("cancel", running.id, queued.id, dependent.id, a.id).stdout.splitlines() == [
        *(f"Cancelled job {job.id}." for job in (running, queued, dependent)),
        f"Job {a.id} has ended: succeeded.",
    ]

    size = farm.gauges().max_size
    tasks = client.submit_many(time.sleep, [600] * 500)
    until(lambda: len(client.jobs(states=["running"])) == size)
    assert farm.json("cancel", "--all")["cancelled"] == [job.id for job in tasks]
    assert sum(bool(info.started_at) for info in client.wait([*tasks, queued])) == size


def test_a_dry_clean_deletes_nothing_and_foretells_the_real_one(farm):
    client = farm.client()
    client.submit("work.py:add", os.urandom(3_000_000), b"!").wait()
    size = farm.json("daemon", "status")["store_bytes"]
    preview = farm.json("clean", "--older-than", "0s", "--dry-run")
    assert client.store_size() >= size > 6_000_000 and len(client.jobs()) == 1
    assert client.clean("1h", dry_run=True).freed_bytes == 0
    cleaned = client.clean("0s")
    assert preview == {"jobs": 1, "freed_bytes": pytest.approx(cleaned.freed_bytes, rel=0.05)}
    assert client.store_size() < 1_000_000


def test_bash_completes_commands_and_options(farm):
    script = """
        eval "$(metewand --show-completion)"
        try() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _metewand_completion metewand
                echo "${COMPREPLY[*]}"; }
        try metewand pri; try metewand daemon st; try metewand jobs --user a --user b --si
    """
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = farm.cli("-c", script, program=["bash"], env=path)
    assert done.stdout.splitlines() == ["priority", "status stop", "--since"]
    assert farm.pid is None


def test_the_finish_hook_hears_of_each_end_between_measurements_and_wedges_nothing(farm, release):
    hook = farm.write(
        "hook.sh",
        f"""
        cd {farm.project}; read -r job; echo "$job" >> heard
        case $job in
            *hangs*) exec sleep 600;;
            *fails*) echo no luck; exit 3;;
            *calls*) {shlex.join(METEWAND)} jobs --label calls > listed
                {shlex.join(METEWAND)} wait 2 && echo waited >> listed;;
        esac
        """,
    )
    farm.configure(f'on_finish = ["sh", "{hook}"]')
    heard = farm.write("heard", "")
    client = farm.client()

    def ends():
        return [(it["job"], it["state"]) for it in map(json.loads, heard.read_text().splitlines())]

    client.submit("work.py:add", 1, 2).result()
    run = client.run(experiments=["held"], label="calls")
    until(lambda: client.overview().lanes)
    cancelled = client.exec(["true"], label="fails")
    behind = client.exec(["cat", "heard", "listed"])
    cancelled.cancel()
    assert ends() == []
    release.touch()
    behind.result()
    seen = b"".join(piece.data for piece in behind.output()).decode()
    assert seen.count('"state":') == 2 and "calls: " in seen and "waited" in seen
    until(lambda: len(ends()) == 3)
    assert ends() == [(run.id, "succeeded"), (cancelled.id, "cancelled"), (behind.id, "succeeded")]
    assert "status 3. It wrote 'no luck'" in farm.log

    cut_off = client.exec(["sleep", "600"], label="hangs")
    last = client.exec(["true"])
    until(lambda: cut_off.state == "running")
    farm.configure(f'on_finish = ["sh", "{hook}"]\non_finish_timeout = "0.5 s"')
    client.stop_daemon()
    assert last.result() == 0
    until(lambda: len(ends()) == 5 and "passed `on_finish_timeout`" in farm.log)
    assert ends()[3:] == [(cut_off.id, "interrupted"), (last.id, "succeeded")]


def test_retry_keeps_the_job_and_takes_the_present_environment(farm):
    farm.write(
        "program.py",
        """
        import os, sys
        from metewand_daemon import Client

        def report(large):
            return [sys.argv[1:], len(large), os.environ["MODE"], os.environ["PWD"], os.getcwd()]

        if __name__ == "__main__":
            print(Client().submit(report, bytes(300_000), label="again", priority=2).id)
        """,
    )
    client, here = farm.client(), str(farm.project)
    task = client.job(farm.cli("program.py", "-x", program=[sys.executable]).stdout.strip())
    assert "MODE" in task.wait().failure.message
    farm.write("program.py", "raise SystemExit")
    elsewhere = {"cwd": farm.root, "env": {"MODE": "new", "PWD": str(farm.root)}}
    again = client.job(farm.cli("retry", task.id, **elsewhere).stdout.strip())
    assert again.result() == [["-x"], 300_000, "new", here, here] and task.state == "failed"
    assert (again.info().label, again.info().priority) == ("again", 2)

    script = 'cat; echo " $KEY"'
    command = client.exec(["sh", "-c", script], input="in", env={"KEY": "old"}, after=task)
    assert command.wait().failure.code == "dependency_failed"
    with pytest.raises(UsageError, match="--env KEY="):
        command.retry()
    client.pause()
    run = client.run()
    with pytest.raises(UsageError, match="has not ended"):
        run.retry()
    run.cancel()
    command = command.retry(env={"KEY": "new"}, after=(run := run.retry()))
    assert command.info().waiting_for == f"job {run.id}"
    client.unpause()
    assert command.result() == 0 and len(run.result()) == 4
    assert b"".join(piece.data for piece in command.output()) == b"in new\n"
