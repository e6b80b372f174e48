"""Chooses the interpreter that measures a project."""

import os
import shutil
import sys
from pathlib import Path

from metewand_daemon.client.git import repository_around
from metewand_daemon.client.sides.packages import installs_from
from metewand_daemon.client.snapshots.import_setup import import_setup_of
from metewand_daemon.client.snapshots.reader import is_within
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.jobs import Interpreter
from metewand_daemon.protocol.run_request import RunRequest

_TOOL_RECEIPTS = ("pipx_metadata.json", "uv-receipt.toml")


def python_for(request: RunRequest) -> str:
    """Returns the interpreter that was asked for, or else the project's."""
    if request.python is None:
        first = request.manifest or next(iter(request.suites), request.directory)
        return _projects_python(first) if is_command() else sys.executable
    # Never resolved: a virtual environment is known by the path of its link.
    named = request.python
    path = os.path.abspath(os.path.join(request.directory, named)) if "/" in named else named
    if found := shutil.which(path) or shutil.which(f"{path}/bin/python"):
        return os.path.abspath(found)
    raise UsageError(f"--python needs an interpreter or a virtual environment, and {path} is none.")


def interpreter_of(request: RunRequest, python: str, is_remote: bool) -> Interpreter:
    """Describes `python` to a daemon. A remote one uses its own, unless the request names one."""
    if is_remote:
        return Interpreter(python=request.python, is_named=request.python is not None)
    return local_interpreter(python, is_named=request.python is not None)


def local_interpreter(python: str, is_named: bool) -> Interpreter:
    setup = import_setup_of(python)
    needs = None if setup.has_msgspec else setup.abi
    return Interpreter(python=python, is_named=is_named, needs_msgspec=needs)


def is_command() -> bool:
    """Tells whether this process is `metewand`, as opposed to a program that imports it."""
    return "metewand_daemon.cli.app" in sys.modules


def _projects_python(place: str) -> str:
    """Finds the environment of the project around `place`, unless this program is in it."""
    top = repository_around(place)
    if top and (is_within(sys.prefix, top) or installs_from(import_setup_of(sys.executable), top)):
        return sys.executable
    above = [place, *map(str, Path(place).parents)]
    prefixes = [os.getenv("VIRTUAL_ENV")]
    if os.getenv("CONDA_DEFAULT_ENV") != "base":  # which is active in every shell
        prefixes.append(os.getenv("CONDA_PREFIX"))
    for directory in above:
        prefixes.append(f"{directory}/.venv")
        if directory == top or (not top and os.path.exists(f"{directory}/pyproject.toml")):
            break
    for prefix in filter(None, prefixes):
        if python := shutil.which(f"{prefix}/bin/python"):
            return sys.executable if os.path.samefile(prefix, sys.prefix) else python
    is_tool = any(os.path.exists(f"{sys.prefix}/{name}") for name in _TOOL_RECEIPTS)
    return (is_tool and shutil.which("python3")) or sys.executable
