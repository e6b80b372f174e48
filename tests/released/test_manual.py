"""The release's manual and examples still work, as they were written."""

import json
import re
import runpy
import shlex
import shutil
import sys
import textwrap

import pytest
import typer

from metewand_daemon.cli import app
from tests.repositories import commit_all, git


@pytest.fixture
def blocks(release):
    """Gives a page's blocks of code in one language."""

    def blocks(page, language):
        found = re.findall(rf"```{language}\n(.*?)```", (release / page).read_text(), re.DOTALL)
        return [textwrap.dedent(block) for block in found]

    return blocks


def python(farm, source, *arguments):
    return farm.cli(farm.write("program.py", source), *arguments, program=[sys.executable]).stdout


def shell(farm, script):
    """Runs lines of the manual, with today's `metewand`, up to the first that fails."""
    prelude = f'metewand() {{ {shlex.quote(sys.executable)} -P -m metewand_daemon "$@"; }}\n'
    return farm.cli(prelude + script, program=["sh", "-ec"]).stdout


def shorten(manifest, repetitions):
    text = re.sub(r"(measurement-repetitions:) \d+", rf"\1 {repetitions}", manifest.read_text())
    manifest.write_text(text)


def test_the_client_programs(farm, release, blocks):
    assert python(farm, *blocks("README.md", "python")) == "144\n[0, 1, 1, 2, 3, 5, 8, 13]\n"
    squares = python(farm, *blocks("docs/client.md", "python")).split()
    assert squares[1:] == ["144", str(sum(n * n for n in range(10_000)))]
    socket = farm.json("daemon", "status")["socket"]
    assert python(farm, *blocks("docs/wire-protocol.md", "python"), socket) == "succeeded 42\n7\n"

    script = release / "examples/tree_hash/tree_hash.py"
    digest = runpy.run_path(str(script))["hash_tree"](release / "systemd")
    assert python(farm, script.read_text(), release / "systemd") == f"{digest}\n"


def test_the_tasks_pools_and_queue_commands(farm, blocks):
    farm.configure(*blocks("docs/pools.md", "toml"))
    left_to_the_reader = """
        def list_folder(depth): return ["file"], [depth - 1] * 2 if depth else []
        def download(url): return f"page at {url}"
        def load_rules(strict): return strict
        def resize(name, width, options): return f"{name} {width} {options}"
    """
    [tasks] = blocks("docs/pools.md", "python")
    farm.write("tasks.py", tasks + textwrap.dedent(left_to_the_reader))
    client = farm.client()
    assert client.submit("tasks.py:size", 3).result() == 15
    assert client.submit("tasks.py:prepare", "home").result() == ["page at home", True]

    farm.write("Makefile", "bench:\n\t@echo made\n")
    said = shell(farm, *blocks("docs/cli.md", "sh"))
    assert "photo.png 640 {'sharpen': True}" in said and said.endswith("made\n")
    assert shell(farm, "metewand clean --older-than 30d") and len(client.jobs()) == 4


def test_the_manifest_and_its_overrides(farm, blocks):
    manifest, overrides = blocks("docs/manifest.md", "yaml")
    _, index, _ = blocks("docs/functions.md", "python")
    left_to_the_reader = """
        def generate(context):
            words = [str(n) for n in range(context.parameters["count"])]
            return {"words": words, "queries": ["7", "3"]}
        def scan(data, context):
            return {"places": [data["words"].index(word) for word in data["queries"]]}
        def evaluate(data, result, context):
            return {"missed": int(result["places"] != [7, 3])}
    """
    farm.write("bench.py", index + textwrap.dedent(left_to_the_reader))
    farm.write("metewand.yaml", manifest + textwrap.indent(overrides, "    "))
    assert farm.json("check")["measured_slots"] == 6 * 20

    shorten(farm.write("metewand.yaml", manifest), 1)
    assert [it.metrics for it in farm.client().run().result()] == [{"missed": 0}] * 6


