"""Files that are deleted, moved or replaced under a live daemon."""

import contextlib
import os
import shutil
import signal

import psutil
import pytest

from metewand_daemon import Client, DaemonUnavailable
from metewand_daemon.client.surroundings import surroundings_for
from metewand_daemon.errors import JobFailed, StorageError, UsageError
from metewand_daemon.protocol import requests
from metewand_worker import directories
from tests.harness import has_stopped, until
from tests.system.runs.bench import Bench, experiment
from tests.system.service.work import Work, is_sound


def delete(directory, *patterns):
    found = [path for pattern in patterns for path in directory.glob(pattern)]
    assert found
    for path in found:
        path.parent.chmod(0o700)
        directories.remove(str(path))


def move(directory, pattern):
    (path,) = directory.glob(pattern)
    return path.rename(directory.parent / f"moved-{path.name}")


def suspend(process):
    process.send_signal(signal.SIGSTOP)
    until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


def has_opened(process, path):
    descriptors = list(os.scandir(f"/proc/{process.pid}/fd"))
    try:
        return any(os.path.realpath(fd) == str(path) for fd in descriptors)
    except FileNotFoundError:  # it closed one while we looked
        return False


def test_without_its_locks_and_sockets_a_daemon_stays_the_only_one_and_is_reached_again(farm):
    extra = farm.root / "run/extra.sock"
    daemon, client = farm.serve(env={"METEWAND_SOCKET": str(extra)}), farm.client()
    client.pause()
    jobs = [client.exec(["sh", "-c", f"echo {number} >> ran"]) for number in range(5)]

    suspend(daemon)  # so that the rival comes before anything is mended
    delete(farm.root, "state/*.lock", "state/*.sock", "state/*/*.sock", "run")
    rival = farm.popen("daemon", "serve")
    until(lambda: has_opened(rival, farm.state))
    daemon.send_signal(signal.SIGCONT)

    assert "already running" in rival.communicate()[1]
    until(extra.exists)
    with Client(extra) as other:
        assert other.connect().welcome.pid == daemon.pid
    delete(farm.state, "daemon.sock")
    assert farm.pid == daemon.pid
    client.unpause()
    assert [job.result() for job in jobs] == [0] * 5
    assert (farm.project / "ran").read_text().split() == list("01234")


def test_the_next_daemon_waits_for_the_last_ones_warden_without_the_lock_files(farm):
    work, daemon = Work(farm), farm.serve()
    work.hold()
    job = farm.client().submit("bench.py:task").id
    left = work.stalled()
    (warden,) = psutil.Process(daemon.pid).children()
    suspend(warden)
    daemon.kill()
    daemon.wait()
    delete(farm.state, "*.lock")

    successor = farm.popen("daemon", "serve")
    until(lambda: has_opened(successor, farm.state))
    with pytest.raises(psutil.TimeoutExpired):
        psutil.Process(left[0]).wait(0.5)  # a successor that went on would kill it as an orphan
    assert not has_opened(successor, farm.state / "store.sqlite3")
    warden.resume()
    until(lambda: farm.pid == successor.pid)
    assert all(map(has_stopped, left)) and farm.client().job(job).state == "interrupted"


@pytest.mark.parametrize("name", ["store.sqlite3-wal", "store.sqlite3-shm", "blobs"])
def test_a_daemon_that_loses_part_of_its_store_stops_and_keeps_what_it_acknowledged(farm, name):
    daemon, client = farm.serve(), farm.client()
    client.pause()
    job = client.exec(["sh", "-c", "echo once >> ran"])
    delete(farm.state, name)

    assert daemon.wait() == 74
    assert f"{name} was deleted" in farm.log
    assert not [*farm.state.glob("*.sock"), *farm.state.glob("*scratch")]
    client.close()
    client.unpause()
    assert job.result() == 0
    assert (farm.project / "ran").read_text() == "once\n"


