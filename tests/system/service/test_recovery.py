"""Whatever cuts a job off, nothing acknowledged is lost and no process is left."""

import contextlib
import os
import signal
import sqlite3
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from metewand_daemon import DaemonUnavailable
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol import requests
from tests.harness import has_stopped, is_gone, until
from tests.system.service.work import Work, is_sound, kill_daemon, words


def retries(job):
    return [attempt.retry_index for attempt in job.attempts()]


def test_a_detached_run_resumes_by_itself_with_its_own_sources_datasets_and_order(farm):
    work, client = Work(farm, lanes=2), farm.client()
    undisturbed = client.run().result()
    work.hold(after=6 + 3)  # one slot of the second batch is done, and the other is not
    job = client.run()
    stalled = work.stalled()
    kept = list(job.records())
    kill_daemon(farm)
    assert all(map(has_stopped, stalled))
    farm.write("bench.py", "raise SystemExit('edited')")
    work.release()

    job = farm.client().job(job.id)
    attempts = job.result()
    assert list(job.records())[:2] == kept
    assert retries(job) == [0, 0, 1, 1, 0, 0]
    assert [(it.slot, it.context.concurrency) for it in attempts] == [
        (it.slot, it.context.concurrency) for it in undisturbed
    ]
    assert (work.count("generated"), work.count("calls")) == (2, 6 + 8)
    assert is_sound(farm.state / "store.sqlite3")


def test_three_unclean_cut_offs_fail_a_batch_and_clean_ones_do_not_count(farm):
    work = Work(farm)
    work.hold(after=1)
    job = farm.client().run().id
    work.stalled(1)
    farm.client().stop_daemon()

    farm.client().connect()
    work.stalled(2)
    kill_daemon(farm)

    daemon = farm.serve()
    stalled = work.stalled(3)
    (warden,) = psutil.Process(daemon.pid).children()
    warden.kill()
    assert daemon.wait() == 70
    assert all(map(is_gone, stalled[-2:]))
    assert "The warden was killed" in farm.log

    farm.client().connect()
    work.stalled(4)
    kill_daemon(farm)
    work.release()

    job = farm.client().job(job)
    assert job.wait().state == "failed"
    codes = [attempt.failure and attempt.failure.code for attempt in job.attempts()]
    assert codes == [None, "repeatedly_interrupted", None, None, None, None]
    assert retries(job) == [0, 4, 0, 0, 0, 0]


def test_a_cut_off_task_runs_again_only_with_retries_and_the_queue_is_kept(farm):
    work, client = Work(farm), farm.client()
    farm.configure("pools.default.size = 2")
    done = client.submit("bench.py:echo", "kept")
    done.wait()
    work.hold()
    once, twice = client.submit("bench.py:task"), client.submit("bench.py:task", retries=1)
    work.stalled(2)
    queued = client.submit("bench.py:echo", "later", submission_key="mine")
    command = client.exec(["true"])
    kill_daemon(farm)
    work.release()

    client = farm.client()
    assert client.submit("bench.py:echo", "later", submission_key="mine").id == queued.id
    results = [client.job(job.id).result() for job in (done, twice, queued, command)]
    assert results == ["kept", 3, "later", 0]
    assert client.job(once.id).state == "interrupted"
    assert (work.count("calls"), len(client.jobs())) == (3, 5)
    with pytest.raises(UsageError, match="Submit it again"):
        client.job(once.id).resume()


@pytest.mark.parametrize("kind", ["run", "task", "exec"])
def test_sigterm_to_every_process_interrupts_and_fails_nothing(farm, kind):
    work, daemon, client = Work(farm), farm.serve(), farm.client(start=False)
    work.hold(after=1)
    job = {
        "run": client.run,
        "task": lambda: client.submit("bench.py:task"),
        "exec": lambda: client.exec(["sh", "-c", f"echo $$ >{farm.root}/stalled; sleep 600"]),
    }[kind]()
    work.stalled()
    family = psutil.Process(daemon.pid).children(recursive=True)
    for pid in [*(member.pid for member in reversed(family)), daemon.pid]:  # the worst order
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    assert daemon.wait() == 0
    assert all(is_gone(member.pid) for member in family)
    work.release()

    job = farm.client().job(job.id)
    assert job.wait().state == ("succeeded" if kind == "run" else "interrupted")
    assert kind != "run" or retries(job) == [0, 1, 0, 0, 0, 0]


def test_when_its_client_dies_a_run_keeps_the_batch_and_waits_to_be_resumed(farm):
    work = Work(farm)
    work.hold(after=2)
    run = farm.popen("run")
    work.stalled()
    run.kill()
    run.wait()
    work.release()
    job = farm.client().latest_job()
    assert job.wait().state == "interrupted"
    assert (len(retries(job)), work.count("calls")) == (3, 3)

    farm.client().stop_daemon()
    assert job.state == "interrupted"  # a new daemon leaves it so
    assert farm.json("resume", job.id)["state"] == "succeeded"
    assert retries(job) == [0] * 6
    assert "Only an interrupted run" in words(farm.cli("resume", job.id, status=2).stderr)