def test_the_functions_commands_and_exports(farm, blocks):
    functions, _, parallel = blocks("docs/functions.md", "python")
    entries = blocks("docs/functions.md", "yaml") + blocks("docs/sources.md", "yaml")
    farm.write("home/sorting.py", functions)
    farm.write("home/bench.py", "def lookup(data, context): return 7")
    farm.write(
        "home/sieve.py",
        """
        from pathlib import Path
        def solve(data, context): return (Path(__file__).parent / "tables/primes.txt").read_text()
        """,
    )
    farm.write(
        "home/words.py",
        "from metewand_worker import fan_out\n"
        "def count_words(text): return len(text.split())\n"
        "def generate(context): return {'chapters': ['a b', 'c']}\n"
        "def evaluate(data, result, context): return {'words': result}\n" + parallel,
    )
    for name in "home/corpus.txt", "home/tables/primes.txt", "home/plugins/a.py", "shared/b/c.py":
        farm.write(name, "2")
    farm.write(
        "home/metewand.yaml",
        textwrap.dedent("""\
        version: 1
        name: fragments
        datasets:
          numbers: {function: sorting.py:generate, parameters: {size: {type: integer, default: 9}}}
          book: {function: words.py:generate, files: [corpus.txt]}
        problems:
          sort: {evaluator: {function: sorting.py:evaluate}}
          count: {evaluator: {function: words.py:evaluate}}
          any: {}
        execution-policies: {parallel: {cpus: 2}}
        experiments:
          - {name: a, problem: sort, datasets: [numbers], implementations: [sort]}
          - {name: b, problem: count, datasets: [book], implementations: [count],
             execution-policy: parallel}
          - {name: c, problem: any, datasets: [book], implementations: [lookup, gzip, sieve]}
        implementations:
          sort: {function: sorting.py:solve}
          count: {function: words.py:solve}
        """)
        + "".join(entry.removeprefix("implementations:\n") for entry in entries),
    )
    job = farm.client().run("home/metewand.yaml")
    sort, count, lookup, *others = job.result()
    assert (sort.metrics, count.metrics) == ({"length": 9}, {"words": 3})
    assert lookup.timing.loops > 1 and len(others) == 3

    shell(farm, blocks("docs/report.md", "sh")[1].replace("[JOB]", job.id))
    [analysis] = blocks("docs/report.md", "python")
    assert python(farm, f"import pandas\n{analysis}print(len(accepted))") == "6\n"


def test_the_starter_through_the_gate(farm, release, blocks):
    starter = "from metewand_daemon.cli import main; main()"
    farm.cli("init", program=[sys.executable, "-c", starter], env={"PYTHONPATH": str(release)})
    shorten(farm.project / "metewand.yaml", 5)
    commit_all(farm.project)
    git(farm.project, "update-ref", "refs/remotes/origin/main", "HEAD")
    gate, comment = blocks("docs/gate.md", "sh")[0].splitlines()
    # Both sides are the same code, so the machine's noise picks among the gate's three answers.
    shell(farm, "\n".join(f"{line} || test $? = 1 -o $? = 6" for line in (gate, comment)))
    assert "origin/main" in (farm.project / "comment.md").read_text()


def test_the_examples_manifests(farm, release):
    shutil.copytree(release / "examples", farm.project, dirs_exist_ok=True)
    assert farm.json("plan", "--manifest", "two_versions/metewand.yaml")["experiments"]
    shorten(farm.project / "compression/metewand.yaml", 1)
    result = farm.json("run", "--manifest", "compression/metewand.yaml")
    assert [each["metrics"]["ratio"] > 2 for each in result["summaries"]] == [True] * 4


def test_two_commands_without_a_manifest(farm, release, blocks):
    shutil.copy(release / "README.md", farm.project)
    line = blocks("docs/gate.md", "sh")[1].strip()
    result = json.loads(shell(farm, f"{line} --runs 2 --output json"))["data"]
    assert result["counts"] == {"total": 4, "accepted": 4, "failed": 0}


def test_every_command_and_option_of_the_reference_is_still_there(release):
    page = (release / "docs/cli.md").read_text()
    tables = "".join(re.findall(r"\| Command \| Does \|.*?\n\n", page, re.DOTALL))
    usages = re.findall(r"^\| (`.*?) \| ", tables, re.MULTILINE)
    assert len(usages) == 29
    program = typer.main.get_command(app.build(list(app.COMMANDS)))
    for usage in usages:
        command = program
        for word in re.match(r"`([a-z ]+)", usage)[1].split():
            command = command.commands[word]
        options = {option for parameter in command.params for option in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", usage)) <= options, usage
