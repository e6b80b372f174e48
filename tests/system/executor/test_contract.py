"""What `Executor` adds to a pool's calls: its own pool, workers set up its way, and output."""

import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
import types
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.shared_memory import SharedMemory

import psutil
import pytest

from metewand_daemon import Executor, JobFailed
from metewand_daemon.errors import UsageError
from tests.harness import is_gone, until
from tests.system.pools.tools import holder, release, start


def pools(client):
    return {pool.name: pool for pool in client.overview().pools}


def run_script(farm, text):
    return farm.popen(farm.write("script.py", text), program=[sys.executable], text=False)


def test_max_workers_gives_a_capped_pool_that_ends_with_the_executor(farm):
    client = start(farm)
    farm.configure("max_executor_workers = 3\n[pools.default]\nsize = 2")
    with Executor(max_workers=50) as pool:
        calls = [pool.submit("work.py:hold", name) for name in "abcd"]
        workers = set(map(holder, "abc"))
        own = pools(client)["executor-1"]
        assert (own.max_size, own.active, own.queued_jobs, pool._max_workers) == (3, 3, 1, 3)
        with pytest.raises(UsageError, match="It has: default"):
            client.submit(abs, 1, pool="executor-1")
        release(*"abcd")
        assert pool.submit("work.py:count", 3).result() == 8
    assert [call.result(timeout=0) for call in calls] == [*"abcd"]
    assert all(map(is_gone, workers)) and list(pools(client)) == ["default"]
    assert pools(client)["default"].completed_tasks == 0

    for end in (Executor.kill_workers, Executor.terminate_workers):
        pool = client.executor(1)
        running, queued = (pool.submit("work.py:hold", end.__name__) for _ in range(2))
        until(running.running)
        end(pool)
        assert isinstance(running.exception(), BrokenProcessPool) and queued.cancelled()
    client.executor(1).submit(abs, 1).result()
    Executor(1).shutdown(wait=False)
    until(lambda: gc.collect() is not None and list(pools(client)) == ["default"])

    with client.executor(1, pool="default") as pool:  # a limit, in a pool of two
        first, second, third = (pool.submit("work.py:hold", name) for name in "efg")
        holder("e")
        assert client.executor("default").submit(abs, -1).result() == 1
        assert not second.running() and second.cancel()
        release(*"eg")
    assert (first.result(), third.result()) == ("e", "g")


def test_an_initializer_sets_up_its_executors_workers_only_or_breaks_it(farm):
    client = start(farm)
    farm.write("elsewhere/file", "")
    with Executor(initializer=os.chdir, initargs=("elsewhere",)) as pool:
        assert [pool.submit(os.listdir).result() for _ in range(2)] == [["file"]] * 2
        assert client.executor().submit(os.getcwd).result() == str(farm.project)
        worker = pool.submit(os.getpid).result()
    assert is_gone(worker)

    with Executor(2, initializer=int, initargs=(b"x" * 400_000,)) as pool:
        client.pause()
        calls = [pool.submit(abs, n) for n in range(500)]
        client.unpause()
        for call in calls:
            with pytest.raises(BrokenProcessPool, match="initializer raised ValueError"):
                call.result()
        with pytest.raises(BrokenProcessPool):
            pool.submit(abs, 1)
    with Executor(1, initializer=os._exit, initargs=(3,)) as pool:
        error = pool.submit(abs, 1).exception()
        assert isinstance(error, JobFailed) and isinstance(error, BrokenProcessPool)


def test_workers_get_pythons_options_and_keep_an_initializers_process(farm):
    client = start(farm)
    script = """
        import subprocess, sys, warnings
        from metewand_daemon import Executor

        def start_helper():
            global helper
            helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True)

        def look():
            return helper.pid, __debug__

        if __name__ == "__main__":
            with Executor(1, initializer=start_helper) as pool:
                (helper, has_asserts), = {pool.submit(look).result() for _ in range(3)}
                assert False
                warning = pool.submit(warnings.warn, "old").exception()
                print(helper, has_asserts, repr(warning), flush=True)
                sys.stdin.readline()
    """
    command = [sys.executable, "-O", "-Werror"]
    program = farm.popen(farm.write("script.py", script), program=command, stdin=subprocess.PIPE)
    pid, *rest = program.stdout.readline().split()
    assert rest == ["False", "UserWarning('old')"]
    exclusive = client.exec(["sleep", "600"])
    until(lambda: psutil.Process(int(pid)).status() == psutil.STATUS_STOPPED)
    exclusive.cancel()
    assert program.communicate("\n") == ("", "")
    until(lambda: is_gone(int(pid)))


