"""Bundles a suite: each side is the whole project, with the working tree's suite in it."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePath

from msgspec.structs import replace

from metewand_daemon.client.bundle import Bundle
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.sides.frozen_tree import FrozenTree, freeze_tree
from metewand_daemon.client.sides.interpreters import interpreter_of, python_for
from metewand_daemon.client.sides.maker import SideMaker
from metewand_daemon.client.sides.packages import SUITE_NAME
from metewand_daemon.client.sides.side import Side
from metewand_daemon.client.sides.working_tree import WorkingTree, is_below
from metewand_daemon.client.snapshots.collector import Collector
from metewand_daemon.client.snapshots.local_code import LocalCode
from metewand_daemon.client.snapshots.reader import is_within
from metewand_daemon.errors import MetewandError, SetupError
from metewand_daemon.planning.encoding import decode_manifest, encode_manifest
from metewand_daemon.planning.twins import twin_name, with_twins
from metewand_daemon.protocol.jobs import RunSpec
from metewand_daemon.protocol.run_request import RunRequest
from metewand_worker.loading.sources import Sources

# Lists the benchmarks on a side, as a run whose implementations have no sources yet.
Describe = Callable[[Side], RunSpec]

# In the directories above a suite. The second kind may also describe a build, which gets its own.
_HELPERS = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini")
_SETTINGS = ("pyproject.toml", "setup.cfg")


@contextmanager
def subject_side(request: RunRequest, paths: Sequence[str]) -> Iterator[Side]:
    """Gives the side that a run of the suite at `paths` would measure."""
    with _SuiteSides(request, paths, None) as sides:
        yield sides.with_suite(sides.subject)


def freeze_suite(request: RunRequest, paths: Sequence[str]) -> tuple[FrozenTree, dict[str, bytes]]:
    """Takes what every side of the suite at `paths` gets from the working tree."""
    with _SuiteSides(request, paths, None) as sides:
        return sides.freeze()


def bundle_suite(
    request: RunRequest,
    connection: Connection,
    paths: Sequence[str],
    describe: Describe,
    tree: WorkingTree | None = None,
) -> Bundle:
    """Bundles a run of the suite whose own files and directories are `paths`."""
    limit = connection.welcome.max_snapshot_bytes
    contents: dict[str, bytes | Path] = {}
    added: list[str] = []
    with _SuiteSides(request, paths, connection.address.state_dir, tree) as sides:
        subject = sides.with_suite(sides.subject)
        spec = describe(subject)
        manifest = decode_manifest(spec.manifest)
        codes = {name: replace(it, snapshot="subject") for name, it in spec.implementations.items()}
        snapshots = {"subject": _snapshot(subject, limit, contents)}
        if request.against is not None:
            sides.refuse_shared_code(subject)
            baseline = sides.with_suite(sides.baseline)
            snapshots["baseline"] = _snapshot(baseline, limit, contents)
            is_same = not baseline.is_edited and snapshots["baseline"] == snapshots["subject"]
            if not (is_same or request.revision):
                added = sides.lacking(baseline, list(codes), describe)
            manifest = with_twins(manifest, request.against)
            for name, code in list(codes.items()):
                codes[twin_name(name, request.against)] = replace(code, snapshot="baseline")
    interpreter = interpreter_of(request, sides.python, connection.address.is_remote)
    spec = replace(
        spec,
        manifest=encode_manifest(manifest),
        implementations=codes,
        snapshots=snapshots,
        interpreters=dict.fromkeys(manifest.environments, interpreter),
    )
    return Bundle(spec, contents).as_requested(request, sides.baseline, added)


class _SuiteSides(SideMaker):
    """Makes sides that all have the working tree's suite."""

    @cached_property
    def python(self) -> str:
        return python_for(self._request)

    @cached_property
    def _projects(self) -> list[str]:
        return self.projects(self.python) or [self.tree.root]

    @cached_property
    def _own(self) -> list[str]:
        return [*map(self._widened, self.paths), *self._above(_HELPERS)]

    @cached_property
    def _own_and_settings(self) -> list[str]:
        return [*self._own, *self._above(_SETTINGS)]

    def with_suite(self, commit: str | None) -> Side:
        late = self._own_and_settings
        return self.make(commit, self.python, self._projects, self._own, self.paths, late)

    def freeze(self) -> tuple[FrozenTree, dict[str, bytes]]:
        library = self.library(self.python, self._projects).values()
        late, named = self._own_and_settings, [*self.keep, *self.paths]
        return freeze_tree(self.tree, late, named, library)

    def refuse_shared_code(self, side: Side) -> None:
        others = [it for it in side.files if not is_below(it, self._own)]
        self.refuse_foreign_extensions(side, others)
        if not any(it.endswith((".py", ".so")) for it in others):
            raise SetupError(
                f"All the Python code in {side.root} belongs to the suite, which comes from the "
                "working tree, so both sides would be the same. Name only the benchmarks' files."
            )

    def lacking(self, baseline: Side, names: list[str], describe: Describe) -> list[str]:
        """Returns those of the benchmarks that the revision's own suite doesn't have."""
        if baseline.is_edited:
            baseline = self.make(self.baseline, self.python, self._projects, self._own)
        try:
            known = describe(baseline).implementations
            return [name for name in names if name not in known]
        except MetewandError:  # it has no suite, or one that is broken, which must excuse nothing
            files = (it for it in baseline.files if it.endswith(".py") and is_below(it, self._own))
            text = b" ".join(baseline.reader.read(it)[1] for it in files).decode(errors="replace")
            words = set(re.findall(r"\w+", text))
            bare = {name: re.findall(r"\w+", re.split(r"[\[(]", name)[0]) for name in names}
            return [name for name in names if not words.issuperset(bare[name][-1:])]

    def _above(self, names: Sequence[str]) -> list[str]:
        """Returns the paths of these names in each of the project's directories above the suite."""
        above = {str(it) for path in self.paths for it in PurePath(path).parents}
        return [f"{it}/{name}" for it in above if is_within(it, self.tree.root) for name in names]

    def _widened(self, path: str) -> str:
        """Returns the directory of tests or benchmarks around a path, with its helpers and data."""
        library = self.library(self.python, self._projects).values()
        for directory in map(str, reversed(PurePath(path).parents)):
            is_inside = directory != self.tree.root and is_within(directory, self.tree.root)
            is_apart = library and not any(is_within(it, directory) for it in library)
            if is_inside and is_apart and SUITE_NAME.fullmatch(os.path.basename(directory)):
                return directory
        return path


def _snapshot(side: Side, limit: int, contents: dict[str, bytes | Path]) -> Sources:
    """Takes all of a side, and adds its files to `contents`."""
    collector = Collector(LocalCode(side.reader, side.python, []), limit)
    collector.take(file for file in side.files if file.isprintable())
    taken, found = collector.finish(side.root, in_place=False)
    contents.update(found)
    inside = tuple(it for it in side.search_path if is_within(it, side.root))
    sources = Sources(
        digest=taken.digest,
        files=taken.files,
        roots=tuple(side.search_path),
        libraries=tuple(it for it in side.search_path if it not in inside),
        subprocess_roots=inside,
    )
    return side.proven(sources, is_whole=True)
