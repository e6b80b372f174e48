"""A command that has the machine may use the daemon, and what it submits runs inside its turn."""

import os
import shlex
import signal
import sys
from contextlib import closing

import psutil
import pytest

from metewand_daemon.errors import UsageError
from tests.harness import METEWAND, Farm, has_stopped, until
from tests.system.pools.test_machine_sharing import TICKER
from tests.system.pools.tools import holder, notes, output_of, release, start, write_manifest

CLI = shlex.join(METEWAND)

USES_THE_DAEMON = """
    import os, sys, work
    from metewand_daemon import Client
    from metewand_daemon.errors import UsageError

    def command(call):
        return [sys.executable, "-c", f"import work; work.{call}"]

    if __name__ == "__main__":
        farm = Client()
        farm.pause()
        with farm.executor() as pool:
            assert list(pool.map(abs, [-1, -2])) == [1, 2]
            first = farm.submit("work.py:hold_then", "first", "note", "first")
            alone = farm.exec(command("hold_then('alone', 'note', 'alone')"))
            last = farm.submit("work.py:note", "last")
            last.result()
            assert pool.submit(abs, -3).result() == 3
        outside = farm.job(open("outside").read())
        for wait in (outside.wait, lambda: list(outside.output(follow=True)), farm.job(2).wait):
            try:
                wait()
            except UsageError as error:
                print(error)
        print(farm.exec(["true"], after=[outside]).wait().failure.code)
"""


def test_inner_jobs_keep_their_order_ignore_a_pause_and_let_nothing_from_outside_in(farm):
    client = start(farm)
    farm.write("ticker.py", TICKER.replace("PROJECT", repr(str(farm.project))))
    ticker = psutil.Process(client.submit("ticker.py:leave_a_thread").result())
    outer = client.exec([sys.executable, farm.write("script.py", USES_THE_DAEMON)])
    until(lambda: outer.state == "running")
    outside = client.submit("work.py:note", "outside", priority=9)
    farm.write("outside", outside.id)

    worker = psutil.Process(holder("first"))
    assert has_stopped(ticker.pid) or ticker.status() == psutil.STATUS_STOPPED
    until(lambda: len(client.jobs()) == 6)
    first, alone, last = (it for it in client.jobs()[2:] if it.job != outside.id)
    assert (alone.waiting_for, last.waiting_for) == (f"job {first.job}", f"job {alone.job}")
    release("first")
    holder("alone")
    until(lambda: has_stopped(worker.pid) or worker.status() == psutil.STATUS_STOPPED)
    release("alone")
    assert outer.wait().state == "succeeded", output_of(outer)
    assert output_of(outer).count(b"can't end while job 2 has the machine") == 3
    assert output_of(outer).endswith(b"dependency_failed\n")
    assert "paused (by " in outside.info().waiting_for
    client.unpause()
    outside.result()
    assert notes() == ["first", "alone", "last", "outside"]


def test_commands_nest_with_scrubbed_variables_and_a_measured_function_may_not_wait(farm):
    client = start(farm)
    with (farm.project / "work.py").open("a") as work:
        work.write("\ndef waits(data, context): wait_for_own_daemon('executor')\n")
    write_manifest(farm, "waits")
    inner = f"{CLI} submit work.py:echo 7 --wait && {CLI} run"
    scrubbed = f"env -u METEWAND_INSIDE_DAEMON {CLI} exec --wait -- sh -c {shlex.quote(inner)}; :"
    outer = client.exec(["sh", "-c", scrubbed])
    outer.result()
    assert b"7\n" in output_of(outer)
    (attempt,) = client.latest_job(["run"]).attempts()
    assert "fan_out" in attempt.failure.message


@pytest.mark.parametrize("how", ["exit", "crash"])
def test_what_a_command_submitted_ends_with_it_and_never_comes_back(farm, how):
    client = start(farm, size=1)
    script = """
        import work
        from metewand_daemon import Client
        if __name__ == "__main__":
            for name in ("running", "queued"):
                Client().submit("work.py:hold", name, retries=3)
            Client().run()
            work.hold("outer")
    """
    write_manifest(farm, "nothing")
    outer = client.exec([sys.executable, farm.write("script.py", script)])
    worker, _ = holder("running"), holder("outer")
    later = client.exec(["true"])
    if how == "exit":
        release("outer")
        outer.result()
        assert has_stopped(worker)
        assert "inside job 1" in client.job(2).info().failure.message
    else:
        os.kill(farm.pid, signal.SIGKILL)
        until(lambda: has_stopped(worker))
    later.result()
    assert [it.state for it in client.jobs()[1:]] == ["interrupted"] * 3 + ["succeeded"]


def test_a_job_is_refused_a_wait_for_another_daemon_only_if_they_share_the_lock(farm):
    client = start(farm)
    script = """
        import sys
        from metewand_daemon import Client

        def wait(state):
            return Client(state_dir=state).exec(["true"]).result()

        if __name__ == "__main__":
            print(Client(state_dir=sys.argv[1]).submit(abs, -5).result())
    """
    farm.write("script.py", script)
    with closing(Farm(farm.root / "near")) as near, closing(Farm(farm.root / "far")) as far:
        near.variables["METEWAND_MACHINE_LOCK"] = farm.variables["METEWAND_MACHINE_LOCK"]
        near.serve(), far.serve()
        with pytest.raises(UsageError, match="Use the job's own daemon"):
            client.submit("script.py:wait", str(near.state)).result()
        assert client.submit("script.py:wait", str(far.state)).result() == 0
        refused = client.exec([sys.executable, "script.py", near.state])
        assert refused.wait().exit_status == 1 and b"own daemon" in output_of(refused)
        assert [near.client().job(it).wait().state for it in (1, 2)] == ["succeeded"] * 2
