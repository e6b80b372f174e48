import json
import os
import resource
import shlex
import signal
import subprocess

import pytest

from tests.harness import METEWAND, until

SECRET = "s3cr3t-7f1d9a"


def printed(farm):
    """What each attempt of the latest job wrote."""
    return [piece.data for piece in farm.client().latest_job().output()]


def from_shell(farm, script, *words, **options):
    """Runs `metewand` as "$@" of a shell script."""
    return farm.cli(*words, program=["sh", "-c", script, "sh", *METEWAND], **options)


def test_commands_are_compared_in_the_users_directory_without_a_manifest(farm):
    slow = "sh -c 'sleep 0.2; cat prepared >> seen; rm prepared'"
    prepare = "sh -c 'echo {level} $HOME > prepared'"
    result = farm.json("time", "sleep 0.02", slow, "--prepare", prepare, "--runs", 6)

    (comparison,) = result["comparisons"]
    assert (comparison["baseline"], comparison["verdict"]) == ("sleep 0.02", "slower")
    assert (farm.project / "seen").read_text() == f"{{level}} {farm.environment['HOME']}\n" * 6


def test_hyperfines_options_have_its_meanings(farm):
    farm.write("input", "in")
    log = "echo {} >>log".format
    command = log("run{n}-$(cat)") + "; test -c /dev/stdout || exit 0; exit 3"
    words = ["--shell", "-P", "n", 1, 9, "-n", "n{n}", command, "-r", 2, "-w", 1, "-i"]
    words += ["-s", log("setup"), "-p", log("prepare{n}"), "-c", log("cleanup")]
    words += ["--input", "input", "--stdout", "null"]
    exports = [f"--export-{it}=out.{it}" for it in ("markdown", "csv", "json")]
    result = farm.json("time", *words, *exports)

    first, *runs, last = (farm.project / "log").read_text().split()
    assert (first, last) == ("setup", "cleanup")
    pairs = sorted(zip(runs[::2], runs[1::2], strict=True))
    assert pairs == [(f"prepare{n}", f"run{n}-in") for n in range(1, 10) for _ in range(3)]
    exported = json.loads((farm.project / "out.json").read_text())
    assert [it["metrics"] for it in exported.pop("records")] == [{"exit_status": 3}] * 18
    assert exported == result and result["comparisons"][0]["baseline"] == "n1"
    assert len((farm.project / "out.csv").read_text().splitlines()) == 19
    assert "| n9 " in (farm.project / "out.markdown").read_text()


def test_a_command_runs_under_its_own_set_up_and_a_failed_one_ends_the_job(farm):
    words = ["--shell", "-L", "n", "1,2", "-r", 1, "-s", "mkdir d; echo {n} >d/n", "-c", "rm -r d"]
    check = "echo {n} | cmp - d/n"
    result = farm.json("time", *words, check, f"true; {check}")
    assert result["counts"]["accepted"] == 4 and len(result["comparisons"]) == 2
    assert not (farm.project / "d").exists()
    failed = farm.cli("time", "touch ran", "--setup", "echo no >&2; exit 7", status=4).stderr
    assert "`setup` command exited with status 7" in " ".join(failed.split())
    assert not (farm.project / "ran").exists()


def test_a_command_can_be_compared_with_itself_and_its_failures_count(farm):
    done = farm.cli("time", "exit 3", "exit 3", "--shell", "--runs", 1, status=5)
    assert "exit 3 #2" in done.stdout and "exited with status 3" in done.stdout


@pytest.mark.parametrize(
    ("command", "cause"),
    [("cat a | wc", "only a shell"), ("ls>out", "only a shell"), ("echo 'a", "closing quotation")],
)
def test_what_only_a_shell_would_understand_is_refused(farm, command, cause):
    assert cause in " ".join(farm.cli("time", "true", command, status=2).stderr.split())
    assert farm.pid is None


def test_quoted_operators_stay_words(farm):
    farm.cli("time", r"""printf %s '|' "a;b" \; --format='>' """, "--runs", 1)
    assert farm.cli("logs").stdout.splitlines()[-1] == "|a;b;--format=>"


def test_a_command_gets_exactly_the_callers_variables(farm):
    farm.serve()
    odd = {"a.b-c": "${HOME} 'x'", "it's \\": "", "BASH_FUNC_f%%": "() { :\n}", "IFS": ":"}
    latin = {"LATIN": "caf\udce9", "\udce9": "1"}
    usual = {"XZ_OPT": "-9", "XDG_CACHE_HOME": "/c", "TMPDIR": "/tmp", "PWD": str(farm.project)}
    given = {"PATH": os.environ["PATH"], **farm.variables, **odd, **latin, **usual}
    # The worker would import this, if it got the variable too. The CLI's -E makes it not.
    given["PYTHONPATH"] = str(farm.write("path/msgspec.py", "raise SystemExit(1)").parent)
    (farm.project / "a=b").symlink_to("/usr/bin/env")
    words = ["time", "env -0", "./a=b -0", "--runs", "1"]
    subprocess.run([METEWAND[0], "-E", *METEWAND[1:], *words], env=given, check=True)

    for output in printed(farm):
        seen = dict(entry.split("=", 1) for entry in os.fsdecode(output).split("\0")[:-1])
        ours = {"METEWAND_INSIDE_DAEMON"}
        assert {name: seen[name] for name in seen.keys() - ours - {"SHLVL", "_"}} == given
    assert len(printed(farm)) == 2


