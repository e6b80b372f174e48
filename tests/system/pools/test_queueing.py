"""Who goes first, who has the machine, and who is tried again."""

import os
import signal
import sqlite3
import sys
from contextlib import closing

import pytest

from metewand_daemon import DaemonUnavailable, JobFailed
from metewand_daemon.errors import UsageError
from tests.harness import Farm, until
from tests.system.pools.tools import holder, notes, output_of, release, start, write_manifest


def command(call):
    return [sys.executable, "-c", f"import work; work.{call}"]


def test_jobs_start_by_priority_then_submission_and_a_full_pool_holds_up_no_other(farm):
    client = start(farm, 1, "[pools.io]")
    client.submit("work.py:hold", "first")
    holder("first")
    priorities = {"a": 0, "b": 5, "c": -1, "d": 0, "e": 5, "never": 9}
    jobs = [client.submit("work.py:note", it, priority=n) for it, n in priorities.items()]
    assert client.submit("work.py:note", "io", pool="io").result() == 1
    assert jobs[0].info().waiting_for == 'a worker in the pool "default"'
    assert jobs.pop().cancel().state == "cancelled"
    release("first")
    list(client.results(jobs))
    assert notes() == ["io", *"beadc"]


def test_tasks_queued_during_a_measured_run_start_only_after_it(farm):
    client = start(farm, 2, "[pools.io]")
    pool = client.executor()  # open, and yet it holds nothing up
    pool.submit("work.py:pid").result()
    run = client.run(write_manifest(farm, "measured", repetitions=3))
    holder("measured")
    tasks = [
        client.submit("work.py:note", "task", priority=9),
        client.submit("work.py:note", "task", pool="io"),
    ]
    call = pool.submit("work.py:note", "task")
    assert [task.info().waiting_for for task in tasks] == [f"job {run.id}"] * 2
    release("measured")
    assert [attempt.status for attempt in run.result()] == ["accepted"] * 3
    call.result()
    assert all(task.wait().started_at >= run.info().finished_at for task in tasks)
    assert notes() == ["measured"] * 3 + ["task"] * 3
    assert [event.event for event in run.events()][-2:] == ["attempt_finished", "job_finished"]


def test_a_command_waits_for_those_ahead_and_their_children_and_holds_back_those_behind(farm):
    client = start(farm)
    ahead = client.submit("work.py:hold_then", "ahead", "elsewhere", "note", "child")
    holder("ahead")
    alone = client.exec(command("note('alone')"))
    behind = client.submit("work.py:note", "behind")
    assert client.submit("work.py:note", "urgent", priority=1).result() == 1
    assert alone.info().waiting_for == f"job {ahead.id}"
    assert behind.info().waiting_for == f"job {alone.id}"

    client.pause()
    release("ahead")
    ahead.result()
    assert "paused" in alone.info().waiting_for and client.overview().paused
    assert [info.job for info in client.overview().queued] == [alone.id, behind.id]
    client.unpause()
    behind.result()
    assert notes() == ["urgent", "child", "alone", "behind"]

    client.submit("work.py:hold", "long")
    holder("long")
    gate, freed = client.exec(["true"]), client.submit("work.py:echo", "freed")
    gate.cancel()
    assert freed.result() == "freed"


def test_two_daemons_take_turns_at_the_machine(farm):
    client = start(farm)
    first = client.exec(command("hold_then('first', 'note', 'first')"))
    holder("first")
    other = Farm(farm.root / "other")
    other.variables["METEWAND_MACHINE_LOCK"] = farm.variables["METEWAND_MACHINE_LOCK"]
    with closing(other):
        second = other.client().exec(command("hold_then('second', 'note', 'second')"))
        assert second.state == "queued"
        assert str(farm.root / "machine.lock") in second.info().waiting_for
        third = client.exec(command("note('third')"))
        release("first")
        holder("second")
        assert first.state == "succeeded"

        assert "another daemon" in third.info().waiting_for
        os.kill(other.pid, signal.SIGKILL)
        third.result()
    assert notes() == ["first", "third"]


def test_a_daemon_started_inside_a_job_does_not_wait_for_that_jobs_lock(farm):
    script = f"""
        from metewand_daemon import Client

        with Client(state_dir={str(farm.root / "inner")!r}) as inner:
            print(inner.exec(["true"]).result(timeout=60))
    """
    job = start(farm).exec([sys.executable, farm.write("nested.py", script)])
    job.wait()
    assert output_of(job) == b"0\n"


def test_retries_cover_an_exception_a_crash_and_a_timeout_but_no_cancellation(farm):
    client = start(farm)
    client.pause()
    raising = client.submit("work.py:fail_until", "raise", 3, "raise", retries=2)
    client.exec(command("note('alone')"))
    client.unpause()
    crashing = client.submit("work.py:fail_until", "crash", 2, "crash", retries=5)
    hanging = client.submit("work.py:fail_until", "hang", 2, "hang", retries=1, timeout=1.5)
    assert list(client.results([raising, crashing, hanging])) == [3, 2, 2]
    assert notes()[:4] == ["raise"] * 3 + ["alone"]
    assert output_of(raising) == b"try 1\ntry 2\ntry 3\n"

    with pytest.raises(ZeroDivisionError):
        client.submit("work.py:fail_until", "short", 3, "raise", retries=1).result()
    assert notes().count("short") == 2
    cancelled = client.submit("work.py:hold", "cancelled", retries=3)
    holder("cancelled")
    assert cancelled.cancel().state == "cancelled"


def test_stopping_the_daemon_resolves_every_wait_and_only_retries_run_again(farm):
    client = start(farm, size=4)
    once = client.submit("work.py:elsewhere", "hold", "once")
    again = client.submit("work.py:hold", "again", retries=1)
    call = client.executor().submit("work.py:hold", "call")
    assert len(set(map(holder, ["once", "again", "call"]))) == 3
    farm.client().stop_daemon()
    assert isinstance(call.exception(timeout=60), JobFailed | DaemonUnavailable)
    release("once", "again")
    client = farm.client()
    assert client.job(again.id).result() == "again"
    with pytest.raises(JobFailed, match="interrupted"):
        client.job(once.id).result()


def test_max_job_time_bounds_every_kind_of_job(farm):
    client = start(farm)
    farm.configure('max_job_time = "300 ms"')
    call = client.executor().submit("work.py:hog", 600)
    jobs = [
        client.submit("work.py:hog", 600, timeout=600),
        client.exec(["sleep", "600"]),
        client.run(write_manifest(farm, "measured")),
    ]
    assert "`max_job_time` of 0.3 s. It was running hog" in str(call.exception())
    assert all("max_job_time" in job.wait().failure.message for job in jobs)


def test_another_users_job_is_cancelled_only_on_purpose(farm):
    client = start(farm)
    client.pause()
    job = client.exec(["true"])
    (path,) = until(lambda: list(farm.state.glob("*-wal")))
    with closing(sqlite3.connect(str(path).removesuffix("-wal"))) as store, store:
        store.execute("UPDATE jobs SET user = 'other'")
    with pytest.raises(UsageError, match="belongs to other"):
        job.cancel()
    assert job.cancel(any_user=True).state == "cancelled"
