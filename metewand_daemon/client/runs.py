"""From a manifest to what the daemon needs to run it."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from metewand_daemon.client import revisions, transfer
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.projects import collect_project
from metewand_daemon.client.snapshots import (
    Redirect,
    collect_files,
    python_behind,
    snapshot_command,
    snapshot_entry,
)
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.manifest import (
    Dataset,
    Evaluator,
    Implementation,
    Manifest,
    encode_manifest,
)
from metewand_daemon.planning.parts import require_blocks
from metewand_daemon.planning.plan import count_slots, make_plan
from metewand_daemon.planning.reader import read_manifest
from metewand_daemon.planning.twins import with_twins
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import Cluster, Code, Gate, Interpreter, RunSpec
from metewand_worker.loading.sources import File


class Bundle(Struct):
    """A run as it was at one moment, not yet sent anywhere."""

    spec: RunSpec
    contents: dict[str, bytes | Path]  # sources and data files, by digest

    def upload(self, connection: Connection) -> RunSpec:
        transfer.store_blobs(connection, self.contents)
        return self.spec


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
    """Whatever can be refused without a daemon is refused before one is started."""
    manifest, base = read_manifest(path), path.absolute().parent
    if not check_only:
        count_slots(manifest, experiments)
    if cluster is not None:
        require_blocks(make_plan(manifest, experiments))
    if against is None:
        made = bundle(manifest, base, experiments, connect(), check_only)
    else:
        with revisions.exported(base, against) as (view, commit):
            made = bundle(manifest, base, experiments, connect(), other=(against, view))
        gate = Gate(revision=against, commit=commit, threshold=threshold)
        made.spec = replace(made.spec, gate=gate)
    if cluster is not None:
        settings = {name: value for name, value in os.environ.items() if name.startswith("DASK_")}
        made.spec = replace(made.spec, cluster=Cluster(address=cluster, variables=settings))
    return made


def bundle(
    manifest: Manifest,
    base: Path,
    experiments: Sequence[str],
    connection: Connection,
    check_only: bool = False,
    other: tuple[str, Redirect] | None = None,
) -> Bundle:
    """Takes only what the chosen experiments use; a check takes everything.

    With `other`, a revision and its view, each implementation gets a twin from there.
    """
    own = {*manifest.implementations}, {*manifest.environments}
    if other:
        manifest = with_twins(manifest, other[0])
    datasets, problems = set(manifest.datasets), set(manifest.problems)
    implementations = set(manifest.implementations)
    if not check_only:
        plan = make_plan(manifest, experiments)
        candidates = [each for experiment in plan.experiments for each in experiment.candidates]
        datasets = {each.dataset for each in candidates}
        problems = {each.problem for each in candidates}
        implementations = {each.implementation for each in candidates}

    is_remote = connection.address.is_remote
    base = Path(os.path.abspath(base))
    collector = _Collector(manifest, base, is_remote, connection.welcome.max_snapshot_bytes)
    if other:
        collector.views = dict.fromkeys(manifest.environments.keys() - own[1], other[1])
        collector.checkouts = revisions.checkouts(other[1])
    spec = RunSpec(
        manifest=encode_manifest(manifest),
        experiments=list(experiments),
        check_only=check_only,
        generators={
            name: collector.code(entry)
            for name, entry in manifest.datasets.items()
            if name in datasets and entry.function
        },
        implementations={
            name: collector.code(entry, other[1] if other and name not in own[0] else None)
            for name, entry in manifest.implementations.items()
            if name in implementations
        },
        evaluators={
            name: collector.code(entry)
            for name, problem in manifest.problems.items()
            if name in problems and (entry := problem.evaluator)
        },
        dataset_files={
            name: collector.files(entry.files)
            for name, entry in manifest.datasets.items()
            if name in datasets and entry.files
        },
        interpreters=collector.interpreters,
        variables=allowed_variables(is_remote),
    )
    for name in own[0] & implementations if other else ():
        assert other
        collector.refuse_shared_code(name, spec.implementations[name], other[1])
    return Bundle(spec, collector.contents)


class _Collector:
    def __init__(self, manifest: Manifest, base: Path, is_remote: bool, limit: int) -> None:
        self._manifest = manifest
        self._base = base
        self._is_remote = is_remote
        self._limit = limit
        self.contents: dict[str, bytes | Path] = {}
        self.views: dict[str, Redirect] = {}  # for the environments of another revision
        self.checkouts: list[str] = []  # of a gate's repository
        self.interpreters: dict[str, Interpreter] = {}

    def code(
        self, entry: Dataset | Evaluator | Implementation, view: Redirect | None = None
    ) -> Code:
        if entry.environment not in self.interpreters:
            self.interpreters[entry.environment] = self._interpreter(entry.environment)
        checkouts = self.checkouts if isinstance(entry, Implementation) else []
        where = self._base, entry.sources, self._judge(entry), view, self._limit, checkouts
        is_built = self.interpreters[entry.environment].project is not None
        if entry.function:
            snapshot = snapshot_entry(entry.function, *where, is_built)
            function, sources, contents = snapshot.function, snapshot.sources, snapshot.contents
        else:
            assert isinstance(entry, Implementation) and entry.command
            words = [*entry.command, *(entry.prepare or ())]
            function, (sources, contents) = None, snapshot_command(words, *where, is_built)
        self.contents.update(contents)
        return Code(function=function, sources=sources, base=str(self._base))

    def refuse_shared_code(self, name: str, code: Code, view: Redirect) -> None:
        entry = self._manifest.implementations[name]
        if self.interpreters[entry.environment].project is None:
            python, words = self._judge(entry), entry.command or []
            revisions.refuse_shared_code(name, code, words, self.contents, python, view)

    def _judge(self, entry: Dataset | Evaluator | Implementation) -> str:
        """The interpreter whose editable installs count as local code."""
        interpreter = self.interpreters[entry.environment]
        if interpreter.project:  # which has none, like the Python below a virtual environment
            return os.path.realpath(sys.executable)
        command = entry.command if self.checkouts and isinstance(entry, Implementation) else None
        if command and (python := python_behind(command[0], str(self._base))):
            return python
        return sys.executable if self._is_remote else interpreter.python or sys.executable

    def _interpreter(self, name: str) -> Interpreter:
        entry = self._manifest.environments[name]
        is_named = entry.python is not None
        if entry.kind == "local":
            return Interpreter(python=self._python(name), is_named=is_named)
        view = self.views.get(name)
        project, contents = collect_project(name, entry, str(self._base), view, self._limit)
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
        path = os.path.abspath(self._base / os.path.expanduser(named)) if "/" in named else named
        if (found := shutil.which(path)) is None:
            raise SetupError(
                f'environments.{environment}.python is "{named}", but {path} is no program here.'
            )
        return found

    def files(self, patterns: Sequence[str]) -> dict[str, File]:
        files = {}
        for name, path in collect_files(self._base, patterns).items():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            self.contents[digest] = path
            files[name] = File(digest)
        return files
