"""`Client.executor()` is a `concurrent.futures.Executor` like any other."""

import asyncio
import gc
import os
import signal
import sys
import threading
from concurrent import futures

import pytest

from metewand_daemon import DaemonUnavailable, JobFailed
from tests.harness import is_gone, until
from tests.system.pools.tools import holder, notes, release, start


def test_its_futures_work_with_wait_as_completed_and_asyncio(farm, capsys):
    client = start(farm)
    with client.executor() as pool:
        assert isinstance(pool, futures.Executor)
        slow, quick = pool.submit("work.py:hold", "slow"), pool.submit(int, "11", base=2)
        assert futures.wait([slow, quick], return_when=futures.FIRST_COMPLETED).done == {quick}
        completed = futures.as_completed([slow, quick])
        assert next(completed).result() == 3
        release("slow")
        assert next(completed) is slow

        async def gather():
            wrapped = asyncio.wrap_future(pool.submit("work.py:count", 3))
            return await wrapped, await asyncio.get_running_loop().run_in_executor(pool, abs, -1)

        assert asyncio.run(gather()) == (8, 1)
        assert type(pool.submit(int, "x").exception()) is ValueError
        crash, behind = pool.submit("work.py:die", "kill"), pool.submit("work.py:say", "hello")
        assert isinstance(crash.exception(), JobFailed) and behind.result() == "hello"
    said = capsys.readouterr()
    assert "hello" in said.out and "last words" in said.out + said.err
    assert client.jobs() == []


def test_map_keeps_order_raises_in_place_and_withdraws_what_is_no_longer_wanted(farm):
    with start(farm, size=1).executor() as pool:
        for chunksize in (1, 7, 1000):
            powers = pool.map(pow, range(100), [2] * 200, chunksize=chunksize)
            assert list(powers) == [n**2 for n in range(100)]
        assert list(pool.map(abs, [])) == []
        with pytest.raises(ValueError, match="chunksize"):
            pool.map(abs, [1], chunksize=0)
        numbers = pool.map(int, ["1", "x", "3"])
        assert next(numbers) == 1
        with pytest.raises(ValueError, match="'x'"):
            next(numbers)

        pool.submit("work.py:hold", "blocker")
        with pytest.raises(TimeoutError):
            list(pool.map("work.py:note", range(5), timeout=0.05))
        release("blocker")

        release("first")
        held = pool.map("work.py:hold", ["first", "second", "never"])
        assert next(held) == "first"
        holder("second")
        del held
        gc.collect()
        until(lambda: farm.gauges().queued_jobs == 0)
        release("second")
    assert notes() == [] and not os.path.exists("never.pid")


def test_only_a_call_that_has_not_started_can_be_cancelled(farm):
    pool = start(farm, size=1).executor()
    running = pool.submit("work.py:hold", "running")
    holder("running")
    cancelled, *dropped = (pool.submit("work.py:note", n) for n in range(4))
    called = []
    cancelled.add_done_callback(called.append)
    assert not running.cancel()
    assert cancelled.cancel() and cancelled.cancel() and called == [cancelled]
    assert futures.wait([cancelled], timeout=0).done == {cancelled}

    pool.shutdown(wait=False, cancel_futures=True)
    assert all(future.cancelled() for future in dropped) and not running.done()
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)
    release("running")
    pool.shutdown()
    assert running.result(timeout=0) == "running" and notes() == []


def test_callbacks_may_use_the_client_and_have_all_run_after_shutdown(farm):
    client = start(farm)
    lock, seen = threading.Lock(), []

    def look_around(future):
        with lock:
            seen.append((future.result(), client.overview().pid))

    def wait_for_more(_):
        with pytest.raises(TimeoutError):
            client.submit("work.py:hold", "held").result(timeout=0.01)
        release("held")
        seen.append(len(client.executor().submit(bytes, 1_000_000).result()))

    client.pause()
    with client.executor() as pool:
        pool.submit(abs, 0).add_done_callback(lambda _: sys.exit())
        calls = [pool.submit(abs, n) for n in range(1000)]
        for call in calls:
            call.add_done_callback(look_around)
        calls[0].add_done_callback(wait_for_more)
        with lock:  # a callback that is blocked holds up no request and no result
            client.unpause()
            futures.wait(calls)
            pid = client.overview().pid
    seen.remove(1_000_000)
    assert sorted(seen) == [(n, pid) for n in range(1000)]


