"""How a command is ended early."""

from tests.harness import is_gone, until

# The shell dies of SIGTERM at once. Its children, one in a session of its own, need longer.
TREE = """
    sh tidy.sh near &
    setsid sh tidy.sh far &
    wait
"""
TIDY = """
    trap 'until [ -e go ]; do touch $1.asked; sleep 0.01; done; echo $1 tidied; exit' TERM
    touch $1.ready
    while :; do sleep 0.01; done 2>/dev/null
"""


def test_a_commands_whole_tree_may_clean_up_and_is_killed_if_it_does_not(farm):
    farm.write("tidy.sh", TIDY)

    def exist(*names):
        return all((farm.project / name).exists() for name in names)

    for ending, state in (("cancel", "cancelled"), ("stop", "interrupted")):
        for name in ("go", "near.ready", "far.ready", "near.asked", "far.asked"):
            (farm.project / name).unlink(missing_ok=True)
        job = farm.json("exec", "sh", "-c", TREE)["job"]
        until(lambda: exist("near.ready", "far.ready"))
        ender = farm.popen(*(("cancel", job) if ending == "cancel" else ("daemon", "stop")))
        until(lambda: exist("near.asked", "far.asked"))
        farm.write("go", "")
        assert ender.wait() == 0
        job = farm.client().job(job)
        said = b"".join(piece.data for piece in job.output())
        assert sorted(said.splitlines()) == [b"far tidied", b"near tidied"] and job.state == state

    stubborn = "(trap '' TERM; setsid sleep 600 & echo $!; wait) & wait"
    job = farm.client().exec(["sh", "-c", stubborn], timeout=0.5)
    assert job.wait().failure.code == "timeout" and is_gone(int(next(job.output()).data))
