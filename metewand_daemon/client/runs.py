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
from metewand_daemon.client.environment import allowed_variables
from metewand_daemon.client.snapshots import Snapshot, collect_files, snapshot_entry
from metewand_daemon.client.tasks import store_sources
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.manifest import Manifest, encode_manifest
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.planning.reader import read_manifest
from metewand_daemon.protocol.jobs import Code, Interpreter, RunSpec
from metewand_worker.sources import File


class Bundle(Struct):
    """A run as it was at one moment, not yet sent anywhere."""

    spec: RunSpec
    snapshots: list[Snapshot]
    data_files: dict[str, Path]  # by digest

    def upload(self, connection: Connection) -> RunSpec:
        for snapshot in self.snapshots:
            store_sources(connection, snapshot)
        transfer.store_blobs(connection, self.data_files)
        return self.spec


def bundle_file(
    path: Path, experiments: Sequence[str], is_remote: bool, check_only: bool = False
) -> Bundle:
    base = path.absolute().parent
    return bundle(read_manifest(path), base, experiments, is_remote, check_only)


def bundle(
    manifest: Manifest,
    base: Path,
    experiments: Sequence[str],
    is_remote: bool,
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

    collector = _Collector(manifest, base, is_remote)
    spec = RunSpec(
        manifest=encode_manifest(manifest),
        experiments=list(experiments),
        check_only=check_only,
        generators={
            name: collector.code(entry.function, entry.sources, entry.environment)
            for name, entry in manifest.datasets.items()
            if name in datasets and entry.function
        },
        implementations={
            name: collector.code(entry.function, entry.sources, entry.environment)
            for name, entry in manifest.implementations.items()
            if name in implementations
        },
        evaluators={
            name: collector.code(entry.function, entry.sources, entry.environment)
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
    return Bundle(spec, collector.snapshots, collector.data_files)


class _Collector:
    def __init__(self, manifest: Manifest, base: Path, is_remote: bool) -> None:
        self._manifest = manifest
        self._base = base
        self._is_remote = is_remote
        self.snapshots: list[Snapshot] = []
        self.data_files: dict[str, Path] = {}
        self.interpreters: dict[str, Interpreter] = {}

    def code(self, function: str, sources: Sequence[str], environment: str) -> Code:
        python = self._python(environment)
        self.interpreters[environment] = Interpreter(python=python)
        judge = python if python and not self._is_remote else sys.executable
        snapshot = snapshot_entry(function, self._base, sources, judge)
        self.snapshots.append(snapshot)
        return Code(function=snapshot.function, sources=snapshot.sources)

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
            self.data_files[digest] = path
            files[name] = File(digest)
        return files
