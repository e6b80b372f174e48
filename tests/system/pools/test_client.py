"""Durable jobs from Python, and the gauges."""

import importlib.util
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from metewand_daemon import Client
from metewand_daemon.errors import ConfigurationError, UsageError
from tests.harness import until
from tests.system.pools.tools import holder, output_of, release, start

PYTHON = [sys.executable]


def test_a_handle_can_be_picked_up_after_its_submitter_has_gone(farm):
    client = start(farm)
    submit = "print(Client().submit('work.py:hold_then', 'x', 'count', 3, label='mine').id)"
    said = farm.cli("-c", f"from metewand_daemon import Client; {submit}", program=PYTHON)
    job = client.job(said.stdout.strip())
    holder("x")
    assert (job.state, job.info().label, client.latest_job().id) == ("running", "mine", job.id)
    for timeout in (0, 0.05, -1):
        with pytest.raises(TimeoutError, match="has not ended"):
            job.result(timeout)
    release("x")
    assert job.result(timeout=float("inf")) == client.job(int(job.id)).result(timeout=0) == 8
    assert [(it.event, it.state) for it in job.events()] == [("job_finished", "succeeded")]
    assert job.cancel().state == "succeeded"

    large = os.urandom(5_000_000)
    job = client.submit("work.py:echo", large)
    job.wait()
    client.stop_daemon()
    assert farm.client().job(job.id).result() == large


def test_polling_with_a_timeout_leaves_nothing_behind_in_the_daemon(farm):
    client = start(farm)
    client.pause()
    jobs = client.submit_many("work.py:echo", range(4200))
    for job in jobs:  # more than a session may have under way
        with pytest.raises(TimeoutError):
            job.wait(0)
    assert client.overview().queued_count == 4200


def test_one_client_serves_many_threads_and_a_forked_child(farm):
    client = start(farm)
    with ThreadPoolExecutor(16) as threads:
        echoes = threads.map(lambda n: client.submit("work.py:echo", n).result(), range(100))
        assert list(echoes) == list(range(100))
    script = """
        import os
        from metewand_daemon import Client

        farm = Client()
        job = farm.submit("work.py:echo", "shared")
        child = os.fork()
        if child:
            os.waitpid(child, 0)
        print(job.result())
    """
    assert farm.cli(farm.write("forks.py", script), program=PYTHON).stdout == "shared\n" * 2


def test_a_client_that_is_dropped_takes_its_thread_with_it(farm):
    start(farm).connect()
    before = set(threading.enumerate())
    job = Client().submit("work.py:echo", 1)
    assert job.result() == 1 and set(threading.enumerate()) - before
    del job
    until(lambda: set(threading.enumerate()) <= before)


def test_keywords_reach_the_function_and_a_submission_key_makes_one_job(farm):
    client = start(farm)
    jobs = [client.submit("work.py:echo", n, key="k", function="f") for n in range(2)]
    assert jobs[1].result() == ((1,), {"key": "k", "function": "f"})
    assert len({client.submit("work.py:pid", submission_key="k").id for _ in range(2)}) == 1