def test_ctrl_c_stops_at_once_and_the_daemons_death_is_an_error_not_a_hang(farm):
    work = Work(farm)
    work.hold(after=2)
    run = farm.popen("run")
    stalled = work.stalled()
    run.send_signal(signal.SIGINT)
    assert "metewand resume 1" in words(run.communicate()[1])
    assert run.returncode == 130
    assert all(map(is_gone, stalled))

    resume = farm.popen("resume", 1)
    work.stalled(2)
    waiting = farm.client(start=False).job(1)
    kill_daemon(farm)
    assert "metewand resume 1" in words(resume.communicate()[1])
    assert resume.returncode == 4
    with pytest.raises(DaemonUnavailable):
        waiting.wait()
    work.release()

    job = farm.client().job(1)
    assert job.state == "interrupted"
    job.resume()
    job.result()
    assert retries(job) == [0, 0, 2, 0, 0, 0]


def test_a_runs_client_hears_of_a_batch_that_was_being_committed_when_it_was_cancelled(farm):
    work, client = Work(farm), farm.client()
    work.hold()
    job = client.run(attached=True)
    with ThreadPoolExecutor() as thread:
        events = thread.submit(list, job.events())
        work.stalled()
        with contextlib.closing(sqlite3.connect(farm.state / "store.sqlite3")) as store:
            store.execute("BEGIN IMMEDIATE")  # which holds up the commit
            work.release()
            until(lambda: client.overview().lanes[0].step == "idle")
            client.connect().send(requests.Cancel(job=job.id), object)
            until(lambda: not farm.workers())
    assert [attempt.status for attempt in job.attempts()] == ["accepted"]
    assert [event.event for event in events.result()][-2:] == ["attempt_finished", "job_finished"]


def test_a_run_whose_output_breaks_is_interrupted(farm):
    work = Work(farm)
    work.hold(after=1)
    run = farm.popen("run", "--output", "jsonl")
    work.stalled()
    run.stdout.close()
    work.release()
    assert run.wait() == 74
    job = farm.client().latest_job()
    assert (job.wait().state, len(retries(job)), work.count("calls")) == ("interrupted", 2, 2)


def test_resuming_on_changed_packages_is_refused_with_what_changed(farm):
    work, environment = Work(farm), farm.root / "venv"
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    with (farm.project / "metewand.yaml").open("a") as manifest:
        manifest.write(f"environments: {{default: {{python: {environment}/bin/python}}}}\n")

    def install(version):
        for old in packages.glob("widget-*"):
            (old / "METADATA").unlink()
            old.rmdir()
        (packages / f"widget-{version}.dist-info").mkdir()
        metadata = packages / f"widget-{version}.dist-info/METADATA"
        metadata.write_text(f"Metadata-Version: 2.1\nName: widget\nVersion: {version}\n")

    install("1.0")
    work.hold(after=2)
    job = farm.client().run()
    work.stalled()
    job.interrupt()
    work.release()
    install("2.0")
    assert "widget was 1.0 and is 2.0" in words(farm.cli("resume", job.id, status=4).stderr)
    assert (job.state, len(retries(job))) == ("interrupted", 2)

    install("1.0")
    job.resume()
    assert len(job.result()) == 6


def test_a_timeout_or_cancellation_ends_descendants_that_left_the_session(farm):
    work, client = Work(farm), farm.client()
    work.hold()
    job = client.submit("bench.py:task")
    stalled = work.stalled()
    assert job.cancel().state == "cancelled"
    assert all(map(is_gone, stalled))

    escape = f"(setsid sleep 600 & echo $! >>{farm.root}/stalled); sleep 600"
    job = client.exec(["sh", "-c", escape], timeout=1)
    escaped = work.stalled(2)[-1]
    assert job.wait().failure.code == "timeout"
    assert is_gone(escaped)
    until(lambda: not farm.workers())


def test_the_next_daemon_ends_what_outlived_a_daemon_and_its_warden(farm):
    daemon = psutil.Process(farm.serve().pid)
    farm.client().exec(["sh", "-c", "setsid sleep 600 & wait"])
    (orphan,) = until(lambda: [it for it in farm.workers() if it.name() == "sleep"])
    bystander = farm.popen("600", program=["sleep"])  # which has the same state directory
    (warden,) = daemon.children()
    daemon.suspend()
    warden.kill()
    daemon.kill()
    until(lambda: has_stopped(daemon.pid))
    assert not has_stopped(orphan.pid)

    farm.serve()

    until(lambda: has_stopped(orphan.pid))
    assert bystander.poll() is None
