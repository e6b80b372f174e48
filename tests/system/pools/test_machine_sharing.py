"""While a run or a command has the machine, nothing else of any daemon's runs."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tests.harness import METEWAND, Farm, until
from tests.system.pools.tools import holder, notes, release, start

TICKER = """
    import os, threading, time

    def tick():
        while True:
            with open(os.path.join(PROJECT, "ticks"), "ab") as file:
                file.write(b".")
            time.sleep(0.001)

    def leave_a_thread():
        threading.Thread(target=tick).start()
        return os.getpid()
"""


def command(call):
    return [sys.executable, "-c", f"import work; work.{call}"]


@pytest.fixture
def other(farm):
    """A client of a second daemon on the same machine."""
    with closing(Farm(farm.root / "other")) as other:
        yield other.client()


@pytest.mark.parametrize("whose", ["the same daemon's", "another daemon's"])
def test_a_finished_tasks_thread_stands_still_during_a_command(farm, other, whose):
    client = start(farm)
    farm.write("ticker.py", TICKER.replace("PROJECT", repr(str(farm.project))))
    worker = psutil.Process(client.submit("ticker.py:leave_a_thread").result())
    until(Path("ticks").exists)
    job = (client if whose == "the same daemon's" else other).exec(command("hold('alone')"))
    holder("alone")
    until(lambda: worker.status() == psutil.STATUS_STOPPED)
    ticks = Path("ticks").stat().st_size
    release("alone")
    job.result()
    assert client.submit("ticker.py:leave_a_thread").result() == worker.pid
    until(lambda: Path("ticks").stat().st_size > ticks)


def test_a_command_waits_for_another_daemons_tasks_and_holds_back_its_new_ones(farm, other):
    client = start(farm)
    client.submit("work.py:hold_then", "first", "note", "first")
    holder("first")
    alone = other.exec(command("hold_then('alone', 'note', 'alone')"))
    assert "another daemon" in alone.info().waiting_for

    def is_held_back():
        probe = client.submit("work.py:pid")
        return "another daemon" in (probe.info().waiting_for or "")

    until(is_held_back)
    last = client.submit("work.py:note", "last")
    second_command = other.exec(command("note('second command')"))
    release("first")
    holder("alone")
    assert last.state == "queued"
    until(lambda: is_waiting_for_the_lock(farm))
    release("alone")
    second_command.result()
    assert notes() == ["first", "alone", "last", "second command"]


def is_waiting_for_the_lock(farm):
    return any(os.path.realpath(fd) == str(farm.root) for fd in os.scandir(f"/proc/{farm.pid}/fd"))


def test_deleting_the_lock_lets_no_second_daemon_have_the_machine(farm, other):
    first = start(farm).exec(command("hold_then('first', 'note', 'first')"))
    holder("first")
    (farm.root / "machine.lock").unlink()
    jobs = [other.exec(command("note('command')")), other.submit("work.py:note", "task")]
    assert "another daemon" in jobs[0].info().waiting_for
    release("first")
    assert [job.wait().state for job in (first, *jobs)] == ["succeeded"] * 3
    assert notes() == ["first", "command", "task"]


def test_clean_waits_for_the_job_that_has_the_machine_unless_that_job_asks(farm):
    client = start(farm)
    old = client.submit("work.py:pid")
    old.result()
    client.exec(command("hold('alone')"))
    holder("alone")
    cleaning = farm.popen("clean", "--older-than", "0s")
    assert "waits for job 2" in cleaning.stderr.readline()
    with ThreadPoolExecutor(1) as thread:
        cleaned = thread.submit(client.clean, "0s")
        assert old.state == "succeeded" and not cleaned.done()
        release("alone")
    assert cleaning.wait() == 0 and [info.job for info in client.jobs()] in ([], ["2"])
    assert client.exec([*METEWAND, "clean", "--older-than", "0s"]).result(timeout=60) == 0


def test_a_daemon_that_a_task_starts_does_not_wait_for_that_task(farm):
    script = f"""
        from metewand_daemon import Client

        def nest():
            with Client(state_dir={str(farm.root / "inner")!r}) as inner:
                return inner.exec(["true"]).result(timeout=60)
    """
    farm.write("nested.py", script)
    assert start(farm).submit("nested.py:nest").result() == 0
