"""Run a snapshot the way a worker does: mirrored read-only, in a fresh `python -P`."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import venv
from pathlib import Path

import msgspec

import metewand_worker

CHECKOUT = Path(metewand_worker.__file__).parent.parent

WORKER = """
import json, sys, msgspec
from metewand_worker.loading import importer
from metewand_worker.loading.sources import FunctionRef, Sources

ref, sources = msgspec.json.decode(sys.stdin.read(), type=tuple[FunctionRef, Sources])
importer.install(sources, *sys.argv[1:])
try:
    print(json.dumps({"value": importer.load(ref)()}))
except BaseException as error:
    print(json.dumps({"error": importer.format_traceback(error)}))
"""


class Failed(Exception):
    """Carries the traceback that the worker formatted."""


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
    mirror = tempfile.mkdtemp(dir=state)
    for path, file in snapshot.sources.files.items():
        copy = Path(mirror + path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(snapshot.contents[file.digest])
        copy.chmod(0o555 if file.executable else 0o444)
    done = subprocess.run(
        [python, "-P", "-c", WORKER, mirror, state / "bytecode"],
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
