"""Programs that were written for ProcessPoolExecutor say the same once one import is changed."""

import re
import shutil
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.harness import Farm

PROGRAMS = Path(__file__).with_name("programs")
IMPORT = re.compile(r"^from concurrent.futures import ProcessPoolExecutor(?:, (.*))?$", re.M)
OURS = "from metewand_daemon import Executor as ProcessPoolExecutor"
SPAWN = "import multiprocessing; multiprocessing.set_start_method('spawn', force=True)"
COMMANDS = [
    "async_server.py",
    "beside_the_script.py",
    "dask_graph.py",
    "fit_models.py",
    "flaky_workers.py",
    "lookup_table.py",
    "orders.py",
    "pools_in_pools.py",
    "progress_and_logs.py",
    "sales_by_region.py",
    "shared_counter.py",
    "sync.py a.txt b.txt --to backup",
    "-m wordcount",
]
CELLS = [
    "from concurrent.futures import ProcessPoolExecutor",
    "from fractions import Fraction\nSCALE = 3\ndef share(n): return Fraction(SCALE, n)",
    "with ProcessPoolExecutor(2) as pool: print(sum(pool.map(share, range(1, 9))))",
    "SCALE = 5\ndef share(n): return Fraction(n, SCALE)",
    "with ProcessPoolExecutor(2) as pool: print(sum(pool.map(share, range(1, 9))))",
]


def with_our_executor(source):
    def replace(line):
        return OURS + (f"; from concurrent.futures import {line[1]}" if line[1] else "")

    return IMPORT.sub(replace, source)


def with_spawn(source):
    return IMPORT.sub(rf"\g<0>; {SPAWN}", source)


@pytest.fixture(scope="module")
def shared_farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("programs"))
    for name, change in {"theirs": with_spawn, "ours": with_our_executor}.items():
        for path in shutil.copytree(PROGRAMS, farm.project / name).rglob("*.py"):
            path.write_text(change(path.read_text()))
    yield farm
    farm.close()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_program_says_the_same(shared_farm, command):
    options = {"program": [sys.executable], "env": {"DRY_RUN": "1"}}
    theirs, ours = (
        shared_farm.popen(*command.split(), cwd=shared_farm.project / name, **options)
        for name in ("theirs", "ours")
    )
    expected = theirs.communicate()
    assert expected[0] and theirs.returncode == 0, expected[1]
    assert ours.communicate() == expected and ours.returncode == 0


def test_a_notebook_says_what_it_does_with_fork_and_shows_what_its_calls_print(
    shared_farm, monkeypatch
):
    for name, value in shared_farm.variables.items():
        monkeypatch.setenv(name, value)

    def run(cells):
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        nbclient.execute(notebook, cwd=shared_farm.project)
        printed = ([it for it in cell.outputs if it.name == "stdout"] for cell in notebook.cells)
        return ["".join(it.text for it in outputs) for outputs in printed]

    # With spawn, ProcessPoolExecutor can't run a notebook's functions at all.
    theirs = run([f"{CELLS[0]}; {SPAWN.replace('spawn', 'fork')}", *CELLS[1:]])
    more = ["pool = ProcessPoolExecutor(1)", "_ = pool.submit(print, 'héllo').result()"]
    assert run([*map(with_our_executor, CELLS), *more]) == [*theirs, "", "héllo\n"]
    assert theirs[-1] == "36/5\n"
