import sys

from tests.repositories import commit_all

MEASURED_AS_WRITTEN = """
import gc, sys
assert gc.isenabled() and os.environ["TOKEN"] == "given"
assert "xs" in sys._getframe().f_locals and local.VALUE == open("data.txt").read()
assert xs == [3, 1, 2] and n == 0 and os.path.isdir(place)
xs.sort(); n += 1; time.sleep(0.002)
"""


def test_statements_run_as_in_the_callers_shell_and_each_loop_gets_a_fresh_set_up(farm):
    farm.serve()
    farm.write("local.py", "VALUE = 'here'")
    farm.write("data.txt", "here")
    setup = (
        "import local, os, tempfile, time; xs = [3, 1, 2]; n = 0",
        "owner = tempfile.TemporaryDirectory()",
    )
    words = [word for line in (*setup, "place = owner.name") for word in ("-s", line)]
    # Changes nothing that is watched, and so gets a new set-up only because its rival needs one.
    rival = "assert n == 0; n += 1; os.mkdir(place + '/once'); time.sleep(0.002)"
    statements = MEASURED_AS_WRITTEN.strip(), rival, "1 / n"
    options = {"env": {"TOKEN": "given"}, "status": 5}
    result = farm.json("timeit", *words, *statements, "--repetitions", 1, **options)
    (failure,) = result["failures"]
    assert failure["implementations"] == {"1 / n": 1} and "1 / n" in failure["traceback"]

    shared = "-s", "xs = []", "--setup-once", "xs.append(1); assert len(xs) < 3"
    assert "AssertionError" in farm.cli("timeit", *shared, "--repetitions", 1, status=5).stdout


def test_a_syntax_error_needs_no_daemon(farm):
    assert "'sum(xs))'" in farm.cli("timeit", "pass", "sum(xs))", status=2).stderr
    assert farm.pid is None


def test_a_statement_is_gated_against_a_revision(farm):
    farm.write("code/work.py", "def run(): sum(range(1_000))")
    farm.write("src/library/__init__.py", "")
    farm.write("pyproject.toml", '[project]\nname = "library"\nversion = "1"')
    commit_all(farm.project)
    farm.write("code/work.py", "def run(): sum(range(30_000))")
    words = (
        "-s",
        "import library, work",
        "work.run()",
        "--against",
        "HEAD",
        "--fail-if-slower",
        "100%",
    )
    result = farm.json("timeit", *words, status=1, cwd=farm.project / "code")
    assert [it["verdict"] for it in result["comparisons"]] == ["slower"]


SCRIPT = """
import functools, os
from metewand_daemon import compare

def in_place(xs, *, reverse):
    assert xs == [3, 1, 2] and reverse and os.path.exists("script.py")
    xs.sort()
    return xs

@functools.cache
def one(n): return one(n - 1) if n else 1

captured = [0]
functions = {
    "in place": in_place,
    "captures": lambda xs, reverse: [captured.pop() + one(2), 2, 3.0],
    "builtin": sorted,
}
verdicts = compare(functions, args=([3, 1, 2],), kwargs={"reverse": True}, repetitions=1)
assert [(it.baseline, it.attempts, it.failures) for it in verdicts.comparisons] == [
    ("in place", 1, {})
] * 2, verdicts
assert not verdicts.summaries[0].failures
print(verdicts)
try:
    compare(len, args=(1,))
except TypeError as error:
    print(error)
"""


def test_functions_are_compared_on_fresh_arguments_and_their_results_too(farm):
    script = farm.write("script.py", SCRIPT)
    shown = " ".join(farm.cli(program=[sys.executable, script]).stdout.split())
    assert "builtin returns [3, 2, 1], and in place [1, 2, 3]" in shown
    assert "captures returns" not in shown and "has no len()" in shown


def test_the_functions_of_a_short_manifest_need_no_arguments(farm):
    farm.write(
        "bench.py",
        "def bare(size=3, step=1): range(0, size, step)\n"
        "def usual(data, context): assert data is None and context.seed\n",
    )
    entries = "{bare: {function: bench.py:bare}, usual: {function: bench.py:usual}}"
    farm.write("short.yaml", f"version: 1\nname: short\nimplementations: {entries}")
    counts = farm.json("run", "short.yaml", "--repetitions", 1)["counts"]
    assert counts == {"total": 2, "accepted": 2, "failed": 0}
