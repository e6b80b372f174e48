import json
import os

import pytest

from metewand_daemon.client import revisions
from tests.repositories import commit_all, git, sibling_environment

# Sleeping stands in for work, since it takes the same time on a busy machine.
LIBRARY = """
    import time

    def work():
        from lib import amounts
        time.sleep(amounts.SECONDS)
        return amounts.SECONDS
"""


def write_manifest(farm, python, implementation="function: bench.py:solve", **experiment):
    settings = {"order": "randomized", "repetitions": 8} | experiment
    farm.write(
        "metewand.yaml",
        f"""
        version: 1
        name: gate
        environments: {{default: {{python: {python}}}}}
        datasets: {{d: {{function: bench.py:generate}}}}
        problems: {{p: {{evaluator: {{function: bench.py:evaluate}}}}}}
        implementations:
          lib:
            {implementation}
            parameters: {{n: {{type: integer, default: 1}}}}
        execution-policies: {{default: {{run-order: {settings["order"]}}}}}
        experiments:
          - name: e
            problem: p
            datasets: [d]
            implementations: [lib]
            implementation-parameters: {{lib: {{n: 7}}}}
            measurement-repetitions: {settings["repetitions"]}
        """,
    )


@pytest.fixture
def python(farm):
    """A repository with one commit, whose `src/` package is installed editable."""
    python, packages = sibling_environment(farm.root / "venv")
    (packages / "editable.pth").write_text(f"{farm.project / 'src'}\n")
    farm.write("src/lib/__init__.py", LIBRARY)
    farm.write("src/lib/amounts.py", "SECONDS = 0.05\n")
    farm.write(
        "bench.py",
        """
        def generate(context): pass

        def solve(data, context):
            import lib
            return lib.work()

        def evaluate(data, result, context):
            return {"seconds": result if type(result) is float else float(result["stdout"])}
        """,
    )
    write_manifest(farm, python)
    commit_all(farm.project)
    return python


def seconds_by_side(farm):
    records = map(json.loads, farm.cli("export").stdout.splitlines())
    return {
        (it["implementation"], it["parameters"]["implementation"]["n"], it["metrics"]["seconds"])
        for it in records
    }


def test_the_gate_fails_on_a_commit_that_doubles_the_work(farm, python):
    farm.write("src/lib/amounts.py", "SECONDS = 0.1\n")
    commit_all(farm.project)
    farm.write("untracked.txt", "mine")
    index = (farm.project / ".git/index").read_bytes()

    summary = farm.root / "summary.md"
    gate = "--against", "HEAD~1", "--fail-if-slower", "5%", "--markdown", summary
    result = farm.json("run", *gate, status=1)

    assert result["gate"]["outcome"] == "fail"
    assert [(it["baseline"], it["verdict"]) for it in result["comparisons"]] == [
        ("lib@HEAD~1", "slower")
    ]
    assert seconds_by_side(farm) == {("lib@HEAD~1", 7, 0.05), ("lib", 7, 0.1)}
    assert (farm.project / ".git/index").read_bytes() == index
    assert git(farm.project, "status", "--porcelain", "--ignored") == "?? untracked.txt\n"
    commits = git(farm.project, "rev-parse", "HEAD~1", "HEAD").split()
    assert [(it["commit"], it["dirty"]) for it in result["commits"]] == [
        (it, False) for it in commits
    ]
    markdown = summary.read_text()
    assert markdown == farm.cli("compare", "--format", "markdown").stdout
    assert "Slower by more than 5" in markdown and "| slower" in markdown.replace("*", "")

    farm.cli("run", *gate[:3], "five", "--markdown", summary, status=2)
    assert summary.read_text().startswith("**Error.**") and "five" in summary.read_text()


def test_the_gate_passes_on_a_change_to_a_comment(farm, python):
    farm.write("src/lib/amounts.py", "SECONDS = 0.05  # a twentieth\n")
    limits = "--fail-if-slower", "50%", "--fail-if-bigger", "10%"
    shown = " ".join(farm.cli("run", "--against", "HEAD", *limits).stdout.split())
    assert "Passed. Nothing is slower by 50% or more, or bigger by more than 10%" in shown
    assert (
        f"Measured commit {git(farm.project, 'rev-parse', 'HEAD')[:12]} (dirty) against HEAD"
        in shown
    )


