"""A daemon of the release and one of today never share a state directory."""

import psutil
import pytest

from tests.harness import until


def test_each_version_refuses_to_start_beside_the_other_even_without_lock_files(farm, release):
    released = {"env": {"PYTHONPATH": str(release)}}
    old = farm.serve(**released)
    assert "already running" in farm.cli("daemon", "serve", status=4).stderr
    for path in (*farm.state.glob("*.lock"), *farm.state.glob("*.sock")):
        path.unlink()
    assert "already running" in farm.cli("daemon", "serve", status=4).stderr
    old.terminate()
    old.wait()

    farm.serve()
    (farm.state / "daemon.lock").unlink()
    until((farm.state / "daemon.lock").exists)
    assert "already running" in farm.cli("daemon", "serve", status=4, **released).stderr


@pytest.mark.parametrize("is_upgrade", [True, False])
def test_each_version_waits_for_the_others_warden(farm, release, is_upgrade):
    versions = [{"PYTHONPATH": str(release)}, {}]
    first, second = versions if is_upgrade else reversed(versions)
    daemon = farm.serve(env=first)
    (warden,) = psutil.Process(daemon.pid).children()
    warden.suspend()
    daemon.kill()
    daemon.wait()

    successor = farm.popen("daemon", "serve", env=second)
    with open("/proc/locks") as locks:

        def is_waiting():
            locks.seek(0)
            return any("->" in line and f" {successor.pid} " in line for line in locks)

        try:
            until(is_waiting)
        finally:
            warden.resume()
    if is_upgrade:
        until(lambda: farm.pid == successor.pid)
    else:
        assert "The store has format version" in successor.communicate()[1]
