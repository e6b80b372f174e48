"""From a manifest to what the daemon needs to run it."""

import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from metewand_daemon.client import transfer
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.snapshots import collect_files, snapshot_command, snapshot_entry
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.manifest import (
    Dataset,
    Evaluator,
    Implementation,
    Manifest,
    encode_manifest,
)
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.protocol.environment import allowed_variables
from metewand_daemon.protocol.jobs import Code, Interpreter, RunSpec
from metewand_worker.sources import File


class Bundle(Struct):
    """A run as it was at one moment, not yet sent anywhere."""

    spec: RunSpec
    contents: dict[str, bytes | Path]  # sources and data files, by digest

    def upload(self, connection: Connection) -> RunSpec:
        transfer.store_blobs(connection, self.contents)
        return self.spec


def bundle(
    manifest: Manifest,
    base: Path,
    experiments: Sequence[str],
    connection: Connection,
    check_only: bool = False,
) -> Bundle:
    """Takes only what the chosen experiments use; a check takes everything."""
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
            name: collector.code(entry)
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
    return Bundle(spec, collector.contents)


class _Collector:
    def __init__(self, manifest: Manifest, base: Path, is_remote: bool, limit: int) -> None:
        self._manifest = manifest
        self._base = base
        self._is_remote = is_remote
        self._limit = limit
        self.contents: dict[str, bytes | Path] = {}
        self.interpreters: dict[str, Interpreter] = {}

    def code(self, entry: Dataset | Evaluator | Implementation) -> Code:
        python = self._python(entry.environment)
        self.interpreters[entry.environment] = Interpreter(python=python)
        judge = python if python and not self._is_remote else sys.executable
        where = self._base, entry.sources, judge
        if entry.function:
            snapshot = snapshot_entry(entry.function, *where, limit=self._limit)
            function, sources, contents = snapshot.function, snapshot.sources, snapshot.contents
        else:
            assert isinstance(entry, Implementation) and entry.command
            words = [*entry.command, *(entry.prepare or ())]
            function, (sources, contents) = None, snapshot_command(words, *where, limit=self._limit)
        self.contents.update(contents)
        return Code(function=function, sources=sources, base=str(self._base))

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
