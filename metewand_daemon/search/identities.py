"""Says what makes two measurements ones of the same benchmark, environment and machine."""

import ast
import hashlib
import importlib.metadata
import os
import platform
import re
from collections.abc import Iterator, Mapping
from functools import cache

import msgspec

from metewand_daemon.analysis.search.benchmarks import Target
from metewand_daemon.client import transfer
from metewand_daemon.client.frozen_runs import ThawedRun
from metewand_daemon.client.sides.working_tree import is_below
from metewand_daemon.client.snapshots.import_setup import import_setup_of
from metewand_daemon.planning.encoding import decode_manifest
from metewand_worker.version import VERSION


def conditions_of(today: ThawedRun, precision: float, added: Mapping[str, str]) -> str:
    """Identifies what all of a history's benchmarks share. The store is the daemon's own."""
    run, root = today.run, today.tree.root
    pythons = {it.python for it in run.spec.interpreters.values() if it.python and not it.project}
    return _digest(
        [VERSION, platform.node(), run.request.cluster, root, run.request.manifest],
        [precision, run.request.repetitions, run.search_path],
        {name: value for name, value in run.spec.variables.items() if name != "PATH"} | {**added},
        {it: [os.path.realpath(it), sorted(_packages(it, root))] for it in pythons},
    )


def _packages(python: str, root: str) -> Iterator[str]:
    """Lists what is installed, but for the project itself, of which each side has its own."""
    for it in importlib.metadata.distributions(path=import_setup_of(python).sites):
        if f"file://{root}" not in (it.read_text("direct_url.json") or ""):
            yield f"{it.name} {it.version}"


def identities_of(today: ThawedRun, targets: Mapping[str, Target]) -> dict[str, str]:
    """Identifies each benchmark by its definition, and by what it gets from the working tree.

    The code under test must not count, or every new commit would make every benchmark another.
    """
    run, manifest = today.run, decode_manifest(today.run.spec.manifest)
    files = run.tree.files
    kept = {path: it for path, it in files.items() if is_below(path, run.request.keep)}
    shared = _digest(kept, {path: files[path] for path in _suite_files(today)})

    @cache
    def data(dataset: str) -> list[object]:
        code, source = run.spec.generators.get(dataset), None
        if code and code.function and (file := code.sources.files.get(code.function.path or "")):
            text = transfer.read_blob(today.connection, file.digest)
            source = _statements_behind(code.function.name.split(".")[0], text)
        return [source, run.spec.dataset_files.get(dataset)]

    return {
        name: _digest(
            [it.id, it.dataset_seed, shared, data(it.dataset)],
            manifest.environments[manifest.implementations[it.implementation].environment],
            [files.get(path) for path in run.borrowed.get(it.implementation, ())],
        )
        for name, (_, it) in targets.items()
    }


def _suite_files(today: ThawedRun) -> set[str]:
    """Lists a suite's files, with its conftest files and whatever those name, to import or read.

    The tests around a suite also come from the working tree, and change with most commits.
    """
    run = today.run
    others = {it for it in run.tree.files if is_below(it, run.tree.paths) and run.suite_paths}
    found = {it for it in others if is_below(it, run.suite_paths) or it.endswith("/conftest.py")}
    pending = set(found)
    while pending:
        texts = (today.tree.reader.read(it)[1] for it in pending if it.endswith(".py"))
        words = {word for text in texts for word in re.findall(r"[\w-]+", os.fsdecode(text))}
        pending = {it for it in others - found if _stem(it) in words}
        found |= pending
    return found


def _stem(path: str) -> str:
    return os.path.basename(path.removesuffix("/__init__.py")).partition(".")[0]


def _statements_behind(name: str, source: bytes) -> list[str]:
    """Gives a module's statements that define a name, or any name that those use."""
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError):
        return [source.hex()]
    found, wanted = list[ast.stmt](), {name}
    while more := [it for it in body if it not in found and wanted & _defined_by(it)]:
        found += more
        wanted |= {node.id for it in more for node in ast.walk(it) if isinstance(node, ast.Name)}
    return [*map(ast.dump, found)]


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    names = (it for it in ast.walk(statement) if isinstance(it, ast.Name))
    return {it.id for it in names if isinstance(it.ctx, ast.Store)}


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()
