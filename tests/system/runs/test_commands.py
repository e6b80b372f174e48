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
            "unprepared": {"command": ["true"], "prepare": ["false"]},
            "hangs": ["sh", "-c", f"setsid sleep 600 & echo $! > {pid_file}; wait"],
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
