"""Fixes today's benchmarks, so that runs of them on any two commits can be bundled later."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from metewand_daemon.analysis.design import check_design
from metewand_daemon.client import sides, transfer
from metewand_daemon.client.bundle import Bundle
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.git import git
from metewand_daemon.client.manifest_runs import bundle_manifest
from metewand_daemon.client.sides.frozen_tree import FrozenTree, freeze_tree, thawed_tree
from metewand_daemon.client.sides.manifest_sides import ManifestSides
from metewand_daemon.client.sides.suite_sides import freeze_suite
from metewand_daemon.client.sides.working_tree import WorkingTree
from metewand_daemon.client.snapshots.import_setup import python_path
from metewand_daemon.client.suites.bundling import bundle_suites
from metewand_daemon.client.suites.discovery import own_paths, suites_at
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.choices import apply_request
from metewand_daemon.planning.encoding import decode_manifest, encode_manifest
from metewand_daemon.planning.reader import read_requested
from metewand_daemon.protocol.jobs import RunSpec, blobs_of
from metewand_daemon.protocol.run_request import RunRequest
from metewand_worker.loading.sources import Sources


class FrozenRun(Struct, frozen=True, kw_only=True):
    request: RunRequest  # with the interpreter that was the default
    spec: RunSpec  # of a run of the working tree, without its implementations' sources
    tree: FrozenTree
    suite_paths: list[str]
    borrowed: dict[str, list[str]]  # by implementation: the files that the oldest commit lacks
    search_path: list[str]  # `PYTHONPATH`


def freeze(
    request: RunRequest, oldest: str, connect: Callable[[], Connection]
) -> tuple[FrozenRun, dict[str, bytes | Path]]:
    """Takes all that such runs need of the working tree. Gives its contents too, by digest."""
    python, paths, borrowed = sides.python_for(request), list[str](), {}
    if request.suites:
        today = bundle_suites(request, connect)
        paths = own_paths(suites_at(request.suites, request.directory), request.directory)
        tree, contents = freeze_suite(request, paths)
    else:
        manifest = read_requested(replace(request, against=oldest))
        check_design(manifest, request.experiments, request.manifest_path)
        today = bundle_manifest(manifest, request, connect(), check_only=False)
        with ManifestSides(request, str(request.manifest_path.absolute().parent), None) as maker:
            entries = {name: manifest.implementations[name] for name in today.spec.implementations}
            files = {name: maker.files_of(it, python) for name, it in entries.items()}
            borrowed = {it: [*maker.lacking(oldest, entries[it], files[it])] for it in entries}
            own = sorted({file for each in files.values() for file in each})
            library = maker.library(python, maker.projects(python)).values()
            tree, contents = freeze_tree(maker.tree, own, maker.keep, library)
    codes = {
        name: replace(it, sources=Sources("", {}))
        for name, it in today.spec.implementations.items()
    }
    run = FrozenRun(
        request=replace(request, python=python),
        spec=replace(today.spec, implementations=codes, snapshots={}),
        tree=tree,
        suite_paths=paths,
        borrowed=borrowed,
        search_path=python_path(),
    )
    return run, {it: today.contents[it] for it in blobs_of(run.spec)} | contents


@dataclass
class ThawedRun:
    run: FrozenRun
    tree: WorkingTree
    connection: Connection

    def bundle(self, request: RunRequest) -> Bundle:
        """Bundles a part of the run, on the request's two commits."""
        today, connection = self.run.spec, self.connection
        manifest = apply_request(decode_manifest(today.manifest), request)
        if today.suites:
            codes = {name: today.implementations[name] for name in request.implementations}
            part = replace(
                today,
                manifest=encode_manifest(manifest),
                experiments=request.experiments,
                implementations=codes,
            )
            paths = self.run.suite_paths
            made = sides.bundle_suite(request, connection, paths, lambda _: part, self.tree)
        else:
            made = bundle_manifest(manifest, request, connection, False, (today, self.tree))
        # On a cluster, the default interpreter is each machine's own.
        for name in made.spec.interpreters.keys() & today.interpreters.keys():
            own = made.spec.interpreters[name]
            made.spec.interpreters[name] = replace(own, is_named=today.interpreters[name].is_named)
        return made

    def missing_commits(self, commits: Collection[str]) -> set[str]:
        names = "".join(f"{it}\n" for it in commits)
        lines = git(self.tree.root, "cat-file", "--batch-check", stdin=names).split("\n")
        return {line.split()[0] for line in lines if line.endswith(" missing")}

    def require_commits(self, *commits: str) -> None:
        if missing := self.missing_commits(commits):
            raise SetupError(f"{self.tree.root} no longer has the commit {min(missing)}.")


@contextlib.contextmanager
def thawed(run: FrozenRun, connection: Connection) -> Iterator[ThawedRun]:
    """Makes this process, which must have no other work, ready to bundle the run."""
    root = run.tree.root
    os.environ.pop("PYTHONPATH", None)
    os.environ.update({"PYTHONPATH": os.pathsep.join(run.search_path)} if run.search_path else {})
    if os.stat(root).st_uid != os.geteuid():  # a service reads its members' repositories
        os.environ.update(
            GIT_CONFIG_COUNT="1", GIT_CONFIG_KEY_0="safe.directory", GIT_CONFIG_VALUE_0=root
        )
    with thawed_tree(run.tree, lambda digest: transfer.read_blob(connection, digest)) as tree:
        yield ThawedRun(run, tree, connection)
