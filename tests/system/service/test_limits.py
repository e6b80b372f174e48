"""Each limit is refused by its name, and a path in a snapshot stays in its directory."""

import msgspec
import pytest

from metewand_daemon.client.runs import bundle_run
from metewand_daemon.errors import LimitExceeded, UsageError
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import Runtime
from metewand_daemon.protocol.run_request import make_request
from metewand_worker.loading.sources import File, Sources
from tests.system.service.work import Work


def test_max_job_time_bounds_every_kind_of_job(farm):
    farm.configure('max_job_time = "300 ms"')
    work, client = Work(farm), farm.client()
    work.hold()
    jobs = [
        client.run(),
        client.submit("bench.py:task", timeout=600),
        client.exec(["sleep", "600"]),
    ]
    for job in jobs:
        failure = job.wait().failure
        assert failure.code == "timeout" and "max_job_time" in failure.message
    with client.executor() as executor:
        assert "max_job_time" in str(executor.submit("bench.py:task").exception())


def test_the_configured_limits_are_refused_by_name(farm):
    farm.configure("""
        max_queued_jobs = 3
        max_message_size = "4 MiB"
        max_snapshot_size = "10 KiB"
        max_output_size = "1 KiB"
        max_log_size = "1 KiB"
    """)
    Work(farm)
    client = farm.client()
    connection = client.connect()
    chatty = client.exec(["seq", "100000"])
    chatty.result()
    output = b"".join(piece.data for piece in chatty.output())
    assert (
        output.startswith(b"1\n2\n") and output.endswith(b"\n100000\n") and len(output) < 2 * 1100
    )

    assert client.submit("bench.py:echo", bytes(9 << 20)).result() == bytes(9 << 20)
    with pytest.raises(LimitExceeded, match="max_message_size"):
        connection.tell(requests.PutBlobs(contents=[bytes(5 << 20)]))

    farm.write("large.py", "def f(): pass\n" + "#" * 20_000)
    with pytest.raises(LimitExceeded, match="max_snapshot_size"):
        client.submit("large.py:f")
    (digest,) = connection.ask(requests.PutBlobs(contents=[bytes(20_000)]), list[str])
    runtime = Runtime(sources=Sources("", {"/large.py": File(digest)}))
    with pytest.raises(LimitExceeded, match="max_snapshot_size"):
        connection.tell(requests.RegisterRuntime(runtime=runtime))

    client.pause()
    first = client.exec(["true"], submission_key="first")
    with pytest.raises(LimitExceeded, match="max_queued_jobs"):
        client.submit_many("bench.py:echo", range(3))
    client.submit_many("bench.py:echo", range(2))
    with pytest.raises(LimitExceeded, match="max_queued_jobs"):
        client.exec(["true"])
    assert client.exec(["true"], submission_key="first").id == first.id
    assert len(client.jobs(states=["queued"])) == 3


def test_a_path_that_would_leave_its_directory_is_refused(farm):
    Work(farm)
    client = farm.client()
    connection = client.connect()
    (digest,) = connection.ask(requests.PutBlobs(contents=[b"x"]), list[str])
    for path in ("/../out", "/a/../../out", "out", "//out", "/a/", "/a\0"):
        runtime = Runtime(sources=Sources("", {path: File(digest)}))
        with pytest.raises(UsageError, match="is not an absolute path"):
            connection.tell(requests.RegisterRuntime(runtime=runtime))

    bundle = bundle_run(make_request(), client.connect)
    for path in ("../out", f"{farm.root}/out", "a/../../out", ""):
        files = {"noise": {path: File(digest)}}
        bundle.spec = msgspec.structs.replace(bundle.spec, dataset_files=files)
        with pytest.raises(UsageError, match="is not a relative path"):
            client.run(bundle)

    with pytest.raises(UsageError, match="digest"):
        connection.tell(requests.Download(name="../store.sqlite3", offset=0))
    runtime = Runtime(sources=Sources("", {"/a.py": File("../store.sqlite3")}))
    with pytest.raises(UsageError, match="digest"):
        connection.tell(requests.RegisterRuntime(runtime=runtime))
    assert client.jobs() == []
