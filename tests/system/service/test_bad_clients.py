"""A malformed, oversized, flooding or deaf client costs only itself, under a cap on memory."""

import contextlib
import copy
import random
import resource
import socket

import msgspec
import pytest
import zmq

from metewand_daemon.client import tasks
from metewand_daemon.client.runs import bundle_run
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import ExecSpec, Parcel, Runtime, Submission, TaskSpec
from metewand_daemon.protocol.run_request import make_request
from metewand_worker.version import PROTOCOL_VERSION
from tests.system.service.work import Work

encode, decode = msgspec.msgpack.encode, msgspec.msgpack.decode

MEMORY_CAP = 1 << 30
HELLO = encode(requests.Hello(id=1, protocol=PROTOCOL_VERSION))
GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"NULL".ljust(52, b"\0")
ODDITIES = [
    *(None, True, 0, -1, 2**31, 2**63, 2**64 - 1, -(2**63), 1.5, 1e308, float("nan"), float("inf")),
    *("", "1", "\0", "..", "\x1b[2J", "é" * 5000, "9" * 30, "0" * 64, b"", b"\xff\xfe"),
    *([], [[]], [""], [0], {}, {"": ""}, {"a": None}),
]


class Scene:
    """A daemon whose queue is paused, so that no mangled command is ever run."""

    def __init__(self, farm, context):
        Work(farm)
        farm.configure('max_message_size = "8 MiB"')
        self.daemon = farm.serve()
        self.client = farm.client(start=False)
        self.witness = self.client.submit("bench.py:echo", bytes(1 << 20))
        self.witness.result()
        self.client.pause()
        self._context = context
        resource.prlimit(self.daemon.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    def connect(self):
        raw = self._context.socket(zmq.DEALER)
        raw.rcvtimeo, raw.sndhwm, raw.rcvhwm, raw.reconnect_ivl = 60_000, 0, 1, -1
        raw.connect("ipc://../state/daemon.sock")
        raw.send(HELLO)
        assert receive(raw)["type"] == "reply"
        return raw

    def others_are_served(self):
        return self.daemon.poll() is None and self.witness.result() == bytes(1 << 20)


@pytest.fixture
def scene(farm):
    context = zmq.Context()
    yield Scene(farm, context)
    context.destroy(linger=0)


def receive(raw):
    while (message := decode(raw.recv()))["type"] == "ping":
        pass
    return message


def valid_requests(scene):
    connection = scene.client.connect()
    runtime, function = tasks.register(connection, "bench.py:echo")
    arguments = tasks.send_arguments(connection, [1], {})
    run = bundle_run(make_request(), scene.client.connect).upload(connection)
    task = TaskSpec(runtime=runtime, function=function, arguments=arguments, timeout=1)
    sources = run.implementations["a"].sources
    return [
        *(requests.Submit(jobs=[Submission(spec=spec)]) for spec in (run, run, run, task)),
        requests.Submit(jobs=[Submission(spec=ExecSpec(command=["true"], variables={"A": "b"}))]),
        requests.RegisterRuntime(runtime=Runtime(sources=sources)),
        requests.Calls(calls=[requests.Call(1, runtime, function, arguments, "default")]),
        requests.FindMissing(digests=[runtime]),
        requests.PutBlobs(contents=[b"x"]),
        requests.Upload(name="p", offset=0, data=b"x"),
        requests.KeepParcel(parcel=Parcel(name="p", size=1)),
        requests.Download(name=runtime, offset=0),
        requests.Discard(name="p"),
        requests.Withdraw(numbers=[1]),
        requests.GetJob(),
        requests.ListJobs(states=["queued"], before="5"),
        requests.WaitJobs(jobs=["1"]),
        requests.GetOverview(),
        requests.Cancel(job="2"),
        requests.Resume(job="2"),
        *(kind(job="1") for kind in (requests.WaitJob, requests.GetRun, requests.ReadEvents)),
        *(kind(job="1") for kind in (requests.ReadAttempts, requests.ReadOutput)),
    ]


def mutate(value, chance):
    """Changes one place, which may lie inside a run's encoded manifest."""
    if isinstance(value, bytes) and len(value) > 200:
        codec = msgspec.json if value.startswith(b"{") else msgspec.msgpack
        return codec.encode(mutate(codec.decode(value), chance))
    if not value or not isinstance(value, dict | list) or chance.random() < 0.05:
        alike = [each for each in ODDITIES if type(each) is type(value)]
        return chance.choice(alike if value is not None and chance.random() < 0.8 else ODDITIES)
    value = copy.copy(value)
    places = list(value) if isinstance(value, dict) else range(len(value))
    weights = [len(encode(value[place])) ** 0.5 for place in places]
    (place,) = chance.choices(places, weights)
    if chance.random() < 0.05:
        del value[place]
    else:
        value[place] = mutate(value[place], chance)
    return value


def scramble(message, chance):
    at = chance.randrange(len(message))
    piece = chance.choice([chance.randbytes(1), b"\xdd\xff\xff\xff\xff", b"\xdf\x7f\xff\xff\xff"])
    return message[:at] + piece + message[at + chance.choice([0, 1, 1, 9999]) :]


def test_mangled_requests_get_only_clear_refusals(scene):
    chance, raw = random.Random(1), scene.connect()
    samples = [decode(encode(request)) | {"id": 7} for request in valid_requests(scene)]
    marker, answers = encode(requests.GetJob(id=424242, job="1")), []
    for turn in range(1500):
        sample = chance.choice(samples)
        is_typed = chance.random() < 0.75
        raw.send(encode(mutate(sample, chance)) if is_typed else scramble(encode(sample), chance))
        if turn % 50 == 49:
            raw.send(marker)
            while (answer := receive(raw)).get("id") != 424242:
                answers.append(answer)
    raw.send_multipart([marker, marker])
    raw.send(b"\x91" * 100_000)
    refusals = [answer for answer in answers if answer["type"] == "error"]
    assert 500 < len(refusals) < len(answers) - 100  # so it reached the handlers as well
    assert [each for each in refusals if each["code"] in ("internal", "storage")] == []
    assert scene.others_are_served()


def test_raw_bytes_and_oversized_messages_end_only_their_own_connection(scene):
    chance = random.Random(2)
    ready = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
    frames = b"\x04%c%s\0%c%s" % (len(ready), ready, len(HELLO), HELLO)
    streams = [chance.randbytes(chance.randrange(1, 300)) for _ in range(100)]
    streams += [scramble(GREETING + frames, chance) for _ in range(300)]
    streams += [b"\x01\x00%c\0%s" % (len(HELLO) + 1, HELLO)]  # the oldest framing
    streams += [GREETING + frames + b"\x02" + (2**62).to_bytes(8)]
    with contextlib.ExitStack() as still_open:
        for stream in streams:
            plain = still_open.enter_context(socket.socket(socket.AF_UNIX))
            plain.connect("../state/daemon.sock")
            plain.sendall(stream)
        assert scene.others_are_served()

    raw = scene.connect()
    with raw.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        raw.send(bytes(9 << 20))
        assert monitor.poll(60_000)
        raw.disable_monitor()

    raw = scene.connect()
    raw.send(encode(requests.PutBlobs(contents=[b""] * 4_000_000)))
    assert "length" in receive(raw)["message"]
    assert scene.others_are_served()


def test_a_flood_is_refused_and_a_client_that_stops_reading_is_told_so_later(scene):
    queued, flood = scene.client.exec(["true"]), scene.connect()
    for number in range(1, 20_000):
        flood.send(encode(requests.WaitJob(id=number, job=queued.id)))
    assert scene.others_are_served()
    assert "requests under way" in receive(flood)["message"]
    flood.close(0)

    connection, deaf = scene.client.connect(), scene.connect()
    (digest,) = connection.ask(requests.PutBlobs(contents=[bytes(2 << 20)]), list[str])
    run = Submission(spec=bundle_run(make_request(), scene.client.connect).upload(connection))
    deaf.send(encode(requests.Submit(id=1, jobs=[run], attached=True)))
    (attached,) = receive(deaf)["value"]
    for number in range(1, 4000):  # 8 GiB of replies
        deaf.send(encode(requests.Download(id=number, name=digest, offset=0)))
    assert scene.others_are_served()
    assert scene.client.job(attached).wait().state == "interrupted"  # its session has ended
    while (answer := receive(deaf))["type"] == "reply":
        assert len(answer["value"]) == 2 << 20
    assert "unread" in answer["message"] or "no session" in answer["message"]

    slow = scene.connect()
    for number in range(1, 101):
        slow.send(encode(requests.Download(id=number, name=digest, offset=3 << 19)))
    assert scene.others_are_served()
    assert sorted(receive(slow)["id"] for _ in range(100)) == list(range(1, 101))
