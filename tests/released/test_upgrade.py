"""Today's client finds a daemon of the release still running."""

from tests.harness import has_stopped


def test_it_says_how_to_stop_that_and_then_takes_its_jobs_over(farm, release):
    released = {"env": {"PYTHONPATH": str(release)}}
    farm.cli("pause", **released)
    job = farm.json("exec", "--", "true", **released)["job"]
    refusal = " ".join(farm.cli("jobs", status=4).stderr.split())
    assert "0.1.0" in refusal and "metewand daemon stop" in refusal

    assert has_stopped(farm.json("daemon", "stop")["pid"])
    farm.cli("unpause")
    assert farm.client().job(job).result() == 0