def test_what_no_worker_could_run_is_refused_at_submit_with_the_way_out(farm, monkeypatch):
    client = start(farm)
    path = farm.write("changing.py", "def answer():\n    return 1\n")
    spec = importlib.util.spec_from_file_location("changing", path)
    monkeypatch.setitem(sys.modules, "changing", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert client.submit(module.answer).result() == 1
    path.write_text("def answer():\n    return 2\n")
    refusals = {
        "list is not a function": lambda: client.submit([]),
        "changed since it was imported.*Reload": lambda: client.submit(module.answer),
        'no pool "nope". It has: default': lambda: client.submit(abs, 1, pool="nope"),
        'no pool "no". It has: default': lambda: client.executor("no"),
        "`retries` is -1": lambda: client.submit(abs, 1, retries=-1),
        "`timeout` is 0": lambda: client.submit(abs, 1, timeout=0),
        "soon": lambda: client.submit(abs, 1, timeout="soon"),
        "priority": lambda: client.submit(abs, 1, priority="high"),
        "list of words": lambda: client.exec("make bench"),
        "no job 99": lambda: client.job(99),
    }
    for message, attempt in refusals.items():
        with pytest.raises(UsageError, match=message):
            attempt()
    assert len(client.jobs()) == 1


def test_a_scripts_own_function_works_under_a_guard_and_is_an_error_without(farm):
    script = """
        from metewand_daemon import Client
        from metewand_worker import fan_out

        def count(depth):
            return sum(fan_out(count, [depth - 1] * 2)) if depth else 1

        if {condition}:
            with Client() as farm:
                print(farm.submit(count, 3).result(), *farm.executor().map(count, [1, 2]))
    """
    guarded = farm.write("guarded.py", script.format(condition='__name__ == "__main__"'))
    assert farm.cli(guarded, program=PYTHON).stdout == "8 2 4\n"
    assert farm.cli("-m", "guarded", program=PYTHON).stdout == "8 2 4\n"
    unguarded = farm.write("unguarded.py", script.format(condition=True))
    said = farm.cli(unguarded, program=PYTHON, status=1).stderr
    assert 'if __name__ == "__main__":' in said.splitlines()[-1]
    assert len(farm.client().jobs()) == 3


def test_following_output_gives_each_byte_once_as_it_is_written(farm):
    client = start(farm)
    client.pause()
    job = client.submit("work.py:talk")
    assert output_of(job) == b""
    pieces = job.output(follow=True)
    client.unpause()
    seen = b""
    while seen != b"before\n":
        seen += next(pieces).data
    assert job.state == "running" and output_of(job) == seen
    release("talker")
    assert b"".join(piece.data for piece in pieces) == b"after\n"
    assert output_of(job) == b"before\nafter\n"


def test_the_gauges_are_in_a_versioned_overview_and_in_prometheus(farm):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    client = start(farm)
    farm.configure(f"metrics = {port}\n[pools.default]\nsize = 1\nqueue = 2\n[pools.'a\"b']")

    def get(path):
        web = HTTPConnection("127.0.0.1", port)
        web.request("GET", path)
        with web.getresponse() as response:
            return response.status, response.read().decode()

    idle = client.overview()
    assert client.overview(idle) is idle
    client.submit("work.py:catch_at_wait", 5).result()
    client.submit("work.py:queue_one_and_hold")
    holder("parent")
    assert client.overview(idle).version > idle.version
    samples = [
        sample
        for family in text_string_to_metric_families(get("/metrics")[1])
        for sample in family.samples
    ]
    assert {sample.labels["pool"] for sample in samples} == {"default", 'a"b'}
    assert {it.name: it.value for it in samples if it.labels["pool"] == "default"} == {
        "metewand_pool_size": 1,
        "metewand_pool_active": 1,
        "metewand_pool_queue_depth": 1,
        "metewand_pool_queue_capacity_remaining": 1,
        "metewand_pool_completed_tasks_total": 1,
        "metewand_pool_caller_run_fallbacks_total": 3,
        "metewand_pool_reclaimed_total": 2,
        "metewand_pool_refused_to_nest_total": 0,
    }
    assert get("/")[0] == 404
    listening = [it for it in psutil.Process(farm.pid).net_connections() if it.status == "LISTEN"]
    assert [tuple(it.laddr) for it in listening] == [("127.0.0.1", port)]


def test_settings_that_mean_nothing_are_refused_and_no_port_is_open_by_default(farm):
    for settings in ('queue = "unbounded"\nsaturation = "caller_runs"', 'saturation = "none"'):
        with pytest.raises(ConfigurationError, match=r"pools\.default: .*saturation"):
            start(farm, 1, settings).connect()
    start(farm).connect()
    assert not psutil.Process(farm.pid).net_connections()