def test_shared_memory_costs_no_worker_and_outlasts_it(farm):
    start(farm)
    memory = SharedMemory(create=True, size=1)

    def increment(name):
        attached = SharedMemory(name)
        attached.buf[0] += 1
        return os.getpid()

    with Executor(1) as pool:
        (worker,) = set(pool.map(increment, [memory.name] * 3))
    assert is_gone(worker) and memory.buf[0] == 3
    memory.unlink()


def test_map_with_a_buffersize_takes_items_only_as_results_are_read(farm):
    with start(farm).executor() as pool:
        numbers = itertools.count()
        texts = pool.map(str, numbers, buffersize=3, chunksize=2)
        assert next(numbers) == 6
        assert list(itertools.islice(texts, 8)) == [*"01234578"]
        texts.close()
        held = types.SimpleNamespace(locks=[1, threading.Lock()])
        assert "at ['a'].locks[1]." in str(pool.submit(id, {"a": held}).exception())
        assert "at <<lambda>'s held>.locks[1]." in str(pool.submit(lambda: held).exception())
        with pytest.raises(ValueError, match="buffersize"):
            pool.map(str, [], buffersize=0)
        with pytest.raises(TypeError, match="buffersize"):
            pool.map(str, [], buffersize=2.0)


def test_output_comes_apart_as_it_is_written_and_a_slow_reader_holds_the_writers_up(farm):
    client = start(farm)
    script = """
        import os, sys
        from metewand_daemon import Executor
        from work import hold

        def talk():
            print("out")
            os.system("echo err >&2")
            hold("talk")
            for n in range(80):
                sys.stdout.buffer.write(bytes([128 + n]) * 100_000)
            open("flooded", "w").close()
            print("no newline", end="")

        def chatter(name):
            for n in range(2000):
                print(name, "says", n, file=sys.stderr)

        if __name__ == "__main__":
            pool = Executor(2)
            pool.submit(talk).result()
            print(", and the end", flush=True)
            pool.map(chatter, "ab")
            pool.shutdown(wait=False)
    """
    program = run_script(farm, script)
    assert (program.stdout.readline(), program.stderr.readline()) == (b"out\n", b"err\n")
    worker = psutil.Process(holder("talk"))
    release("talk")
    until(lambda: worker.io_counters().write_chars > 1 << 20)
    until(lambda: worker.status() == psutil.STATUS_SLEEPING)
    assert client.submit(abs, -1).result() == 1 and not os.path.exists("flooded")
    out, err = program.communicate()
    flood = b"".join(bytes([128 + n]) * 100_000 for n in range(80))
    assert out == flood + b"no newline, and the end\n"
    lines = sorted(f"{name} says {n}" for name in "ab" for n in range(2000))
    assert sorted(err.decode().splitlines()) == lines


def test_a_program_says_once_that_it_waits_and_ctrl_c_ends_its_calls(farm):
    client = start(farm)
    client.pause()
    script = """
        from metewand_daemon import Executor

        with Executor(1) as one, Executor(1) as other:
            calls = [pool.submit("work.py:hold", "held") for pool in (one, one, other)]
            calls[0].result()
    """
    program = run_script(farm, script)
    prefix = "from metewand_daemon import Client; c = Client(); job = c.submit(abs, 1); "
    waits = "job.result()", "list(c.results([job]))"
    others = [farm.popen("-c", prefix + it, program=[sys.executable], text=False) for it in waits]
    for each in (program, *others):
        assert b"waiting for the queue, which is paused" in each.stderr.readline()
    client.unpause()
    holder("held")
    program.send_signal(signal.SIGINT)
    err = program.communicate()[1]
    assert b"waiting" not in err and err.endswith(b"KeyboardInterrupt\n")
    until(lambda: list(pools(client)) == ["default"] and not farm.workers())
