"""Programs as implementations."""

import sys

from tests.harness import is_gone
from tests.system.runs.bench import assert_outcomes, experiment

ECHO = """
    def echo(data, result, context):
        return {key: it.decode() if type(it) is bytes else it for key, it in result.items()}
"""


def run_commands(bench, commands, policy=None, **sections):
    entries = {name: it if type(it) is dict else {"command": it} for name, it in commands.items()}
    main = experiment(" ".join(commands), policy=policy)
    return bench.run(main, implementations=entries, **sections)


def python(script):
    return [sys.executable, "-S", "-c", script]


def test_a_commands_time_and_memory_are_its_own(bench):
    bench.code()
    busy = "import time\nb'x' * (80 << 20)\nwhile time.process_time() < 0.2: pass"
    attempts = run_commands(
        bench,
        {
            "sleeps": ["sleep", "0.1"],
            "busy": python(busy),
            "prepared": {
                "command": ["test", "-e", "made"],
                "prepare": python(f"{busy}\nopen('made', 'w')"),
            },
        },
    )
    assert [each.failure for each in attempts] == [None] * 3
    sleeps, busy, prepared = (each.timing for each in attempts)
    assert sleeps.timed_wall_time_ns == sleeps.implementation_time_ns >= 100e6
    assert busy.cpu_time_ns >= 190e6 and busy.peak_rss_bytes > 80 << 20
    for small in sleeps, prepared:
        assert (small.cpu_time_ns or 0) < 50e6
        assert small.peak_rss_bytes < 8 << 20  # less than any Python process
    assert attempts[0].context.noise.voluntary_switches > 0


def test_placeholders_are_filled_in_and_any_word_stays_one_word(bench):
    bench.code(ECHO)
    bench.farm.write("in.txt", "input")
    bench.farm.write(
        "tool.sh", '#!/bin/sh\ncat "$1"; shift; printf "|%s" "$@"; echo oh >&2; exit 3'
    )
    (bench.farm.project / "tool.sh").chmod(0o755)
    odd = [
        "a b",
        "$(echo ran)",
        "`echo ran`",
        "; echo ran",
        "*",
        "'\"\\",
        "",
        "-n",
        "é\n",
        "${HOME}",
    ]
    text = "{level} $HOME > out"
    parameters = {
        "level": {"type": "integer", "default": 9},
        "text": {"type": "string", "default": text},
    }
    words = ["./tool.sh", "{dataset_dir}/in.txt", "-{level}", "{text}", "{seed}", "{{level}}", *odd]
    (attempt,) = run_commands(
        bench,
        {"tool": {"command": words, "parameters": parameters}},
        evaluator="echo",
        datasets={"data": {"files": ["in.txt"]}},
    )
    stdout = "|".join(["input", "-9", text, str(attempt.seed), "{level}", *odd])
    assert attempt.metrics == {"exit_status": 3, "stdout": stdout, "stderr": "oh\n"}
    assert attempt.status == "accepted"
    assert b"oh\n" in bench.output_of(attempt)


def test_a_command_that_goes_wrong_fails_its_own_attempt(bench):
    bench.code()
    pid_file = bench.farm.root / "pid"
    nul = {"word": {"type": "string", "default": "\0"}}
    attempts = run_commands(
        bench,
        {
            "fails": ["sh", "-c", "echo why >&2; exit 2"],
            "crashes": ["sh", "-c", "kill -SEGV $$"],
            "missing": ["no-such-program"],
            "unspeakable": {"command": ["echo", "{word}"], "parameters": nul},
            "unprepared": {"command": ["true"], "prepare": ["sh", "-c", "echo no >&2; false"]},
            "hangs": ["sh", "-c", f"echo so far; setsid sleep 600 & echo $! > {pid_file}; wait"],
            "reads": ["cat"],
        },
        {"timeout": "1 s"},
    )
    assert_outcomes(
        attempts,
        {
            "fails": ("implementation_failure", "status 2"),
            "crashes": ("implementation_crash", "SIGSEGV"),
            "missing": ("setup_failure", "no-such-program"),
            "unspeakable": ("setup_failure", "null byte"),
            "unprepared": ("setup_failure", "`prepare`"),
            "hangs": ("scientific_timeout",),
            "reads": None,
        },
    )
    assert bench.output_of(attempts[0]) == b"why\n"
    assert [attempts[index].failure.traceback for index in (0, 1, 4)] == ["why\n", None, "no\n"]
    assert bench.output_of(attempts[5]) == b"so far\n"
    assert is_gone(int(pid_file.read_text()))


def test_memory_bounds_the_command_and_not_the_worker_that_started_it(bench):
    bench.code()
    grows = python("import time; kept = b'x' * (50 << 20); time.sleep(600)")
    attempts = run_commands(bench, {"small": ["sleep", "0.1"], "grows": grows}, {"memory": "8 MiB"})
    assert_outcomes(attempts, {"small": None, "grows": ("memory_limit",)})


def test_a_bare_program_name_means_the_one_on_path_even_beside_a_file_of_that_name(bench):
    bench.code()
    bench.farm.write("cat", "only text")
    (attempt,) = run_commands(bench, {"cat": ["cat", "cat"]})
    assert (attempt.failure, bench.output_of(attempt)) == (None, b"only text")


