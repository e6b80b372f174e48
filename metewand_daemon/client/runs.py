"""Turns a manifest into what the daemon needs to run it."""

import hashlib
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from metewand_daemon.analysis.design import check_design
from metewand_daemon.client import revisions
from metewand_daemon.client.bundle import Bundle as Bundle
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.gate_sides import GateSides, python_behind
from metewand_daemon.client.projects import collect_project
from metewand_daemon.client.snapshots.collector import Collector
from metewand_daemon.client.snapshots.functions import home_of, take_reference
from metewand_daemon.client.snapshots.import_setup import python_path
from metewand_daemon.client.snapshots.local_code import LocalCode
from metewand_daemon.client.snapshots.patterns import collect_files
from metewand_daemon.client.snapshots.reader import FileReader, RevisionView
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.checks import code_entries
from metewand_daemon.planning.encoding import encode_manifest
from metewand_daemon.planning.manifest import Dataset, Evaluator, Implementation, Manifest
from metewand_daemon.planning.parts import require_blocks
from metewand_daemon.planning.plan import count_slots, entries_used, make_plan
from metewand_daemon.planning.reader import read_requested
from metewand_daemon.planning.twins import with_twins
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import Code, Interpreter, RunSpec
from metewand_daemon.protocol.run_request import RunRequest
from metewand_worker.loading.sources import File

CodeEntry = Dataset | Evaluator | Implementation


def bundle_run(
    request: RunRequest, connect: Callable[[], Connection], check_only: bool = False
) -> Bundle:
    """Bundles a run. What can be refused without a daemon is, before one is started."""
    # Suites plug in here.
    return _bundle_manifest(request, connect, check_only)


def bundle_file(
    path: Path,
    experiments: Sequence[str],
    connect: Callable[[], Connection],
    *,
    check_only: bool = False,
    against: str | None = None,
    threshold: float | None = None,
    cluster: str | None = None,
) -> Bundle:
    request = RunRequest(
        directory=os.getcwd(),
        manifest=str(path.absolute()),
        experiments=list(experiments),
        against=against,
        fail_if_slower=threshold,
        cluster=cluster,
    )
    return bundle_run(request, connect, check_only)


def _bundle_manifest(
    request: RunRequest, connect: Callable[[], Connection], check_only: bool
) -> Bundle:
    manifest, experiments = read_requested(request), request.experiments
    path = request.manifest_path.absolute()
    if not check_only:
        count_slots(manifest, experiments)
    if request.against is not None:
        check_design(manifest, experiments, request.manifest_path)
    if request.cluster is not None:
        require_blocks(make_plan(manifest, experiments))
    with ExitStack() as stack:
        subject, other, commit = None, None, None
        if request.revision is not None:
            subject, _ = stack.enter_context(revisions.exported(path.parent, request.revision))
        if request.against is not None:
            view, commit = stack.enter_context(revisions.exported(path.parent, request.against))
            other = request.against, view
        made = bundle(manifest, path.parent, experiments, connect(), check_only, other, subject)
    return made.as_requested(request, commit)


def bundle(
    manifest: Manifest,
    base: Path,
    experiments: Sequence[str],
    connection: Connection,
    check_only: bool = False,
    other: tuple[str, RevisionView] | None = None,
    subject: RevisionView | None = None,
) -> Bundle:
    """Bundles what the chosen experiments use, or everything for a check.

    With `other`, a revision and its view, each implementation gets a twin from there.
    """
    own = manifest.implementations
    if other:
        manifest = with_twins(manifest, other[0])
    used = entries_used(manifest, None if check_only else make_plan(manifest, experiments))
    entries: dict[tuple[str, str], CodeEntry] = {}
    for name, dataset in manifest.datasets.items():
        if name in used.datasets and dataset.function:
            entries["dataset", name] = dataset
    for name, implementation in manifest.implementations.items():
        if name in used.implementations:
            entries["own" if name in own else "twin", name] = implementation
    for name, problem in manifest.problems.items():
        if name in used.problems and problem.evaluator:
            entries["problem", name] = problem.evaluator
    bundler = _Bundler(
        manifest, os.path.abspath(base), connection, other[1] if other else None, subject
    )
    codes = bundler.snapshot(entries)

    def codes_of(*roles: str) -> dict[str, Code]:
        return {name: codes[role, name] for role, name in entries if role in roles}

    spec = RunSpec(
        manifest=encode_manifest(manifest),
        experiments=list(experiments),
        check_only=check_only,
        generators=codes_of("dataset"),
        implementations=codes_of("own", "twin"),
        evaluators=codes_of("problem"),
        dataset_files={
            name: bundler.files(entry.files)
            for name, entry in manifest.datasets.items()
            if name in used.datasets and entry.files
        },
        interpreters=bundler.interpreters,
        variables=allowed_variables(connection.address.is_remote),
    )
    return Bundle(spec, bundler.contents)


