"""Run a snapshot the way a worker does: copied read-only, in a fresh `python -P`."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
import venv
from pathlib import Path
from typing import NamedTuple

import msgspec

import metewand_worker
from metewand_daemon.client.snapshots.collector import BUDGET, MAX_BYTES, Collector
from metewand_daemon.client.snapshots.functions import home_of, take_reference
from metewand_daemon.client.snapshots.import_setup import python_path
from metewand_daemon.client.snapshots.local_code import LocalCode
from metewand_daemon.client.snapshots.reader import FileReader
from metewand_worker.loading.sources import FunctionRef, Sources

CHECKOUT = Path(metewand_worker.__file__).parent.parent

WORKER = """
import json, sys, msgspec
from metewand_worker.loading import importer
from metewand_worker.loading.sources import FunctionRef, Sources

ref, sources = msgspec.json.decode(sys.stdin.read(), type=tuple[FunctionRef, Sources])
importer.install(sources, *sys.argv[1:])
try:
    with importer.NoMissedImports():
        value = importer.load(ref)()
    print(json.dumps({"value": value}))
except BaseException as error:
    print(json.dumps({"error": importer.format_traceback(error)}))
"""


class Failed(Exception):
    """Carries the traceback that the worker formatted."""


class Snapshot(NamedTuple):
    function: FunctionRef
    sources: Sources
    contents: dict[str, bytes]


def snapshot_entry(reference, base, extra=(), python=sys.executable, view=None, in_place=True):
    """Snapshots one function with its `sources`, as a run does."""
    collector = Collector(LocalCode(FileReader(view), python, python_path()), MAX_BYTES)
    function = take_reference(collector, reference, str(base))
    collector.take_sources(extra, str(base))
    home = home_of(reference, str(base))
    collector.take_nearby(home)
    return Snapshot(function, *collector.finish(home, in_place and not view))


def make_large(directory):
    """Adds a module that leaves no room in the budget for those beside it."""
    os.truncate(write(directory, {"filler.py": ""}) / "filler.py", BUDGET[1] + 1)
    return directory


def edit(file, text=""):
    """Writes a file at a time that the file system's coarse clock shows to be later than now."""
    now = time.time_ns()
    file.write_text(text)
    while file.stat().st_ctime_ns <= now:
        file.write_text(text)


def write(root, files):
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return root


def make_venv(directory):
    """An interpreter that has msgspec, and this checkout as an editable install."""
    venv.create(directory, symlinks=True)
    (site,) = directory.glob("lib/python*/site-packages")
    (site / "msgspec").symlink_to(Path(msgspec.__file__).parent)
    (site / "metewand.pth").write_text(f"{CHECKOUT}\n")
    return str(directory / "bin/python"), site


def run(snapshot, state, python=sys.executable, cwd="/", function=None):
    state.mkdir(exist_ok=True)
    checkout = tempfile.mkdtemp(dir=state)
    for path, file in snapshot.sources.files.items():
        copy = Path(checkout + path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(snapshot.contents[file.digest])
        copy.chmod(0o555 if file.executable else 0o444)
    done = subprocess.run(
        [python, "-P", "-c", WORKER, checkout, state / "bytecode"],
        input=msgspec.json.encode([function or snapshot.function, snapshot.sources]),
        stdout=subprocess.PIPE,
        cwd=cwd,
        env={"PATH": os.environ["PATH"]},
        check=True,
    )
    outcome = json.loads(done.stdout)
    if "error" in outcome:
        raise Failed(outcome["error"])
    return outcome["value"]
