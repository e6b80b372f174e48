"""A daemon whose C library, like musl, gives ZeroMQ no name for a Unix socket's peer."""

import getpass
import subprocess

import pytest

from tests.harness import until
from tests.system.service.work import words


@pytest.fixture
def like_musl(farm):
    source = farm.write("shim.c", "int getnameinfo() { return -6; /* EAI_FAMILY */ }")
    try:
        subprocess.run(["cc", "-shared", "-fPIC", "-o", "shim.so", source], check=True)
    except FileNotFoundError:
        pytest.skip("needs a C compiler")
    return {"LD_PRELOAD": "/proc/self/cwd/shim.so"}


def test_a_private_daemon_works(farm, like_musl):
    daemon = farm.serve(env=like_musl)
    assert farm.json("exec", "--wait", "--", "true")["user"] == getpass.getuser()
    assert farm.json("daemon", "stop")["pid"] == daemon.pid


def test_a_daemon_for_a_group_says_that_it_is_unsupported(farm, like_musl):
    farm.configure('access = "group"')
    farm.popen("daemon", "serve", env=like_musl)
    until((farm.state / "daemon.sock").exists)
    assert "unsupported on musl" in words(farm.cli("jobs", status=4).stderr)