def test_a_command_inherits_what_it_would_from_the_callers_shell(farm):
    farm.serve()

    def set_up():
        os.umask(0o027)
        os.nice(3)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    fields = "^(Umask|SigIgn|SigBlk|CapEff|Cpus_allowed_list|Max open)"
    commands = [
        ["grep", "-hE", fields, "/proc/self/status", "/proc/self/limits"],
        ["nice"],
        ["cat", "/proc/self/cmdline"],
        ["echo", "caf\udce9", "{seed}"],
    ]
    farm.cli("time", *map(shlex.join, commands), "--runs", 1, preexec_fn=set_up)
    directly = [subprocess.check_output(words, preexec_fn=set_up) for words in commands]
    assert sorted(printed(farm)) == sorted(directly)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('"$@" <input', b"one\ntwo\n"),
        ('{ read first; "$@" && read second; } <input', b"two\n"),
        ('cat input | "$@"', b"one\ntwo\n"),
    ],
)
def test_every_run_gets_the_callers_stdin_and_prepare_takes_none_of_it(farm, script, expected):
    farm.write("input", "one\ntwo\n")
    from_shell(farm, script, "time", "cat", "--prepare", "cat", "--warmup", 1, "--runs", 2)
    assert printed(farm) == [expected * 2, expected]


@pytest.mark.parametrize("redirection", ["<&-", "0>/dev/null"])
def test_a_stdin_that_cannot_be_read_is_empty(farm, redirection):
    from_shell(farm, f'"$@" {redirection}', "time", "wc -c", "--runs", 1)
    assert printed(farm) == [b"0\n"]


def test_a_silent_pipe_holds_nothing_up(farm):
    process = farm.popen("time", "wc -c", "--runs", 1, stdin=subprocess.PIPE)
    assert process.wait() == 0
    assert "no input" in process.stderr.read() and printed(farm) == [b"0\n"]


def test_input_that_comes_late_is_measured_too(farm):
    command = "touch begun; until test -e sent; do sleep 0.01; done; wc -c"
    process = farm.popen("time", "--shell", command, "--runs", 1, stdin=subprocess.PIPE)
    until((farm.project / "begun").exists)
    print("late", file=process.stdin, flush=True)
    farm.write("sent", "")
    assert "measured again" in process.communicate()[1]
    assert process.returncode == 0 and printed(farm) == [b"5\n"]


def test_variables_are_kept_nowhere_and_resume_gives_the_present_ones(farm):
    farm.serve()
    farm.write("input", "input\n")
    command = 'echo "$TOKEN" $(cat) >>seen; until test -e go; do sleep 0.01; done'
    with (farm.project / "input").open() as stdin:
        options = {"env": {"TOKEN": SECRET}, "stdin": stdin}
        process = farm.popen("time", "--shell", command, "--runs", 2, **options)
    seen = farm.project / "seen"
    until(lambda: seen.exists() and seen.read_text())
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130

    job = farm.client().latest_job()
    farm.write("go", "")
    farm.cli("resume", job.id, env={"TOKEN": f"new-{SECRET}"})
    assert seen.read_text() == f"{SECRET} input\n" + f"new-{SECRET} input\n" * 2
    shown = [repr(job.details()), farm.cli("export").stdout, farm.cli("logs").stdout]
    stored = [path.read_bytes() for path in farm.state.rglob("*") if path.is_file()]
    assert SECRET not in "".join(shown) and SECRET.encode() not in b"".join(stored)


def test_a_command_that_leaves_its_work_running_gets_no_verdict_but_the_reason(farm):
    result = farm.json("time", "--shell", "sleep 0.01", "sleep 600 &", "--runs", 6, status=5)
    assert [one["verdict"] for one in result["comparisons"]] == ["inconclusive"]
    assert {failure["code"] for failure in result["failures"]} == {"process_left_running"}
    assert farm.workers() == []


def test_a_failure_shows_the_commands_stderr(farm):
    shown = farm.cli(
        "time", "--shell", "echo $((6 * 7)) went wrong >&2; false", "--runs", 1, status=5
    )
    assert "42 went wrong" in shown.stdout


def test_calibration_measures_identical_work_against_itself(farm):
    calibration = farm.json("doctor", "--calibrate")["calibration"]
    (low, high), rounds = calibration["interval"], calibration["repetitions"]
    assert low < calibration["ratio"] < high
    assert calibration["smallest_difference"] > (high / low) ** 0.5 - 1
    assert len(list(farm.client().job(calibration["job"]).attempts())) == 2 * rounds