def test_the_gate_says_how_many_repetitions_would_tell(farm, python):
    # Each side sleeps a long and a short time by turns, whichever block it is in.
    turns = f"""
        import os
        path = "{farm.root}/turn" + SIDE
        open(path, "a").write("x")
        SECONDS = [0.01, 0.1][(os.path.getsize(path) + int(SIDE)) % 2]
    """
    for side in "01":
        farm.write("src/lib/amounts.py", f'\n        SIDE = "{side}"{turns}')
        commit_all(farm.project)
    result = farm.json("run", "--against", "HEAD~1", "--fail-if-slower", "1%", status=6)
    assert result["gate"]["repetitions"] > 8


def test_failed_attempts_are_not_a_pass(farm, python):
    farm.write("src/lib/amounts.py", "raise ValueError('broken')\n")
    write_manifest(farm, python, repetitions=5)
    done = farm.cli("run", "--against", "HEAD", "--fail-if-slower", "5%", status=5)
    assert "ValueError: broken" in done.stdout
    commit_all(farm.project)
    farm.write("src/lib/amounts.py", "SECONDS = 0.001")
    result = farm.json("run", "--against", "HEAD", "--fail-if-slower", "5%", status=5)
    assert "only on the revision" in result["gate"]["message"] and result["new"] == []


def test_a_commands_script_comes_from_each_revision(farm, python):
    farm.write("work.sh", "echo 1\n")
    write_manifest(farm, python, "command: [sh, work.sh]", repetitions=5)
    commit_all(farm.project)
    farm.write("work.sh", "echo 2\n")
    farm.cli("run", "--against", "HEAD")
    assert seconds_by_side(farm) == {("lib@HEAD", 7, 1.0), ("lib", 7, 2.0)}


@pytest.mark.parametrize(
    "implementation", ["command: [PYTHON, -m, lib]", "command: [TOOL]", "function: spawn.py:solve"]
)
def test_a_python_subprocess_imports_its_own_sides_revision(farm, python, implementation):
    farm.write("src/lib/__main__.py", "import lib; print(lib.work())\n")
    tool = farm.write(python.with_name("tool"), f"#!{python}\nimport lib.__main__\n")
    tool.chmod(0o755)
    farm.write(
        "spawn.py",
        """
        import subprocess, sys

        def solve(data, context):
            return float(subprocess.check_output([sys.executable, "-m", "lib"]))
        """,
    )
    implementation = implementation.replace("PYTHON", str(python)).replace("TOOL", str(tool))
    write_manifest(farm, python, implementation, repetitions=5)
    farm.write("src/lib/amounts.py", "SECONDS = 0.001\n")
    commit_all(farm.project)
    farm.write("src/lib/amounts.py", "SECONDS = 0.002\n")
    farm.cli("run", "--against", "HEAD")
    assert seconds_by_side(farm) == {("lib@HEAD", 7, 0.001), ("lib", 7, 0.002)}


def test_a_revision_is_whole_in_a_git_hook_and_with_a_generated_version_file(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    for name in ("__init__.py", "_version.py", "generated.py"):
        (tmp_path / "lib" / name).touch()
    (tmp_path / ".gitignore").write_text("_version.py\ngenerated.py\n")
    commit_all(tmp_path)
    monkeypatch.setenv("GIT_DIR", str(tmp_path / ".git"))
    with revisions.exported(str(tmp_path), "HEAD") as view:
        assert sorted(os.listdir(view.locate(f"{tmp_path}/lib"))) == ["__init__.py", "_version.py"]


def test_a_package_installed_from_another_working_tree_is_refused(farm, python):
    git(farm.project, "worktree", "add", farm.root / "branch")
    manifest = farm.root / "branch/metewand.yaml"
    done = farm.cli("run", "--manifest", str(manifest), "--against", "HEAD", status=4)
    assert "another working tree" in " ".join(done.stderr.split())


def test_whatever_could_give_no_honest_verdict_is_refused_before_measuring(farm, python):
    def refusal(status, revision="HEAD"):
        words = "run", "--against", revision, "--fail-if-slower", "5%"
        return " ".join(farm.cli(*words, status=status).stderr.split())

    assert 'no revision "nowhere"' in refusal(2, "nowhere")
    write_manifest(farm, python, order="sequential")
    assert "could give no verdict" in refusal(3)
    write_manifest(farm, python, repetitions=2)
    assert "measurement-repetitions" in refusal(3)
    write_manifest(farm, python, "command: [sleep, '0']")
    assert "both sides would be the same" in refusal(4)

    write_manifest(farm, python)
    farm.write("src/lib/_fast.so", "built here, and never committed")
    assert "compiled code" in refusal(4)
    assert farm.client().jobs() == []
