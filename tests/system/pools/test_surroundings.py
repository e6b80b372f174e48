"""What work inherits from the program that submits it, and which workers serve that program."""

import json
import os
import signal
import sys

import pytest

from tests.harness import Farm, is_gone, until

PYTHON = [sys.executable]
LOOK = """
    import argparse, atexit, json, os, resource, sys
    from pathlib import Path
    from metewand_worker import fan_out

    parser = argparse.ArgumentParser()
    parser.add_argument("--level")
    OPTIONS = parser.parse_args()
    os.environ["LOADED_AS"] = __name__
    CALLS = []

    def look(_=None):
        import late
        os.umask(mask := os.umask(0))
        return {
            "variables": {k: v for k, v in os.environ.items() if not k.startswith("METEWAND_")},
            "settings": [mask, sorted(os.sched_getaffinity(0)), os.nice(0)],
            "files": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
            "program": [OPTIONS.level, sys.argv, __file__, late.__file__],
            "beside": sorted(path.name for path in Path(__file__).parent.glob("*.csv")),
        }

    def meddle():
        look()
        os.environ["OF_A_TASK"] = "1"
        del os.environ["DRY_RUN"]
        CALLS.append(1)
        atexit.register(Path(f"left-{os.getpid()}").touch)
        return os.getpid(), len(CALLS)

    def children():
        return fan_out(look, range(3))

    if __name__ == "__main__":
        from metewand_daemon import Client
        with Client() as farm, farm.executor(pool=os.environ.get("POOL", "default")) as pool:
            first = pool.submit(meddle).result()
            seen = [pool.submit(look).result(), farm.submit(look).result()]
            seen += farm.submit(children).result()
            added = farm.submit(look, env={"ADDED": "1"}).result()["variables"]["ADDED"]
        print(json.dumps([first, look(), seen, added]))
"""
MANIFEST = """
    version: 1
    name: token
    datasets: {none: {function: token_check.py:check}}
    problems: {check: {}}
    implementations: {check: {function: token_check.py:check}}
    experiments: [{name: all, problem: check, datasets: [none], implementations: [check],
                   measurement-repetitions: 1}]
"""


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("surroundings"))
    farm.configure("""
        [pools.default]
        size = 2
        [pools.warm]
        size = 1
        reuse = "user"
        [pools.brief]
        idle_time = "50 ms"
    """)
    farm.write("look.py", LOOK)
    farm.write("late.py", "import os\nos.environ['LATE'] = 'in a task'\nos.environ.pop('OLD', 0)")
    farm.write("table.csv", "")
    farm.cli("jobs", env={"HOME": "/of/the/first/client", "OF_THE_DAEMON": "1"})
    yield farm
    farm.close()


def run_look(farm, **variables):
    wrappers = ["nice", "prlimit", "--nofile=500:", "taskset", "-c", max(os.sched_getaffinity(0))]
    variables |= {"DRY_RUN": "1", "OLD": "1", "HOME": str(farm.root), "NOT_TEXT": "\udcff"}
    words = *wrappers[1:], *PYTHON, "look.py", "--level", 3
    return json.loads(farm.cli(*words, program=wrappers[:1], env=variables, umask=0o027).stdout)


def test_a_task_sees_what_its_program_does_and_its_workers_end_with_that_program(farm):
    for _ in range(2):
        (pid, calls), own, seen, added = run_look(farm)
        variables = (own.pop("variables") | {"LOADED_AS": "__mp_main__"}).items()
        assert [dict(each.pop("variables").items() ^ variables) for each in seen] == [{}] * 5
        assert seen == [own] * 5 and added == "1"
        assert own["beside"] == ["table.csv"] and ("LATE", "in a task") in variables
        assert calls == 1, "it got the globals of the run before"
        until(lambda: not farm.workers())
        assert (farm.project / f"left-{pid}").exists(), "its atexit handlers did not run"


def test_a_pool_can_keep_a_users_workers_warm_and_idle_ones_retire(farm):
    (first, _), (second, calls) = (run_look(farm, POOL="warm")[0] for _ in range(2))
    assert (second, calls) == (first, 2)
    pid = farm.client().submit(os.getpid, pool="brief").result()
    until(lambda: is_gone(pid))


def test_a_command_gets_its_callers_environment_and_settings(farm):
    script = 'echo "$CFLAGS $HOME $A $B [$OF_THE_DAEMON] $(umask)"'
    words = "exec", "--wait", "--env", "A=x=y", "--env", "B", "--", "sh", "-c", script
    done = farm.cli(*words, env={"CFLAGS": "-O3", "HOME": "/mine", "B": "b"}, umask=0o027)
    assert done.stdout == "-O3 /mine x=y b [] 0027\n"
    assert "Export it" in farm.cli("exec", "--env", "UNSET", "--", "true", status=2).stderr


def test_secrets_survive_a_restart_in_one_file_and_leave_no_trace_after_their_jobs(farm):
    secret = os.urandom(16).hex()
    check = "import os\ndef check(*_): assert os.environ['TOKEN'][::-1] == open({!r}).read()\n"
    farm.write("token_check.py", check.format(str(farm.write("reversed", secret[::-1]))))
    farm.write("metewand.yaml", MANIFEST)

    def holders():
        files = (path for path in farm.state.rglob("*") if path.is_file())
        return [path for path in files if secret.encode() in path.read_bytes()]

    farm.cli("pause")
    env = {"env": {"TOKEN": secret}}
    script = "from metewand_daemon import Client\n"
    script += "print(*(Client().submit('token_check.py:check').id for _ in range(3)))"
    jobs = farm.cli("-c", script, program=PYTHON, **env).stdout.split()
    (shared,) = holders()
    assert shared.stat().st_mode & 0o077 == 0
    command = *PYTHON, "-Bc", "import token_check; token_check.check()"
    jobs.append(farm.json("exec", "--", *command, **env)["job"])
    jobs.append(farm.json("run", "--detach", "--env", "TOKEN", **env)["job"])
    farm.client().job(
        run := farm.json("run", "--detach", "--env", "TOKEN", **env)["job"]
    ).interrupt()
    os.kill(pid := farm.pid, signal.SIGKILL)
    until(lambda: farm.pid != pid)
    farm.cli("unpause")
    assert [info.state for info in farm.client().wait(jobs)] == ["succeeded"] * 5
    assert holders() == []

    assert "--env TOKEN" in farm.cli("resume", run, status=2).stderr
    assert farm.json("resume", run, **env)["state"] == "succeeded"
    assert (
        next(farm.client().job(run).attempts()).context.environment.variables["TOKEN"] == "(hidden)"
    )
    assert holders() == []