def test_a_store_that_is_swapped_for_a_backup_leaves_both_whole(farm):
    store = farm.state / "store.sqlite3"
    with farm.client() as client:
        client.exec(["true"], label="old").wait()
        client.stop_daemon()
        backup = shutil.copy(store, farm.root / "backup")
        daemon = farm.serve()
        client.exec(["true"], label="new").wait()
    moved = move(farm.state, store.name)
    os.rename(backup, store)

    assert daemon.wait() == 74
    with farm.client() as client:
        assert [info.label for info in client.jobs()] == ["old"]
        client.stop_daemon()
        assert is_sound(store)
        moved.rename(store)
        assert {info.label for info in client.jobs()} == {"old", "new"}


def test_no_job_is_acknowledged_into_a_store_that_has_gone_without_a_sign(farm):
    link = farm.root / "link"
    link.symlink_to(farm.state)
    daemon = farm.serve(env={"METEWAND_STATE_DIR": str(link)})
    client = farm.client(start=False)
    client.connect()
    link.unlink()  # of which inotify says nothing
    with pytest.raises(DaemonUnavailable):
        client.exec(["true"])
    assert daemon.wait() == 74
    assert farm.client().jobs() == []


def test_an_old_daemon_leaves_its_successors_files_alone_and_its_jobs_are_not_mistaken(farm):
    work, old, client = Work(farm), farm.serve(), farm.client()
    job = client.submit("bench.py:echo", "old")
    job.wait()
    suspend(old)
    delete(farm.root, "state")
    work.hold()
    successors_job = farm.client().submit("bench.py:task")
    work.stalled()
    files = set(farm.state.rglob("*"))

    old.terminate()
    old.send_signal(signal.SIGCONT)
    assert old.wait() == 74
    assert set(farm.state.rglob("*")) == files
    work.release()
    assert (successors_job.id, successors_job.result()) == (job.id, 1)
    client.close()
    with pytest.raises(UsageError, match="another store"):
        job.result()


TASKS = """
    import os, time
    from pathlib import Path

    def report(size):
        while os.path.exists("hold"):
            Path("held").touch()
            time.sleep(0.005)
        try:
            import fast
        except ImportError:
            return "the fallback", bytes(size)
        return fast.NAME, bytes(size)
"""


@pytest.fixture
def tasks(farm):
    farm.configure("pools.default.size = 1")
    farm.write("tasks.py", TASKS)
    farm.write("fast.py", "NAME = 'fast'")


def test_queued_tasks_outlast_the_loss_of_any_scratch_file(farm, tasks):
    daemon, client, size = farm.serve(), farm.client(), 100_000
    scratch = farm.state / "metewand-scratch"
    for lose, directory, pattern in [
        (delete, farm.state, scratch.name),
        (move, farm.state, scratch.name),
        (delete, scratch, "*"),
        (delete, scratch, "sources*/**/fast.py"),
        (delete, scratch, "worker*/outbox"),
        (delete, scratch, "worker*/home"),
    ]:
        assert client.submit("tasks.py:report", 0).result() == ("fast", b"")
        client.pause()
        queued = client.submit_many("tasks.py:report", [size] * 3)
        lose(directory, pattern)
        client.unpause()
        assert list(client.results(queued)) == [("fast", bytes(size))] * 3, pattern
    assert farm.pid == daemon.pid


@pytest.mark.parametrize("retries", [0, 1])
def test_a_task_whose_sources_go_while_it_runs_gives_no_result_from_the_rest(farm, tasks, retries):
    hold = farm.write("../hold", "")
    farm.write("tasks.py", TASKS.replace('"h', f'"{farm.root}/h'))
    job = farm.client().submit("tasks.py:report", 0, retries=retries)
    until((farm.root / "held").exists)
    delete(farm.state, "metewand-scratch/sources*/**/fast.py")
    hold.unlink()
    if retries:
        assert job.result() == ("fast", b"")
    else:
        with pytest.raises(JobFailed, match="deleted"):
            job.result()


