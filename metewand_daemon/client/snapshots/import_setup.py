"""Asks an interpreter where its imports come from, once after each `pip install`."""

import os
import site
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import msgspec

from metewand_daemon.client import forks
from metewand_daemon.errors import SetupError
from metewand_worker.loading.finders import is_installed, library_directories

_PROBE_SECONDS = 60


class ImportSetup(msgspec.Struct, frozen=True):
    """What probe.py reports, from a process that starts as a worker does."""

    version: tuple[int, int]
    path: list[str]
    prefixes: frozenset[str]
    sites: list[str]
    standard: frozenset[str]
    modules: dict[str, str]
    abi: str  # the suffix of its extension modules
    has_msgspec: bool

    def has_installed(self, path: str) -> bool:
        return is_installed(path, library_directories(self.prefixes))


_probed: dict[str, tuple[str, ImportSetup]] = {}


def import_setup_of(python: str) -> ImportSetup:
    if not _is_known(python):
        _finish_probe(python, _start_probe(python))
    return _probed[python][1]


@contextmanager
def probing(python: str) -> Iterator[None]:
    """Asks the interpreter while the block runs. A failure shows when the answer is needed."""
    probe = None
    with suppress(SetupError):
        probe = None if _is_known(python) else _start_probe(python)
    try:
        yield
    finally:
        if probe:
            with suppress(SetupError):
                _finish_probe(python, probe)


def packages_stamp() -> str:
    """Returns a token that changes when this Python's installed packages do."""
    return _stamp(own_sites())


def python_path(variables: Mapping[str, str] = os.environ, base: str = ".") -> list[str]:
    """Returns the directories of `PYTHONPATH`. Relative ones start from `base`."""
    entries = variables["PYTHONPATH"].split(os.pathsep) if variables.get("PYTHONPATH") else []
    return [os.path.abspath(os.path.join(base, entry)) for entry in entries]


def holds_distributions(directory: str) -> bool:
    """Tells whether `directory` was filled by an installer, as by `pip install --target`."""
    return next(Path(directory).glob("*.dist-info/RECORD"), None) is not None


@cache
def own_sites() -> tuple[str, ...]:
    sites = [*site.getsitepackages(), *filter(holds_distributions, python_path())]
    sites += [entry for entry in sys.path if str(entry).endswith("-packages")]
    if site.ENABLE_USER_SITE:
        sites.append(site.getusersitepackages())
    return tuple(dict.fromkeys(sites))


def _stamp(sites: Iterable[str]) -> str:
    """Joins the directories' times, which every installer touches with its .dist-info."""
    return "-".join(f"{os.stat(it).st_ctime_ns:x}" for it in sites if os.access(it, os.F_OK))


def _is_known(python: str) -> bool:
    known = _probed.get(python)
    return known is not None and known[0] == _stamp(known[1].sites)


def _start_probe(python: str) -> subprocess.Popen[bytes]:
    program = Path(__file__).with_name("probe.py").read_text(encoding="utf-8")
    executable = os.path.abspath(python) if "/" in python else python
    try:
        with forks.no_fork:
            return subprocess.Popen(
                [executable, "-B", "-c", program],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd="/",
                env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            )
    except OSError as error:
        raise _unusable(python, f"can't be run: {error.strerror}") from None


def _finish_probe(python: str, probe: subprocess.Popen[bytes]) -> None:
    with probe:
        try:
            printed, errors = probe.communicate(timeout=_PROBE_SECONDS)
        except subprocess.TimeoutExpired:
            probe.kill()
            raise _unusable(python, f"did not start within {_PROBE_SECONDS} s") from None
    try:
        found = msgspec.json.decode(printed.rstrip().rpartition(b"\n")[2], type=ImportSetup)
    except msgspec.DecodeError:
        said = errors.decode(errors="replace").strip().rpartition("\n")[2]
        problem = f"did not answer as Python does ({said or f'exit status {probe.returncode}'})"
        raise _unusable(python, problem) from None
    if found.version < (3, 11):
        raise _unusable(python, "is Python {}.{}".format(*found.version))
    _probed[python] = _stamp(found.sites), found


def _unusable(python: str, problem: str) -> SetupError:
    return SetupError(
        f"The interpreter {python} {problem}. Give --python, or the environment's `python`, a "
        "working Python, 3.11 or later."
    )
