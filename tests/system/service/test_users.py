"""The service as an unprivileged user, and other users as its clients. Their ids have no names."""

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest

import metewand_daemon
from tests.harness import Farm, until
from tests.system.service.work import Work, words

# The limit on processes counts all of a user's, so two test runs at once must not share one.
FIRST_USER = 50_000 + 4 * (os.getpid() % 2500)
SERVICE, MEMBER, COLLEAGUE, OUTSIDER = range(FIRST_USER, FIRST_USER + 4)
SYSTEM_PYTHON = "/usr/bin/python3"

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become other users")


class Machine(Farm):
    """Lies directly in /tmp, since pytest's own directories are closed to other users."""

    def environment_of(self, user):
        """A virtual environment that borrows this checkout and its dependencies."""
        path = self.root / f"home{user}" / "venv"
        subprocess.run([SYSTEM_PYTHON, "-m", venv.__name__, "--without-pip", path], check=True)
        (packages,) = path.glob("lib/*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        for package in ("metewand_daemon", "metewand_worker"):
            (packages / package).symlink_to(Path(metewand_daemon.__file__).parents[1] / package)
        os.chown(path.parent, user, user)
        return path

    def become(self, user, **variables):
        home = self.root / f"home{user}"
        return {
            "program": [home / "venv/bin/python", "-P", "-m", "metewand_daemon"],
            "user": user,
            "group": user,
            "extra_groups": [] if user == OUTSIDER else [SERVICE],
            "env": {"HOME": str(home), "METEWAND_SOCKET": f"{self.root}/run/daemon.sock"}
            | variables,
        }


@pytest.fixture(scope="module")
def machine():
    root = Path(tempfile.mkdtemp(prefix="metewand-users-", dir="/tmp"))
    root.chmod(0o755)
    machine = Machine(root)
    daemon = None
    try:
        try:
            machine.environment_of(SERVICE)
            machine.cli("daemon", "stop", **machine.become(SERVICE))
        except (OSError, subprocess.CalledProcessError, AssertionError):
            pytest.skip(f"other users can't run this checkout with {SYSTEM_PYTHON}")
        for user in (MEMBER, COLLEAGUE, OUTSIDER):
            machine.environment_of(user)
        for directory in (machine.state, root / "run"):  # as systemd makes them
            directory.mkdir(exist_ok=True)
            directory.chmod(0o750)
            os.chown(directory, SERVICE, SERVICE)
        machine.configure('access = "group"\npools.warm = {size = 3, reuse = "user"}')
        machine.variables["METEWAND_MACHINE_LOCK"] = str(root / "run/machine.lock")
        daemon = machine.popen("daemon", "serve", umask=0o007, **machine.become(SERVICE))
        until((root / "run/daemon.sock").exists)
        yield machine
    finally:
        if daemon:
            daemon.terminate()
            assert "Traceback" not in daemon.communicate()[1]
        shutil.rmtree(root)


def test_a_member_runs_from_its_own_environment_and_learns_how_to_open_a_closed_one(machine):
    Work(machine)
    for name in ("calls", "generated"):
        (machine.root / name).touch()
        os.chown(machine.root / name, SERVICE, SERVICE)
    home, member = machine.root / f"home{MEMBER}", machine.become(MEMBER)
    home.chmod(0o700)
    refusal = words(machine.cli("run", status=4, **member).stderr)
    assert f"setfacl -m u:{SERVICE}:x {home}" in refusal

    home.chmod(0o711)
    result = machine.json("run", **member)
    assert (result["state"], result["user"]) == ("succeeded", str(MEMBER))
    machine.write("who.py", "import os, sys\ndef am_i(): return [os.getuid(), sys.prefix]")
    value = machine.json("submit", "who.py:am_i", "--wait", **member)["value"]
    assert value == [SERVICE, str(home / "venv")]


def test_other_peoples_jobs_are_touched_only_with_any_user(machine):
    member, colleague = machine.become(MEMBER), machine.become(COLLEAGUE)
    job = machine.json("exec", "--", "sleep", "600", **colleague)["job"]
    for refused in (["cancel", job], ["priority", job, 1], ["retry", job]):
        assert "--any-user" in machine.cli(*refused, status=2, **member).stderr
    assert machine.json("cancel", "--all", **member)["cancelled"] == []
    assert machine.json("cancel", job, "--any-user", **member)["state"] == "cancelled"
    machine.cli("clean", "--older-than", "0s", **member)
    assert json.dumps(job) in machine.cli("jobs", "--output", "json", **member).stdout
    assert machine.json("clean", "--older-than", "0s", "--any-user", **member)["jobs"] == 1


def test_an_outsider_is_refused_and_not_even_a_member_reads_the_store(machine):
    refusal = machine.cli("exec", "--", "true", status=4, **machine.become(OUTSIDER))
    assert "Ask to be added to" in words(refusal.stderr)
    reader = machine.become(MEMBER) | {"program": ["cat"]}
    machine.cli(machine.state / "store.sqlite3", status=1, **reader)


def test_a_directory_that_another_user_owns_is_refused_by_daemon_and_client(machine):
    theirs = machine.root / "theirs"
    theirs.mkdir()
    theirs.chmod(0o777)
    os.chown(theirs, OUTSIDER, OUTSIDER)
    member = machine.become(MEMBER, METEWAND_SOCKET="", METEWAND_STATE_DIR=str(theirs))
    assert "another user" in words(machine.cli("daemon", "serve", status=78, **member).stderr)
    assert "another user" in words(machine.cli("jobs", status=4, **member).stderr)
    assert list(theirs.iterdir()) == []


def test_nobody_delivers_attempts_into_another_users_job(machine):
    job = machine.json("exec", "--", "true", **machine.become(COLLEAGUE))["job"]
    script = f"""
from metewand_daemon import Client
from metewand_daemon.protocol.requests import Deliver
client = Client()
client.connect().tell(Deliver(job="{job}", delivery=b""))
"""
    member = machine.become(MEMBER)
    member["program"] = [member["program"][0], "-P", "-c", script]
    assert f"belongs to {COLLEAGUE}" in machine.cli(status=1, **member).stderr


def test_out_of_processes_the_pool_goes_on_with_the_workers_that_it_has(machine):
    state = machine.root / f"home{OUTSIDER}/state"
    state.mkdir()
    (state / "config.toml").write_text("[pools.default]\nsize = 24")
    os.chown(state, OUTSIDER, OUTSIDER)
    lock = {"METEWAND_MACHINE_LOCK": str(state.parent / "machine.lock")}
    user = machine.become(OUTSIDER, METEWAND_SOCKET="", METEWAND_STATE_DIR=str(state), **lock)
    limited = user | {"program": ["prlimit", "--nproc=22", *user["program"]]}
    script = """
import time
from metewand_daemon import Client
with Client(start=False) as farm:
    assert list(farm.results(farm.submit_many(time.sleep, [0.02] * 60))) == [None] * 60
    assert farm.submit(bytes, 1 << 20).result() == bytes(1 << 20)
    assert farm.exec(["true"]).result() == 0
"""
    daemon = machine.popen("daemon", "serve", **limited)
    try:
        until((state / "daemon.sock").exists)
        machine.cli(**user | {"program": [user["program"][0], "-P", "-c", script]})
        machine.cli("time", "true", "sleep 0", "--runs", 12, **user)  # which starts spare workers
    finally:
        daemon.terminate()
    log = daemon.communicate()[1]
    assert "go on with those that they have" in log and "Traceback" not in log


def test_time_gives_another_users_daemon_its_input_but_only_the_usual_variables(machine):
    member = machine.become(MEMBER, TOKEN="secret", TZ="UTC+3")
    script = 'echo "[$TOKEN] $TZ $HOME $(cat)"'
    with machine.write("input", "input").open() as stdin:
        machine.cli("time", "--shell", script, "--runs", 1, stdin=stdin, **member)
    logged = machine.cli("logs", **member).stdout
    assert f"[] UTC+3 {machine.state}/homes/{MEMBER} input" in logged


def test_a_client_loads_no_pickle_from_another_users_daemon_unless_it_trusts_it(machine):
    script = """
import os, sys
from metewand_daemon import Client, TaskError
from metewand_daemon.errors import UsageError

MARK = sys.argv[1]

class Marker(Exception):
    def __reduce__(self): return os.mkdir, (MARK,)

def give(): return [Marker("given")]
def throw(): raise Marker("thrown")

farm = Client()
job, pool = farm.submit(give), farm.executor()
assert farm.submit(len, {1, 2}).result() == 2 and job.preview() == "[Marker('given')]"
assert type(pool.submit(int, "x").exception()) is ValueError
for ended in (job, pool.submit(give), farm.submit(throw), pool.submit(throw)):
    try:
        sys.exit(f"loaded {ended.result()}")
    except (UsageError, TaskError) as error:
        assert "trust=True" in str(error) or str(error) == "Marker: thrown"
assert not os.path.exists(MARK)
Client(trust=True).job(job.id).result()
assert os.path.exists(MARK)
"""
    member, home = machine.become(MEMBER), machine.root / f"home{MEMBER}"
    member["program"] = [member["program"][0], "-P", "-c", script]
    machine.cli(home / "loaded", **member)


def test_members_share_no_globals_home_or_variables_even_where_workers_are_reused(machine):
    machine.write(
        "mine.py",
        """
        import os
        from pathlib import Path
        CALLS = []
        def look():
            CALLS.append(1)
            Path.home().joinpath(os.environ.get("NOTE", "none")).touch()
            return [len(CALLS), os.listdir(Path.home()), os.environ.get("TOKEN")]
        """,
    )

    def look(user, *words):
        options = machine.become(user, TOKEN=f"of {user}", NOTE=f"by {user}")
        options["program"] = machine.become(SERVICE)["program"]  # so that only the user differs
        words = "submit", "mine.py:look", "--pool", "warm", "--wait", *words
        calls, files, token = machine.json(*words, **options)["value"]
        return calls, set(files), token

    assert look(MEMBER) == (1, {"none"}, None)
    assert look(MEMBER) == (2, {"none"}, None)
    assert look(COLLEAGUE) == (1, {"none"}, None)
    given = look(MEMBER, "--env", "NOTE", "--env", "TOKEN")
    assert given == (1, {"none", f"by {MEMBER}"}, f"of {MEMBER}")
    assert look(COLLEAGUE)[1:] == ({"none"}, None)
    words = "exec", "--wait", "--", "sh", "-c", 'ls "$HOME"; echo "[$TOKEN]"'
    assert machine.cli(*words, **machine.become(COLLEAGUE, TOKEN="x")).stdout == "none\n[]\n"
