"""Remote clients on a link that is slow, or cut. Heartbeats and patience are scaled down."""

import contextlib
import sys

import pytest

from metewand_daemon import Client, DaemonUnavailable
from metewand_daemon.protocol import keys, liveness
from tests.system.service.slow_link import SlowLink
from tests.system.service.work import Work, free_port

SCALED = {"HEARTBEAT_SECONDS": 0.05, "DAEMON_SILENCE_SECONDS": 1, "CLIENT_SILENCE_SECONDS": 1}
METEWAND = f"""
from metewand_daemon import cli
from metewand_daemon.protocol import liveness
vars(liveness).update({SCALED})
cli.main()
"""


@pytest.fixture
def link(farm, monkeypatch):
    port, key = free_port(), keys.public_key(keys.ensure_secret_key(keys.client_key_path()))
    farm.configure(f'[remote]\nlisten = "127.0.0.1:{port}"\nallowed_clients = ["{key.hex()}"]')
    farm.serve(program=[sys.executable, "-c", METEWAND])
    secret = keys.read_secret_key(farm.state / keys.SERVER_KEY_NAME)
    monkeypatch.setenv("METEWAND_SERVER_KEY", keys.public_key(secret).hex())
    for name, seconds in SCALED.items():
        monkeypatch.setattr(liveness, name, seconds)
    with contextlib.closing(SlowLink(port, 500_000)) as link:
        yield link


def test_a_message_may_take_longer_than_either_end_waits_for_a_silent_peer(farm, link):
    Work(farm)
    with Client(link.address) as client:
        session = client.connect()
        assert client.submit("bench.py:echo", bytes(800_000)).result() == bytes(800_000)
        assert client.connect() is session


def test_both_ends_notice_a_cut_link(farm, link):
    Work(farm)
    with Client(link.address) as client:
        client.pause()
        run = client.run(attached=True)
        link.is_up.clear()
        with pytest.raises(DaemonUnavailable, match="nothing has come from it"):
            run.wait()
        assert farm.client().job(run.id).wait().state == "interrupted"