def test_long_output_is_logged_in_part_and_evaluated_whole(bench):
    bench.code("def size(data, result, context): return {'size': len(result['stdout'])}")
    lines = b"".join(b"%d\n" % number for number in range(200_000))
    by_line = python("import os\nfor n in range(200_000): os.write(1, b'%d\\n' % n)")
    commands = {"in-bulk": ["seq", "0", "199999"], "by-line": by_line}
    attempts = run_commands(bench, commands)
    logs = [bench.output_of(each) for each in attempts]
    evaluated = run_commands(bench, commands, evaluator="size")
    logs += [bench.output_of(each) for each in evaluated]

    assert [each.metrics for each in evaluated] == [{"size": len(lines)}] * 2
    kept = 64 << 10
    notice = f"\n[{len(lines) - 2 * kept:,} bytes left out]\n".encode()
    assert logs == [lines[:kept] + notice + lines[-kept:]] * 4


def test_a_failure_shows_the_end_of_stderr_however_much_was_written(bench):
    bench.code()
    script = "test -p /dev/stdout && seq 99999 >&2; echo cause >&2; seq 999999; false"
    (attempt,) = run_commands(bench, {"loud": ["sh", "-c", script]})
    assert attempt.failure.traceback.endswith("99998\n99999\ncause\n")


def test_a_process_that_is_left_running_fails_the_attempt_and_ends_before_the_next(bench):
    bench.code(ECHO)
    pid_file = bench.farm.root / "pid"
    leave = f"setsid sleep 600 >&- 2>&- & echo $! > {pid_file}"
    attempts = run_commands(
        bench,
        {
            "detaches": ["sh", "-c", f"{leave}; until grep -q sleep /proc/$!/comm; do :; done"],
            "follows": ["sh", "-c", f"test -e /proc/$(cat {pid_file})"],
            "floods": ["sh", "-c", "while :; do echo more; done &"],
            "waits": ["sh", "-c", "sleep 0.01 & wait"],
        },
        {"worker-reuse": True},
        evaluator="echo",
    )
    left = "process_left_running"
    expected = {"detaches": (left, "`sleep`"), "follows": None, "floods": (left,), "waits": None}
    assert_outcomes(attempts, expected)
    assert attempts[1].metrics["exit_status"] == 1


def test_a_process_that_ends_just_after_its_command_is_timed_with_it(bench):
    bench.code()
    (attempt,) = run_commands(bench, {"helped": ["sh", "-c", "sleep 1.05 & sleep 1"]})
    assert attempt.failure is None and attempt.timing.timed_wall_time_ns >= 1.05e9


def test_prepare_may_leave_a_server_running_and_its_output_is_logged(bench):
    bench.code()
    server = "(read a <ask; (sleep 600 &); echo served >&2; echo >answer; sleep 600) &"
    client = "echo >ask; read a <answer; sleep 0.1"
    served = {"prepare": ["sh", "-c", f"mkfifo ask answer; {server}"]}
    attempts = run_commands(
        bench,
        {
            "tidy": served | {"command": ["sh", "-c", client]},
            "untidy": served | {"command": ["sh", "-c", f"{client}; sleep 600 &"]},
        },
    )
    assert_outcomes(attempts, {"tidy": None, "untidy": ("process_left_running",)})
    assert bench.output_of(attempts[0]) == b"served\n"


def test_the_wait_for_a_cpu_is_the_programs_own(bench):
    bench.code()
    script = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
if not (rival := os.fork()):
    while True: pass
def waited(): return int(open("/proc/self/schedstat").read().split()[1])
before = waited()
while waited() - before < 100e6: pass
os.kill(rival, 9), os.wait()
print(waited() - before)
"""
    (attempt,) = run_commands(bench, {"crowded": python(script)})
    least = int(bench.output_of(attempt))
    assert least <= attempt.context.noise.run_queue_wait_ns < attempt.timing.timed_wall_time_ns


def test_the_wait_for_a_cpu_is_unknown_where_children_do_the_work(bench):
    bench.code()
    busy = python("import time\nwhile time.process_time() < 0.2: pass")
    direct, piped = run_commands(
        bench, {"direct": busy, "piped": ["sh", "-c", '"$@"|cat', "", *busy]}
    )
    assert direct.context.noise.run_queue_wait_ns >= 0
    assert piped.context.noise.run_queue_wait_ns is None


def test_a_program_starts_as_from_a_shell_with_no_signal_ignored_and_nothing_else_open(bench):
    bench.code()
    commands = {
        "name": ["cat", "/proc/self/cmdline"],
        "signals": ["grep", "SigIgn", "/proc/self/status"],
        "files": ["ls", "/proc/self/fd"],
    }
    name, signals, files = map(bench.output_of, run_commands(bench, commands))
    assert name == b"cat\0/proc/self/cmdline\0"
    glibcs_own = 0b11 << 31  # which `make` leaves ignored, and no program can set
    assert int(signals.split()[1], 16) & ~glibcs_own == 0
    assert files.split() == [b"0", b"1", b"2", b"3"]  # the last is the directory itself
