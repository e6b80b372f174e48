"""What user code can do to a pool worker or a command, and what must not follow from it."""

import os
import signal
import sys
from pathlib import Path

import numpy
import pytest

from metewand_daemon import JobFailed, TaskError
from metewand_daemon.errors import SetupError
from tests.harness import is_gone, until
from tests.system.pools.tools import holder, make_environment, notes, output_of, release, start


def test_a_workers_death_fails_at_most_its_own_job_and_the_pool_recovers(farm):
    client = start(farm)
    bystander = client.submit("work.py:hold", "bystander")
    holder("bystander")
    deaths = {"kill": "SIGKILL", "segfault": "SIGSEGV", "exit": "status 3", "replying": "SIGKILL"}
    for how, said in deaths.items():
        job, behind = client.submit("work.py:die", how), client.submit("work.py:echo", how)
        with pytest.raises(JobFailed, match=f"{said} while it ran work.py:die"):
            job.result()
        assert output_of(job).endswith(b"last words")
        assert behind.result() == how

    farm.write("fatal.py", "import ctypes\nctypes.string_at(0)\ndef task(): pass")
    with pytest.raises(JobFailed, match="SIGSEGV"):
        client.submit("fatal.py:task").result()

    idle = client.submit("work.py:pid").result()
    os.kill(idle, signal.SIGKILL)
    frozen = client.submit("work.py:pid").result()
    assert frozen != idle

    os.kill(frozen, signal.SIGSTOP)
    sent = client.submit("work.py:note", "once")
    until(lambda: sent.state == "running")
    os.kill(frozen, signal.SIGKILL)
    assert sent.result() == 1

    release("bystander")
    assert bystander.result() == "bystander"


def test_a_worker_that_holds_the_gil_is_not_taken_for_dead_but_a_timeout_kills_it(farm):
    client = start(farm)
    patient = client.submit("work.py:hog", 2)
    hasty = client.submit("work.py:hog", 600, timeout="200 ms")
    assert hasty.wait(timeout=60).failure.code == "timeout"
    assert patient.result() == "woke"
    command = client.exec(["sleep", "600"], timeout=0.2)
    assert command.wait(timeout=60).failure.code == "timeout"


def test_background_processes_are_gone_when_their_job_ends(farm):
    client = start(farm)
    assert all(map(is_gone, client.submit("work.py:leave_processes").result()))
    assert all(map(is_gone, client.submit("work.py:reclaimed", "leave_processes").result()))
    assert all(map(is_gone, client.submit("work.py:elsewhere", "leave_processes").result()))
    assert all(map(is_gone, client.executor().submit("work.py:leave_processes").result()))

    job = client.submit("work.py:leave_processes_and_hold")
    holder("leaver")
    job.cancel()
    assert all(is_gone(int(pid)) for pid in notes()[0].split())

    command = client.exec(["sh", "-c", "setsid sleep 600 & echo $!"])
    assert command.result() == 0
    assert is_gone(int(output_of(command)))


def test_a_new_job_runs_edited_code_and_earlier_ones_keep_theirs(farm):
    client = start(farm, size=1)
    farm.write("lazy.py", "VERSION = 1")
    source = """
        from metewand_worker import submit
        import work

        def version():
            import lazy
            return lazy.VERSION

        def later():
            work.hold("old")
            return submit(version).result()
    """
    farm.write("edited.py", source)
    running, queued = client.submit("edited.py:later"), client.submit("edited.py:version")
    holder("old")
    farm.write("lazy.py", "VERSION = 2")
    new = client.submit("edited.py:version")
    release("old")
    assert list(client.results([running, queued, new])) == [1, 1, 2]
    with client.executor() as pool:
        for version in (3, 4):
            farm.write("lazy.py", f"VERSION = {version}")
            assert pool.submit("edited.py:version").result() == version


def test_a_task_runs_in_its_submitters_interpreter_and_sees_a_package_installed_since(farm):
    start(farm).connect()
    python, packages = make_environment(farm)
    script = """
        import shutil, sys
        from pathlib import Path
        from metewand_daemon import Client

        def look():
            import gadget
            return sys.prefix, gadget.VERSION

        def install(version):
            packages = Path(sys.argv[1])
            for old in packages.glob("gadget-*"):
                shutil.rmtree(old)
            (packages / f"gadget-{version}.dist-info").mkdir()
            (packages / "gadget.py").write_text(f"VERSION = {version}")

        if __name__ == "__main__":
            with Client() as farm:
                for version in (1, 20):
                    install(version)
                    print(*farm.submit(look).result())
    """
    said = farm.cli(farm.write("script.py", script), packages, program=[python]).stdout
    assert said.splitlines() == [f"{farm.root}/venv 1", f"{farm.root}/venv 20"]


