"""Turns a manifest into what the daemon needs to run it."""

import hashlib
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, TypeVar

from metewand_daemon.client.bundle import Bundle
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.gate_sides import GateSides, python_behind
from metewand_daemon.client.projects import collect_project
from metewand_daemon.client.sides.interpreters import interpreter_of, local_interpreter, python_for
from metewand_daemon.client.sides.manifest_sides import ManifestSides
from metewand_daemon.client.sides.side import Side
from metewand_daemon.client.sides.working_tree import WorkingTree
from metewand_daemon.client.snapshots.collector import Collector
from metewand_daemon.client.snapshots.functions import home_of, take_reference
from metewand_daemon.client.snapshots.import_setup import python_path
from metewand_daemon.client.snapshots.local_code import LocalCode
from metewand_daemon.client.snapshots.patterns import collect_files
from metewand_daemon.client.snapshots.reader import FileReader
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.checks import code_entries
from metewand_daemon.planning.encoding import encode_manifest
from metewand_daemon.planning.manifest import Dataset, Evaluator, Implementation, Manifest
from metewand_daemon.planning.plan import entries_used, make_plan
from metewand_daemon.planning.twins import twin_names, with_twins
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import Code, Interpreter, RunSpec
from metewand_daemon.protocol.run_request import RunRequest
from metewand_worker.loading.sources import File

CodeEntry = Dataset | Evaluator | Implementation
Key = TypeVar("Key")


class _Part(NamedTuple):
    """An entry of the manifest, and where its code is taken from."""

    entry: CodeEntry
    role: str = "shared"  # or, for a side's implementation, "subject", "twin" or "kept"
    keep: tuple[str, ...] = ()  # the files that a side takes from the working tree for it


def bundle_manifest(
    manifest: Manifest,
    request: RunRequest,
    connection: Connection,
    check_only: bool,
    frozen: tuple[RunSpec, WorkingTree] | None = None,
) -> Bundle:
    """Bundles what the chosen experiments use, or everything for a check.

    `frozen` is an earlier run of the manifest and the working tree of then, to use in place of now.
    """
    earlier, tree = frozen or (RunSpec(manifest=b""), None)
    base, experiments = str(request.manifest_path.absolute().parent), request.experiments
    used = entries_used(manifest, None if check_only else make_plan(manifest, experiments))
    datasets = {
        name: it for name, it in manifest.datasets.items() if name in used.datasets and not frozen
    }
    problems = {
        name: it for name, it in manifest.problems.items() if name in used.problems and not frozen
    }
    own = {
        name: it for name, it in manifest.implementations.items() if name in used.implementations
    }
    with ExitStack() as stack:
        sides = None
        if (request.against, request.revision) != (None, None):
            sides = stack.enter_context(
                ManifestSides(request, base, connection.address.state_dir, tree)
            )
        bundler = _Bundler(manifest, request, base, connection, sides)
        if sides:
            manifest, implementations = bundler.take_sides(own)
        shared = {("dataset", name): _Part(it) for name, it in datasets.items() if it.function}
        shared |= {
            ("problem", name): _Part(it.evaluator) for name, it in problems.items() if it.evaluator
        }
        shared |= {} if sides else {("implementation", name): _Part(it) for name, it in own.items()}
        codes = bundler.snapshot(shared)

    def codes_of(kind: str) -> dict[str, Code]:
        return {name: code for (each, name), code in codes.items() if each == kind}

    spec = RunSpec(
        manifest=encode_manifest(manifest),
        experiments=list(experiments),
        check_only=check_only,
        generators=earlier.generators | codes_of("dataset"),
        implementations=implementations if sides else codes_of("implementation"),
        evaluators=earlier.evaluators | codes_of("problem"),
        dataset_files=earlier.dataset_files
        | {name: bundler.files(it.files) for name, it in datasets.items() if it.files},
        interpreters=earlier.interpreters | bundler.interpreters,
        variables=allowed_variables(connection.address.is_remote),
    )
    baseline = sides.baseline if sides else None
    return Bundle(spec, bundler.contents).as_requested(request, baseline, bundler.added)