def test_a_client_sends_its_sources_again_if_their_blobs_have_gone(farm, tasks):
    client = farm.client()
    client.submit("tasks.py:report", 0).wait()
    client.pause()
    delete(farm.state, "blobs/*")
    job = client.submit("tasks.py:report", 0)
    client.stop_daemon()
    client.unpause()
    assert job.result() == ("fast", b"")


COUNTING = """
    def generate(context):
        for name in "abc":
            open(f"{context.dataset_dir}/{name}.txt", "w").close()

    def count(data, context):
        if has_happened("first"):
            signal_that("second")
            wait_until("deleted")
        signal_that("first")
        return {"files": len(os.listdir(context.dataset_dir))}

    def evaluate(data, result, context):
        return result
"""


@pytest.mark.parametrize("pattern", ["*scratch", "*scratch/**/b.txt", "*scratch/worker*/outbox"])
def test_a_run_repeats_the_batch_whose_files_went_and_blames_nobody(farm, pattern):
    bench, fields = Bench(farm), {"files": "integer"}
    bench.code(COUNTING)
    problem = {"result": fields, "metrics": fields}
    bench.start(experiment("count", repetitions=3), evaluator="evaluate", problem=problem)
    until((farm.root / "second").exists)
    delete(farm.state, pattern)
    bench.signal_that("deleted")
    attempts = list(bench.job.result())
    assert [attempt.metrics for attempt in attempts] == [{"files": 3}] * 3
    assert [attempt.retry_index for attempt in attempts] == [0, 1, 0]


def test_a_run_that_keeps_deleting_its_own_dataset_is_given_up(farm):
    bench = Bench(farm)
    bench.code("""
        def destroy(data, context):
            note("call")
            os.rmdir(context.dataset_dir)
    """)
    failure = bench.start(experiment("destroy")).wait().failure
    assert failure.code == "storage_failure" and "lost files 5 times" in failure.message
    assert len(bench.notes("call")) == 5


def test_an_upload_whose_file_goes_half_way_is_refused_rather_than_padded(farm):
    connection = farm.client().connect()
    connection.tell(requests.Upload(name="value", offset=0, data=b"first"))
    delete(farm.state, "metewand-scratch/value*")
    with pytest.raises(StorageError):
        connection.tell(requests.Upload(name="value", offset=5, data=b"second"))


def test_no_quick_task_runs_twice_if_the_log_of_starts_goes_before_a_crash(farm):
    farm.configure("pools.default.size = 1")
    farm.write(
        "tasks.py",
        """
        import os, time

        def note(number):
            with open("started", "a") as file:
                print(number, file=file)
            if number == 100 and os.path.exists("daemon"):
                os.rename("daemon", "killed")
                os.kill(int(open("killed").read()), 9)
                time.sleep(60)
        """,
    )
    daemon, client = farm.serve(), farm.client()
    farm.write("daemon", str(daemon.pid))
    client.pause()
    jobs = client.submit_many("tasks.py:note", range(300))
    delete(farm.state, "started-tasks")
    with contextlib.suppress(DaemonUnavailable):
        client.unpause()
    daemon.wait()
    client.close()

    assert [jobs[number].wait().state for number in (100, 299)] == ["interrupted", "succeeded"]
    started = (farm.project / "started").read_text().split()
    assert len(started) == len(set(started))


def test_a_connected_client_goes_on_submitting_while_the_socket_is_away(farm):
    daemon, client = farm.serve(), farm.client()
    client.connect()
    suspend(daemon)
    delete(farm.state, "daemon.sock")
    assert surroundings_for(client.connect(), {}).variables[b"HOME"] == os.environb[b"HOME"]
    daemon.send_signal(signal.SIGCONT)
    assert client.exec(["true"]).result() == 0
