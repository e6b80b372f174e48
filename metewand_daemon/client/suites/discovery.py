"""Finds suites among a project's files, and tells their kinds by their text alone."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from metewand_daemon.client.git import ignored, repository_around
from metewand_daemon.errors import ManifestError, UsageError
from metewand_daemon.protocol.run_request import RunRequest
from metewand_worker.loading.suite import Kind, Suite

_SIGNS: dict[Kind, re.Pattern[bytes]] = {
    "pyperf": re.compile(rb"(?ms)\A(?=.*^\s*(import|from) pyperf\b).*\bRunner\("),
    "pytest": re.compile(
        rb"mark\.(codspeed_)?benchmark\b"
        rb"|def (test|bench)\w*\((?:[^()]*[\s,])?(codspeed_)?benchmark\s*[,:)]"
        rb"|fixture.*\s+def \w+\((?:[^()]*[\s,])?(codspeed_)?benchmark\s*[,:)]"
    ),
    "asv": re.compile(rb"def ((time|timeraw|mem|peakmem|track)_\w|(Time|Mem|PeakMem|Track)[A-Z_])"),
}
_FOR_BENCHMARKS = r"(\w+[_-])?(bench(es|marks?|marking)?|perf(ormance)?|asv)([_-]\w+)?"
_FOR_SUITES = rf"{_FOR_BENCHMARKS}|tests?|testing"
_NOT_SOURCES = {"__pycache__", "node_modules", "site-packages", "build", "dist"}


class Found(NamedTuple):
    suite: Suite
    files: list[str]  # those that seem to hold benchmarks
    timeout: float | None = None  # the default that its configuration sets


def with_suites(request: RunRequest) -> RunRequest:
    """Gives the request the project's suites, if it has neither a path nor a manifest."""
    if not (request.suites or request.manifest or os.path.lexists(request.manifest_path)):
        if not (found := _find_suites(request.directory)):
            raise ManifestError(
                f"{request.manifest_path}: no such file, and the usual places have no suite for "
                "pytest, asv or pyperf. Name a suite, or a manifest with --manifest, or start with "
                "`metewand init`."
            )
        return replace(request, suites=found)
    if request.keyword is not None and not request.suites:
        raise UsageError("-k selects from a suite. For a manifest, use --implementation.")
    return request


def _find_suites(directory: str) -> list[str]:
    """Returns the paths of the suites below a directory, or else those of its whole repository."""
    for top in dict.fromkeys([directory, repository_around(directory) or directory]):
        candidates = (it for it in _python_files(top, depth=4) if _is_usual_place(it, top))
        paths = set()
        for suite, files, _ in _sorted_into_suites(candidates, directory, top):
            if suite.kind != "asv":
                paths |= {_directory_for(it, top, _FOR_BENCHMARKS) or it for it in files}
            elif _asv_configuration(suite.root, top)[0] or _is_named(suite.root, _FOR_BENCHMARKS):
                paths.add(suite.root)
        if paths:
            return _outermost(paths)
    return []


def suites_at(paths: Sequence[str], directory: str) -> list[Found]:
    """Sorts what these files and directories hold into suites."""
    top, merged = repository_around(directory) or directory, dict[object, Found]()
    for path in paths:
        place = path.partition("::")[0]
        if not os.path.exists(place):
            raise UsageError(f"{os.path.relpath(place, directory)} doesn't exist.")
        files = _python_files(place) if os.path.isdir(place) else [place]
        # pytest may know better: a test can get the fixture through one of another name.
        unknown = [Found(Suite("pytest", directory, "", ()), [])]
        for suite, found, timeout in _sorted_into_suites(files, directory, top) or unknown:
            key = suite if suite.kind == "pyperf" else (suite.kind, suite.root)
            own = (path,) if suite.kind == "pytest" else suite.paths
            if earlier := merged.get(key):
                own, found = earlier.suite.paths + own, earlier.files + found
            merged[key] = Found(replace(suite, paths=tuple(dict.fromkeys(own))), found, timeout)
    return [*merged.values()]