class _Bundler:
    """Reads a run's code, locked projects and data files, each file once."""

    def __init__(
        self,
        manifest: Manifest,
        base: str,
        connection: Connection,
        view: RevisionView | None,
        subject: RevisionView | None,
    ) -> None:
        self._manifest = manifest
        self._base = base
        self._is_remote = connection.address.is_remote
        self._limit = connection.welcome.max_snapshot_bytes
        self._working_tree, self._revision = FileReader(), FileReader(view)
        self._subject = FileReader(subject) if subject else self._working_tree
        self._gate = GateSides(view) if view else None
        self.contents: dict[str, bytes | Path] = {}
        self.interpreters: dict[str, Interpreter] = {}

    def snapshot(self, entries: Mapping[tuple[str, str], CodeEntry]) -> dict[tuple[str, str], Code]:
        """Takes one snapshot for all the entries that would see the same files.

        An entry's key is its role (dataset, problem, own or twin) and its name.
        """
        groups: defaultdict[object, dict[tuple[str, str], CodeEntry]] = defaultdict(dict)
        for (role, name), entry in entries.items():
            side = role if self._gate and isinstance(entry, Implementation) else None
            place = home_of(entry.function, self._base) if entry.function else _words_of(entry)
            groups[side, entry.environment, place, *entry.sources][role, name] = entry
        return {key: it for group in groups.values() for key, it in self._take(group).items()}

    def _take(self, group: Mapping[tuple[str, str], CodeEntry]) -> dict[tuple[str, str], Code]:
        (role, name), entry = next(iter(group.items()))
        base, words = self._base, _words_of(entry)
        gate = self._gate if isinstance(entry, Implementation) else None
        reader = {"twin": self._revision, "own": self._subject}.get(role, self._working_tree)
        if entry.environment not in self.interpreters:
            self.interpreters[entry.environment] = self._interpreter(entry.environment, reader)
        interpreter = self.interpreters[entry.environment]
        behind = python_behind(words[0], base) if gate and words else None
        variables = self._manifest.environments[entry.environment].environment_variables
        declared = python_path(variables, base)
        python = self._local_python(interpreter, behind)
        code = LocalCode(reader, python, declared + python_path())
        collector = Collector(code, self._limit, has_budget=not gate)
        # Not even an unused entry's file may hide the standard module that it is named after.
        for _, other in code_entries(self._manifest):
            file = os.path.normpath(os.path.join(base, (other.function or "").rpartition(":")[0]))
            if file.endswith(".py"):
                code.yield_name(file)

        functions = {
            key: take_reference(collector, it.function, base) if it.function else None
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
        if gate and (entry.function or named or behind):
            gate.serve_subprocesses(name, collector, named, words)
        sources, contents = collector.finish(home, in_place=not (gate or self._is_remote))
        if gate and role == "own" and not interpreter.project:  # uv builds each side's own
            gate.refuse_shared_code(name, collector, named, words)
        self.contents.update(contents)
        return {key: Code(function=it, sources=sources, base=base) for key, it in functions.items()}

    def _local_python(self, interpreter: Interpreter, of_command: str | None) -> str:
        """Returns the interpreter whose editable installs count as local code."""
        if interpreter.project:  # which has none, like the Python below a virtual environment
            return os.path.realpath(sys.executable)
        return of_command or (None if self._is_remote else interpreter.python) or sys.executable

    def _interpreter(self, name: str, reader: FileReader) -> Interpreter:
        entry = self._manifest.environments[name]
        is_named = entry.python is not None
        if entry.kind == "local":
            return Interpreter(python=self._python(name), is_named=is_named)
        project, contents = collect_project(name, entry, self._base, reader, self._limit)
        self.contents.update(contents)
        python = self._python(name) if "/" in (entry.python or "") else entry.python
        return Interpreter(python=python, is_named=is_named, project=project)

    def _python(self, environment: str) -> str | None:
        named = self._manifest.environments[environment].python
        if self._is_remote:
            return named
        if named is None:
            return sys.executable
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
