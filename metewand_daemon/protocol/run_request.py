"""What a user asks of `run`, before any file has been read."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from metewand_daemon.errors import UsageError
from metewand_daemon.quantities import parse_duration, parse_percent

DEFAULT_MANIFEST = Path("metewand.yaml")

AnyPath = str | os.PathLike[str]
Value = TypeVar("Value")


class RunRequest(Struct, frozen=True, kw_only=True):
    """Paths are absolute, and shares are fractions: 5% is 0.05."""

    directory: str  # where it was asked from

    # What to measure: a manifest or suites. With neither, whichever the directory has.
    manifest: str | None = None
    suites: list[str] = []
    keyword: str | None = None  # `-k`
    experiments: list[str] = []
    implementations: list[str] = []  # for suites, the exact names of benchmarks
    datasets: list[str] = []

    # On which code
    revision: str | None = None  # None is the working tree
    against: str | None = None
    keep: list[str] = []  # taken from the working tree on every side
    python: str | None = None

    # Until when
    repetitions: int | str | None = None  # a number or "auto"
    precision: float | None = None
    budget: float | None = None  # in seconds, for the whole run
    fail_if_slower: float | None = None
    fail_if_bigger: float | None = None

    cluster: str | None = None

    @property
    def manifest_path(self) -> Path:
        """The manifest, or where it would be, spelled as briefly as the user would."""
        path = Path(self.directory, self.manifest or DEFAULT_MANIFEST)
        return path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path


def make_request(
    paths: Sequence[AnyPath] = (),
    *,
    manifest: AnyPath | None = None,
    keyword: str | None = None,
    experiments: Sequence[str] | None = None,
    implementations: Sequence[str] | None = None,
    datasets: Sequence[str] | None = None,
    against: str | None = None,
    keep: Sequence[AnyPath] | None = None,
    python: AnyPath | None = None,
    repetitions: int | str | None = None,
    precision: str | None = None,
    budget: float | str | None = None,
    fail_if_slower: str | None = None,
    fail_if_bigger: str | None = None,
    cluster: str | None = None,
) -> RunRequest:
    """Reads the options of `run` as people write them. A file that is not Python is a manifest."""
    suites = [os.path.realpath(it) for it in paths if not _is_manifest(it)]
    manifests = [os.path.abspath(it) for it in paths if _is_manifest(it)]
    manifests += [os.path.abspath(manifest)] if manifest else []
    if len(manifests) + bool(suites) > 1:
        raise UsageError("A run measures one manifest, or else suites. Run the others apart.")
    for option, value in ("--fail-if-slower", fail_if_slower), ("--fail-if-bigger", fail_if_bigger):
        if value is not None and against is None:
            raise UsageError(f"{option} needs --against, the revision to compare with.")
    if python is not None and "/" in (python := os.fspath(python)):
        python = os.path.abspath(os.path.expanduser(python))  # a link stays one, as in a venv
    seconds = f"{budget:f} s" if isinstance(budget, int | float) else budget
    request = RunRequest(
        directory=os.getcwd(),
        manifest=next(iter(manifests), None),
        suites=suites,
        keyword=keyword,
        experiments=_listed(experiments),
        implementations=_listed(implementations),
        datasets=_listed(datasets),
        against=against,
        keep=[*map(os.path.abspath, _listed(keep))],
        python=python,
        repetitions=_read("--repetitions", _parse_repetitions, repetitions),
        precision=_read("--precision", parse_percent, precision),
        budget=_read("--budget", parse_duration, seconds),
        fail_if_slower=_read("--fail-if-slower", parse_percent, fail_if_slower),
        fail_if_bigger=_read("--fail-if-bigger", parse_percent, fail_if_bigger),
        cluster=cluster,
    )
    if request.precision == 0:
        raise UsageError("--precision is 0%, which no number of rounds could reach.")
    if request.budget == 0:
        raise UsageError('--budget is no time at all. For the fewest rounds, write "1 ms".')
    return request


def _is_manifest(path: AnyPath) -> bool:
    suffix = Path(path).suffix
    return suffix in (".yaml", ".yml") or (suffix != ".py" and os.path.isfile(path))


def _listed(values: Sequence[AnyPath] | None) -> list[str]:
    return [
        os.fspath(it)
        for it in ([values] if isinstance(values, str | os.PathLike) else values or ())
    ]


def _parse_repetitions(text: str) -> int | str:
    if text != "auto" and not re.fullmatch("0*[1-9][0-9]{0,14}", text):
        raise ValueError(f"{text!r} is neither a whole number from 1 nor auto")
    return text if text == "auto" else int(text)


def _read(option: str, parse: Callable[[str], Value], value: object) -> Value | None:
    try:
        return None if value is None else parse(str(value))
    except ValueError as error:
        raise UsageError(f"{option}: {error}.") from None
