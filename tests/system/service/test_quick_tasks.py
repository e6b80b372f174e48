"""Quick durable tasks start without a commit each, and that costs none of the promises."""

import collections
import sqlite3

from metewand_daemon.protocol.jobs import Submission, TaskSpec
from metewand_daemon.store import clearances, jobs, recovery
from metewand_daemon.store.schema import migrate
from metewand_worker.loading.sources import FunctionRef
from tests.harness import has_stopped, until

TASKS = """
    import os, signal, time

    def note(task):
        number, trouble = task
        with open("started", "a") as file:
            file.write(f"{number}\\n")
        if trouble == "raises" and not os.path.exists("raised"):
            open("raised", "w").close()
            raise ValueError
        if type(trouble) is int:
            os.kill(trouble, signal.SIGKILL)
            time.sleep(60)
        return number
"""


def test_a_crash_in_a_stream_runs_nothing_twice_and_interrupts_nothing_unstarted(farm):
    farm.configure("[pools.default]\nsize = 1\n")
    farm.write("tasks.py", TASKS)
    client = farm.client()
    daemon = client.connect().welcome.pid
    client.pause()
    queued = client.submit_many("tasks.py:note", [(n, None) for n in range(200)])
    retried = client.submit("tasks.py:note", (200, "raises"), retries=1)
    queued += [retried, client.submit("tasks.py:note", (201, daemon))]
    queued += client.submit_many("tasks.py:note", [(n, None) for n in range(202, 400)])
    client.unpause()
    until(lambda: has_stopped(daemon))
    client.close()

    infos = [job.wait() for job in queued]
    states = [info.state for info in infos]

    assert states[201] == "interrupted"
    assert set(states[:201]) <= {"succeeded", "interrupted"}
    assert all(info.started_at <= info.finished_at for info in infos)
    assert states[202:] == ["succeeded"] * 198
    starts = collections.Counter(map(int, (farm.project / "started").read_text().split()))
    assert starts == dict.fromkeys(range(400), 1) | {200: 2}


def states_after(tmp_path, next_boot):
    store = sqlite3.connect(":memory:", isolation_level=None)
    migrate(store)
    spec = TaskSpec(runtime="r", function=FunctionRef("m", "f"), arguments=b"")
    jobs.add(store, [jobs.NewJob(Submission(spec=spec), "task", "f")] * 3, "someone", False)
    assert clearances.record(store, "this boot", [], [1, 2]) == {1: spec, 2: spec}
    clearances.StartLog(tmp_path / "log").add(1)

    clearances.settle(store, next_boot, clearances.StartLog(tmp_path / "log").read())
    recovery.recover(store)
    return [jobs.info(store, job).state for job in (1, 2, 3)]


def test_the_unsynced_log_is_believed_only_if_the_machine_stayed_up(tmp_path):
    assert states_after(tmp_path, "this boot") == ["interrupted", "queued", "queued"]
    assert states_after(tmp_path, "another boot") == ["interrupted", "interrupted", "queued"]