class _Bundler:
    """Reads a run's code, locked projects and data files, each file once."""

    def __init__(
        self,
        manifest: Manifest,
        request: RunRequest,
        base: str,
        connection: Connection,
        sides: ManifestSides | None,
    ) -> None:
        self._manifest = manifest
        self._request = request
        self._base = os.path.normpath(base)
        self._is_remote = connection.address.is_remote
        self._limit = connection.welcome.max_snapshot_bytes
        self._working_tree = FileReader()
        self._sides = sides
        self._gate = GateSides(sides.tree.root) if sides else None
        self._default_python = python_for(request)
        self.contents: dict[str, bytes | Path] = {}
        self.interpreters: dict[str, Interpreter] = {}
        self.added: list[str] = []  # the implementations that the other revision lacks

    def take_sides(self, own: Mapping[str, Implementation]) -> tuple[Manifest, dict[str, Code]]:
        """Takes the implementations and their twins. Returns them, and the manifest with both."""
        sides, revision, manifest = self._sides, self._request.against, self._manifest
        assert sides
        files = {name: sides.files_of(it, self._local_python(it)) for name, it in own.items()}
        sides.function_files = {it for name in own if own[name].function for it in files[name]}
        lacked = {name: sides.lacking(sides.subject, it, files[name]) for name, it in own.items()}
        codes = self.snapshot(
            {name: _Part(it, "subject", lacked[name]) for name, it in own.items()}
        )
        if revision is None:
            return manifest, codes

        self._manifest = with_twins(manifest, revision)
        names = {name: twin_names(name, revision) for name in own}
        twins = {name: self._manifest.implementations[names[name][0]] for name in own}
        lacked = {name: sides.lacking(sides.baseline, it, files[name]) for name, it in own.items()}
        self.added = [name for name in own if lacked[name]]
        codes |= self.snapshot({names[it][0]: _Part(twins[it], "twin", lacked[it]) for it in own})
        unclear = {}
        for name in () if sides.subject else own:
            edited = sides.edited([it for it in files[name] if it not in lacked[name]])
            now = self._inputs(own[name], codes[name], edited)
            if edited and now != self._inputs(twins[name], codes[names[name][0]], edited):
                unclear[name] = _Part(twins[name], "kept", tuple(files[name]))
        codes |= self.snapshot({names[name][1]: part for name, part in unclear.items()})
        return with_twins(manifest, revision, unclear), codes

    def snapshot(self, parts: Mapping[Key, _Part]) -> dict[Key, Code]:
        """Takes one snapshot for all the entries that would see the same files."""
        groups: defaultdict[object, dict[Key, _Part]] = defaultdict(dict)
        for key, part in parts.items():
            entry = part.entry
            place = home_of(entry.function, self._base) if entry.function else _words_of(entry)
            groups[part.keep, entry.environment, place, *entry.sources][key] = part
        return {key: it for group in groups.values() for key, it in self._take(group).items()}

    def _take(self, group: Mapping[Key, _Part]) -> dict[Key, Code]:
        name, part = next(iter(group.items()))
        entry, base, words = part.entry, self._base, _words_of(part.entry)
        behind = python_behind(words[0], base) if part.role != "shared" and words else None
        python = self._local_python(entry, behind)
        side = self._side_of(part, python, is_python=bool(entry.function or behind))
        reader = side.reader if side else self._working_tree
        if entry.environment not in self.interpreters:
            self.interpreters[entry.environment] = self._interpreter(entry.environment, reader)
        variables = self._manifest.environments[entry.environment].environment_variables
        declared = python_path(variables, base)
        code = LocalCode(reader, python, declared + python_path())
        code.roots += side.roots if side else ()
        collector = Collector(code, self._limit, has_budget=not side)
        # Not even an unused entry's file may hide the standard module that it is named after.
        for _, other in code_entries(self._manifest):
            file = os.path.normpath(os.path.join(base, (other.function or "").rpartition(":")[0]))
            if file.endswith(".py"):
                code.yield_name(file)

        functions = {
            key: take_reference(collector, it.entry.function, base) if it.entry.function else None
            for key, it in group.items()
        }
        collector.take_command(words, base)
        collector.take_sources(entry.sources, base)
        named = list(collector.files)
        # Subprocesses inherit the variable, and must get the same copies.
        code.subprocess_roots += filter(code.is_local, declared)
        home = home_of(entry.function, base) if entry.function else base
        scripts = [file for file in named if file.endswith(".py")]
        if entry.function or declared or scripts:
            collector.take_nearby(home, scripts)
        # Any other program has nothing to do with the repository, which the gate must get to see.
        if self._gate and side and (entry.function or named or behind or side.built):
            collector.take(side.built)
            self._gate.serve_subprocesses(str(name), side, collector, named, words)
        sources, contents = collector.finish(home, in_place=not (side or self._is_remote))
        if self._gate and self._sides and side and not self._is_locked(entry):
            sources = side.proven(sources)
            if part.role == "subject":
                self._sides.refuse_foreign_extensions(side, filter(side.holds, collector.files))
                self._gate.refuse_shared_code(str(name), collector, named, words)
        self.contents.update(contents)
        return {key: Code(function=it, sources=sources, base=base) for key, it in functions.items()}

    def _side_of(self, part: _Part, python: str, is_python: bool) -> Side | None:
        if part.role == "shared" or not (sides := self._sides):
            return None
        if self._is_locked(part.entry):  # uv builds each side's own
            projects = []
        elif is_python and self._manifest.environments[part.entry.environment].python is None:
            projects = sides.projects(python)
        else:
            projects = sides.installed_projects(python)
        commit = sides.subject if part.role == "subject" else sides.baseline
        return sides.side(commit, python, projects, part.keep)

    def _inputs(self, entry: CodeEntry, code: Code, apart_from: Sequence[str]) -> object:
        """Returns the files that an implementation's snapshot and environment are made of."""
        project = self.interpreters[entry.environment].project
        left_out = {code.sources.files.get(path) for path in apart_from}
        files = (*code.sources.files.items(), *(project.files.items() if project else ()))
        return {path: file for path, file in files if file not in left_out}

    def _is_locked(self, entry: CodeEntry) -> bool:
        return self._manifest.environments[entry.environment].kind == "uv"

    def _local_python(self, entry: CodeEntry, of_command: str | None = None) -> str:
        """Returns the interpreter whose editable installs count as local code."""
        if self._is_locked(entry):  # which has none, like the Python below a virtual environment
            return os.path.realpath(sys.executable)
        named = None if self._is_remote else self._manifest.environments[entry.environment].python
        return of_command or (self._python(entry.environment) if named else self._default_python)

    def _interpreter(self, name: str, reader: FileReader) -> Interpreter:
        entry = self._manifest.environments[name]
        is_named, python = entry.python is not None, entry.python
        if entry.kind == "local" and not is_named:
            return interpreter_of(self._request, self._default_python, self._is_remote)
        if entry.kind == "local" and not self._is_remote:
            return local_interpreter(self._python(name), is_named)
        if entry.kind == "local":
            return Interpreter(python=python, is_named=is_named)
        project, contents = collect_project(name, entry, self._base, reader, self._limit)
        self.contents.update(contents)
        python = self._python(name) if "/" in (python or "") and not self._is_remote else python
        return Interpreter(python=python, is_named=is_named, project=project)

    def _python(self, environment: str) -> str:
        """Finds the interpreter that an environment names."""
        named = self._manifest.environments[environment].python or ""
        # Never resolved: a virtual environment is known by the path of its link.
        path = (
            os.path.abspath(Path(self._base, os.path.expanduser(named))) if "/" in named else named
        )
        if (found := shutil.which(path)) is None:
            raise SetupError(
                f'environments.{environment}.python is "{named}", but {path} is no program here.'
            )
        return found

    def files(self, patterns: Sequence[str]) -> dict[str, File]:
        files = {}
        for name, path in collect_files(Path(self._base), patterns).items():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            self.contents[digest] = path
            files[name] = File(digest)
        return files


def _words_of(entry: CodeEntry) -> tuple[str, ...]:
    """Returns the words of an entry's command and of its `prepare`, if it has them."""
    if isinstance(entry, Implementation) and entry.command:
        return (*entry.command, *(entry.prepare or ()))
    return ()