def own_paths(suites: Sequence[Found], directory: str) -> list[str]:
    """Returns the files and directories that belong to these suites, and not to what they measure.

    That is the directory which is named after tests or benchmarks, or one that holds no package.
    """
    top, paths = repository_around(directory) or directory, set[str]()
    for suite, files, _ in suites:
        for file in files or [it.partition("::")[0] for it in suite.paths]:
            home = os.path.dirname(file)
            has_package = home == top or next(Path(home).glob("**/__init__.py"), None)
            is_plain = not has_package and os.path.basename(home) not in ("src", "lib", "python")
            named = (
                suite.root
                if suite.root not in ("", top)
                else _directory_for(file, top, _FOR_SUITES)
            )
            paths.add(named or (home if is_plain and file != top else file))
    return _outermost(paths - {top})


def _sorted_into_suites(files: Iterable[str], directory: str, top: str) -> list[Found]:
    """Goes by asv's names alone, which any helper may have, only if there is no surer sign."""
    members = defaultdict[tuple[Kind, str, float | None], list[str]](list)
    likely, possible = members.copy(), members.copy()
    configuration_for = cache(partial(_asv_configuration, top=top))
    for file in files:
        text, (root, timeout) = Path(file).read_bytes(), configuration_for(os.path.dirname(file))
        kind = next((kind for kind, sign in _SIGNS.items() if sign.search(text)), None)
        if root and kind in ("asv", None):  # whose classes may inherit all their benchmarks
            members["asv", root, timeout].append(file)
        elif kind == "asv":
            home = _directory_for(os.path.dirname(file), top, _FOR_BENCHMARKS)
            (likely if home else possible)[kind, home or _top_package(file), None].append(file)
        elif kind:
            members[kind, file if kind == "pyperf" else "", None].append(file)
    return [
        Found(Suite(kind, directory, root if kind == "asv" else "", tuple(some)), some, timeout)
        for (kind, root, timeout), some in (members or likely or possible).items()
    ]


def _asv_configuration(directory: str, top: str) -> tuple[str, float | None]:
    """Returns the `benchmark_dir` that a directory is within, if any, and its default timeout."""
    for above in (Path(directory), *Path(directory).parents):
        for file in above.glob("asv*.conf.json*"):
            text = re.sub(
                r"(?m)^\s*//.*", "", file.read_text(errors="replace")
            )  # JSON with comments
            named = re.search(r'"benchmark_dir"\s*:\s*"(.*?)"', text)
            timeout = re.search(r'"default_benchmark_timeout"\s*:\s*([\d.]+)', text)
            root = os.path.normpath(above / (named[1] if named else "benchmarks"))
            if Path(directory).is_relative_to(root):
                return root, float(timeout[1]) if timeout else None
        if str(above) == top:
            break
    return "", None


def _python_files(top: str, depth: int = 100) -> Iterator[str]:
    """Lists the Python files below a directory, but for hidden, ignored and installed ones."""
    repository, level = repository_around(top), [top]
    if repository and ignored(repository, [], [top] if top != repository else []):
        repository = None
    for _ in range(depth + 1):
        entries = [it for at in level for it in sorted(Path(at).glob("[!.]*"))]
        yield from (str(it) for it in entries if it.suffix == ".py" and it.is_file())
        level = [
            str(it)
            for it in entries
            if it.is_dir() and not it.is_symlink() and it.name not in _NOT_SOURCES
            if not any((it / mark).exists() for mark in ("pyvenv.cfg", "conda-meta", ".git"))
        ]
        hidden = ignored(repository, [], level) if repository else set()
        level = [it for it in level if it not in hidden]


def _is_usual_place(file: str, top: str) -> bool:
    parts = Path(file).relative_to(os.path.dirname(top)).with_suffix("").parts
    is_named = any(_is_named(part, rf"{_FOR_SUITES}|test_\w+") for part in parts)
    return is_named or bool(_asv_configuration(os.path.dirname(file), top)[0])


def _directory_for(file: str, top: str, pattern: str) -> str | None:
    """Returns the nearest directory around a path, and below `top`, whose name fits."""
    inside = (it for it in (Path(file), *Path(file).parents) if Path(top) in it.parents)
    return next((str(it) for it in inside if _is_named(it, pattern)), None)


def _is_named(path: str | Path, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, os.path.basename(path), re.IGNORECASE))


def _top_package(file: str) -> str:
    top = os.path.dirname(file)
    while os.path.exists(f"{os.path.dirname(top)}/__init__.py"):
        top = os.path.dirname(top)
    return top


def _outermost(paths: set[str]) -> list[str]:
    return sorted(it for it in paths if paths.isdisjoint(map(str, Path(it).parents)))
