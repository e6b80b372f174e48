"""A client that asks for much at once keeps its session, also if it reads slowly."""

import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import zmq

from metewand_daemon.client import tasks
from metewand_daemon.protocol import requests
from tests.harness import until
from tests.system.service.work import Work

VALUE_BYTES = 250_000  # which still travel inside a reply
MANY = 800  # of those are far more than a session may leave unread


@pytest.fixture
def slow_reader(farm):
    """A session that takes in nothing until the test reads."""
    Work(farm)
    farm.client().connect()
    with zmq.Context() as context, context.socket(zmq.DEALER) as raw:
        raw.linger, raw.rcvhwm, raw.rcvtimeo = 0, 1, 60_000
        raw.connect("ipc://../state/daemon.sock")
        send(raw, requests.Hello(protocol=1))
        receive(raw)
        yield raw


def send(raw, request):
    raw.send(msgspec.msgpack.encode(request))


def receive(raw):
    while (message := msgspec.msgpack.decode(raw.recv()))["type"] == "ping":
        pass
    assert message["type"] != "error", message
    return message


def test_many_threads_download_a_large_result_at_once(farm):
    Work(farm)
    client = farm.client()
    job, session = client.submit("bench.py:blob", 12 << 20), client.connect()
    together = threading.Barrier(128, job.wait)

    def read(_):
        together.wait()
        return len(job.result())

    with ThreadPoolExecutor(128) as threads:
        assert set(threads.map(read, range(128))) == {12 << 20}
    assert client.connect() is session


@pytest.mark.parametrize("ask", [requests.WaitJob, requests.ReadOutput])
def test_large_replies_are_made_no_faster_than_they_are_read(farm, slow_reader, ask):
    farm.write(
        "loud.py", f"def both():\n    print('x' * {VALUE_BYTES})\n    return bytes({VALUE_BYTES})"
    )
    client = farm.client()
    job = client.submit("loud.py:both")
    job.wait()
    for _ in range(MANY):
        send(slow_reader, ask(id=1, job=job.id))
    for _ in range(MANY // 4):  # the daemon has time to make them all
        job.info()
    assert all(receive(slow_reader)["value"] for _ in range(MANY))


def test_the_values_of_calls_wait_on_disk_for_a_client_that_is_far_behind(farm, slow_reader):
    client = farm.client()
    runtime, function = tasks.register(client.connect(), "bench.py:blob")
    stored = client.connect().ask(requests.Download(name=runtime, offset=0), bytes)
    slow_reader.send(
        msgspec.msgpack.encode({"type": "register_runtime", "runtime": msgspec.Raw(stored)})
    )
    receive(slow_reader)
    arguments = tasks.send_arguments(client.connect(), [60_000], {})  # a worker sends it inline
    calls = [requests.Call(n, runtime, function, arguments, "default") for n in range(2500)]
    send(slow_reader, requests.Calls(calls=calls))
    until(lambda: farm.gauges().completed_tasks == len(calls))
    values = []
    while len(values) < len(calls):
        values += (type(answer[1]) for answer in receive(slow_reader)["answers"])
    assert set(values) == {bytes, dict}