def test_many_threads_submit_and_cancel_and_each_call_ends_one_way(farm):
    with start(farm).executor() as pool:

        def use(thread):
            calls = {
                f"{thread}.{n}": pool.submit("work.py:note", f"{thread}.{n}") for n in range(40)
            }
            gone = {name for name in list(calls)[::-3] if calls[name].cancel()}
            large = os.urandom(400_000)
            assert pool.submit("work.py:echo", large).result() == large
            assert all(calls[name].result() == 1 for name in calls.keys() - gone)
            return calls.keys() - gone

        with futures.ThreadPoolExecutor(8) as threads:
            kept = set().union(*threads.map(use, range(8)))
    assert sorted(notes()) == sorted(kept)


def test_the_calls_of_a_client_that_dies_end_with_it_but_its_jobs_go_on(farm):
    client = start(farm, size=1)
    script = """
        from metewand_daemon import Client

        farm = Client()
        calls = farm.executor().map("work.py:hold", ["running", "queued"])
        print(farm.submit("work.py:echo", "durable").id, flush=True)
        list(calls)
    """
    user = farm.popen(farm.write("dies.py", script), program=[sys.executable])
    job, worker = client.job(user.stdout.readline().strip()), holder("running")
    user.kill()
    assert job.result() == "durable"
    assert is_gone(worker) and not os.path.exists("queued.pid")


def test_a_script_that_ends_in_the_middle_of_a_map_finishes_its_calls_and_exits(farm):
    start(farm, size=1)
    release("first", "second", "third")
    script = """
        from metewand_daemon import Client

        results = Client().executor().map("work.py:hold", ["first", "second", "third"])
        print(next(results))
    """
    done = farm.cli(farm.write("leaves.py", script), program=[sys.executable])
    assert (done.stdout, done.stderr) == ("first\n", "") and os.path.exists("third.pid")


def test_a_lost_daemon_or_a_closed_client_fails_the_calls_and_the_executor_goes_on(farm):
    client = start(farm, size=1)
    pool = client.executor()
    for name, end in {"a": lambda: os.kill(farm.pid, signal.SIGKILL), "b": client.close}.items():
        calls = [pool.submit("work.py:hold", name) for _ in range(2)]
        holder(name)
        end()
        assert all(isinstance(call.exception(timeout=60), DaemonUnavailable) for call in calls)
        assert pool.submit(abs, -1).result() == 1
    pool.shutdown()


def test_a_future_is_running_just_while_a_worker_has_its_call(farm):
    with start(farm, size=1).executor() as pool:
        held, behind = pool.submit("work.py:hold", "held"), pool.submit(abs, -1)
        holder("held")
        seen = held.running(), behind.running()
        release("held")
    assert seen == (True, False) and not held.running()


def test_a_long_session_keeps_on_disk_only_the_sources_that_a_worker_uses(farm):
    with start(farm, size=1).executor() as pool:
        for version in (1, 20, 300, 1):
            farm.write("edited.py", f"def version(): return {version}")
            assert pool.submit("edited.py:version").result() == version
        until(lambda: len(list(farm.state.glob("metewand-scratch/sources*"))) == 1)


def test_an_exception_from_a_signal_loses_no_result_and_a_handler_may_use_the_client(farm):
    start(farm, size=1)
    script = """
        import os, signal, sys
        from metewand_daemon import Client

        client = Client()
        pool = client.executor()

        def interrupt_at(line):
            def trace(frame, event, _):
                nonlocal line
                if frame.f_code.co_name in ("_handle", "_handle_frames") and event == "line":
                    if (line := line - 1) == 0:
                        raise KeyboardInterrupt
                return trace
            return trace

        for line in range(1, 20):
            future = pool.submit("time:sleep", 0.003)
            try:
                sys.settrace(interrupt_at(line))
                future.result()
            except KeyboardInterrupt:
                pass
            sys.settrace(None)
            assert future.result(timeout=30) is None

        def handler(*_):
            print(client.overview().running_count)
            open("signalled.go", "w").close()

        signal.signal(signal.SIGUSR1, handler)
        print(pool.submit("sender.py:send", os.getpid()).result())
    """
    sender = """
        import os, psutil, signal, work

        def send(pid):
            while psutil.Process(pid).status() != "sleeping":
                pass
            os.kill(pid, signal.SIGUSR1)
            work.await_file("signalled.go")
            return "done"
    """
    farm.write("sender.py", sender)
    assert (
        farm.cli(farm.write("signals.py", script), program=[sys.executable]).stdout == "1\ndone\n"
    )
