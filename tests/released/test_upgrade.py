"""Today's client finds a daemon of the release still running."""

from tests.harness import has_stopped, until


def test_one_that_started_on_demand_is_replaced_once_it_has_no_job(farm, release):
    released = {"env": {"PYTHONPATH": str(release)}}
    farm.cli("pause", **released)
    job = farm.json("exec", "--", "true", **released)["job"]
    old = farm.json("daemon", "status")["pid"]
    assert "0.1.0" in farm.cli("jobs", status=4).stderr

    farm.cli("cancel", job, **released)
    assert farm.client().job(job).state == "cancelled"
    assert has_stopped(old)


def test_one_in_the_foreground_stays(farm, release):
    daemon = farm.popen("daemon", "serve", env={"PYTHONPATH": str(release)})
    until((farm.state / "daemon.sock").exists)
    assert "0.1.0" in farm.cli("jobs", status=4).stderr
    assert farm.json("daemon", "stop")["pid"] == daemon.pid