def test_a_task_gets_its_submitters_surroundings_and_leaves_none_of_its_own(farm, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setenv("SECRET", "1")
    client = start(farm, size=1)
    clean = client.submit("work.py:state").result()
    assert clean[0] == str(farm.project)
    assert clean[1]["OMP_NUM_THREADS"] == "3" and clean[1]["SECRET"] == "1"

    client.submit("work.py:vandalize").result()
    after = client.submit("work.py:state")
    assert after.result() == clean and output_of(after) == b"seen\n"
    around = client.submit("work.py:state_around_a_vandal")
    assert around.result() == (clean, clean) and output_of(around) == b"seen\n" * 2
    below = client.submit("work.py:state_below_a_vandal")
    assert below.result() == (clean, "/", "1") and output_of(below) == b"seen\n"

    (farm.project / "sub").mkdir()
    monkeypatch.chdir("sub")
    assert client.submit("../work.py:state").result()[0] == str(farm.project / "sub")
    command = client.exec(["sh", "-c", 'echo "$(pwd -P) $OMP_NUM_THREADS [$SECRET]"'])
    command.wait()
    assert output_of(command).decode() == f"{farm.project}/sub 3 [1]\n"


def test_an_odd_value_or_exception_fails_its_task_and_spares_the_worker(farm):
    client = start(farm, size=1)
    worker = client.submit("work.py:pid").result()
    expected = {
        "file": (TypeError, "result can't be sent: cannot pickle"),
        "unprintable": (TaskError, "Unprintable: .*can't be printed"),  # work.py isn't on our path
        "exit": (SystemExit, "3"),
        "ctrl-c": (KeyboardInterrupt, None),
    }
    for kind, (error, message) in expected.items():
        for wrapper in (["work.py:odd"], ["work.py:reclaimed", "odd"]):
            with pytest.raises(error, match=message):
                client.submit(*wrapper, kind).result()
    with pytest.raises(TypeError, match="call can't be sent: cannot pickle 'generator'"):
        client.submit("work.py:echo", (item for item in ()))
    assert client.submit("work.py:pid").result() == worker


def test_a_500_mb_array_travels_to_a_task_and_back(farm):
    sent = numpy.arange(62_500_000)
    with start(farm).executor() as pool:
        back = pool.submit("work.py:echo", sent).result()
    assert back.flags.writeable and back.dtype == sent.dtype and numpy.array_equal(back, sent)
    until(lambda: not list(farm.state.rglob("value*")))


def test_a_tasks_output_is_one_bounded_stream_and_stdin_is_empty(farm):
    client = start(farm)
    task = client.submit("work.py:shout", 50)
    command = client.exec([sys.executable, "-c", "import work; assert work.shout(50) == ''"])
    assert (task.result(), command.result()) == ("", 0)
    output = output_of(task)
    assert output.startswith(b"first\xff\nxxx") and output.endswith(b"xxx\nlast")
    assert b"bytes left out" in output and len(output) < (1 << 20) + 100
    assert output_of(command).count(b"x") == 50_000_000

    crash = client.exec(["sh", "-c", "printf last; kill -SEGV $$"])
    with pytest.raises(JobFailed, match="SIGSEGV"):
        crash.result()
    assert (output_of(crash), crash.info().exit_status) == (b"last", -signal.SIGSEGV)
    with pytest.raises(SetupError, match='Can\'t run "no-such-program"'):
        client.exec(["no-such-program"]).result()

    endless = client.exec(["yes"])
    assert until(lambda: output_of(endless)).startswith(b"y\n")
    assert endless.cancel().state == "cancelled"


def test_a_task_whose_directory_is_gone_fails_and_names_it(farm, monkeypatch):
    client = start(farm)
    client.pause()
    Path("sub").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("sub")
        job = client.submit("../work.py:pid")
    Path("sub").rmdir()
    client.unpause()
    with pytest.raises(FileNotFoundError, match="project/sub"):
        job.result()


def test_an_alarm_a_lowered_recursion_limit_and_a_fork_stay_within_their_task(farm):
    client = start(farm, size=1)
    source = """
        import os, signal, sys

        def meddle():
            found = signal.alarm(600), sys.getrecursionlimit()
            sys.setrecursionlimit(60)
            return found

        def fork(status):
            if os.fork() == 0:
                return sys.exit(int(status)) if status else None
            return os.waitstatus_to_exitcode(os.wait()[1])
    """
    farm.write("odd.py", source)
    assert [client.submit("odd.py:meddle").result() for _ in range(2)] == [(0, 1000)] * 2
    forks = client.submit_many("odd.py:fork", [None, "3", "no number"])
    assert list(client.results(forks)) == [0, 3, 1]
