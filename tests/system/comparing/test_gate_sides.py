"""A gate never compares the working tree with itself."""

import sys

import pytest

from metewand_daemon.client.runs import bundle_run
from metewand_daemon.client.snapshots import collector
from metewand_daemon.errors import SetupError
from metewand_daemon.protocol.run_request import make_request
from tests.repositories import commit_all, sibling_environment

MANIFEST = """
    version: 1
    name: gate
    environments: {{default: {{python: {python}}}}}
    datasets: {{d: {{files: [work.sh]}}}}
    problems: {{p: {{}}}}
    implementations: {{lib: {{command: {command}}}}}
    execution-policies: {{default: {{run-order: randomized}}}}
    experiments:
      - {{name: e, problem: p, datasets: [d], implementations: [lib], measurement-repetitions: 8}}
"""


def test_a_python_that_would_ignore_its_sides_revision_is_refused(farm):
    python, packages = sibling_environment(farm.root / "venv")
    (packages / "editable.pth").write_text(f"{farm.project / 'src'}\n")
    farm.write("src/lib/__init__.py", "")
    farm.write(python.with_name("tool"), f"#!{python} -sE\nimport lib\n").chmod(0o755)
    client = farm.client()

    def bundle(command, script=""):
        farm.write("work.sh", script)
        manifest = farm.write("metewand.yaml", MANIFEST.format(python=python, command=command))
        commit_all(farm.project)
        return bundle_run(make_request([manifest], against="HEAD"), client.connect)

    for command, script in [
        ([str(python), "-I", "-m", "lib"], ""),
        ([str(python), "-X", "utf8", "-Es", "-m", "lib"], ""),
        ([str(python.with_name("tool"))], ""),
        (["env", "-i", "sh", "work.sh"], ""),
        (["sh", "work.sh"], '"$PYTHON" -I -m lib'),
        (["sh", "work.sh"], "env -u PYTHONPATH python -m lib"),
        (["sh", "work.sh"], "PYTHONPATH=other python -m lib"),
    ]:
        with pytest.raises(SetupError, match="ignores the PYTHONPATH"):
            bundle(command, script)
    harmless = 'PYTHONPATH="$PYTHONPATH:x" python -m lib -I | grep -E x | sort -u'
    assert set(bundle(["sh", "work.sh"], harmless).spec.implementations) == {"lib", "lib@HEAD"}


def test_each_side_takes_all_the_repositorys_code_and_nothing_in_place(farm, monkeypatch):
    monkeypatch.setattr(collector, "BUDGET", (0, 0, 0))
    farm.write("work.sh", "")
    farm.write("work.py", "")
    far = farm.write("tools/deep/far.py", "")
    text = MANIFEST.format(python=sys.executable, command=[sys.executable, "work.py"])
    manifest = farm.write("metewand.yaml", text)
    commit_all(farm.project)
    spec = bundle_run(make_request([manifest], against="HEAD"), farm.client().connect).spec
    sides = [code.sources for code in spec.implementations.values()]
    assert [(str(far) in side.files, side.taken) for side in sides] == [(True, None)] * 2
