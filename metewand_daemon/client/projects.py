"""The files that uv needs to build a locked environment."""

import hashlib
import os
import tomllib
from collections.abc import Iterator
from pathlib import PurePath

from metewand_daemon.client.revisions import files_to_keep
from metewand_daemon.client.snapshots.patterns import is_hidden
from metewand_daemon.client.snapshots.tree import Redirect, Tree, is_within
from metewand_daemon.errors import LimitExceeded, SetupError
from metewand_daemon.planning.manifest import Environment
from metewand_daemon.protocol.jobs import Project
from metewand_worker.loading.sources import File

_SETTINGS = ("pyproject.toml", "uv.toml", ".python-version")
_BUILD_LEFTOVERS = ("build", "dist", "target", "node_modules")


def collect_project(
    name: str, environment: Environment, base: str, view: Redirect | None, limit: int
) -> tuple[Project, dict[str, bytes]]:
    """The project and its contents, by digest."""
    tree = Tree(view)
    project = os.path.normpath(os.path.join(base, environment.project or "."))
    named = environment.lockfile or "uv.lock"
    lockfile = os.path.normpath(os.path.join(base if "/" in named else project, named))
    if named == "uv.lock" and tree.kind(lockfile) is None:
        lockfile = _workspace_lockfile(tree, project) or lockfile
    for needed in (f"{project}/pyproject.toml", lockfile):
        if tree.kind(needed) != "file":
            raise SetupError(
                f'The environment "{name}" needs {needed}, and there is no such file'
                f"{' in the other revision' if view else ''}."
                + " `uv lock` writes it."
                * (needed == lockfile and not view)
            )
    # A workspace's lock file lies above its members. Any other stands in for the project's own.
    is_above = lockfile.endswith("/uv.lock") and is_within(project, os.path.dirname(lockfile))
    root = os.path.dirname(lockfile) if is_above else project
    origins = {path: path for path in _inputs(tree, root, project, lockfile)}
    origins[f"{root}/uv.lock"] = lockfile

    if (size := sum(map(tree.size, origins.values()))) > limit:
        raise LimitExceeded(
            f'The project of the environment "{name}" takes {size:,} bytes, past the limit of '
            f"{limit:,} on sources. Have git ignore what building it doesn't need."
        )
    top = os.path.commonpath([root, *map(os.path.dirname, origins)])
    files, contents = {}, {}
    for path, origin in sorted(origins.items()):
        content, is_executable = tree.read(origin)
        digest = hashlib.sha256(content).hexdigest()
        files[os.path.relpath(path, top)], contents[digest] = File(digest, is_executable), content
    return Project(files=files, directory=os.path.relpath(project, top)), contents


def _workspace_lockfile(tree: Tree, project: str) -> str | None:
    """The nearest one above the project that has it as a member."""
    for root in map(str, PurePath(project).parents):
        if tree.kind(lockfile := os.path.join(root, "uv.lock")) == "file":
            sources = [package.get("source", {}) for package in _packages(tree, lockfile)]
            places = {source.get(kind) for source in sources for kind in ("editable", "virtual")}
            if os.path.relpath(project, root) in places:
                return lockfile
    return None


def _inputs(tree: Tree, root: str, project: str, lockfile: str) -> Iterator[str]:
    """Whole directories only for packages that are built, so that other edits rebuild nothing."""
    paths = [f"{directory}/{name}" for directory in (root, project) for name in _SETTINGS]
    for package in _packages(tree, lockfile):
        for kind, place in package.get("source", {}).items():
            path = os.path.normpath(os.path.join(root, str(place)))
            if kind == "virtual":
                paths.append(f"{path}/pyproject.toml")
            elif kind in ("editable", "directory", "path", "registry") and not os.path.isabs(place):
                paths += _files_below(tree, path) if tree.kind(path) == "directory" else [path]
    return (path for path in paths if tree.kind(path) == "file")


def _packages(tree: Tree, lockfile: str) -> list[dict[str, dict[str, str]]]:
    try:
        return list(tomllib.loads(tree.read(lockfile)[0].decode()).get("package", []))
    except ValueError:
        return []  # uv will say what is wrong with it


def _files_below(tree: Tree, directory: str) -> list[str]:
    def is_no_source(path: str) -> bool:
        is_leftover = os.path.relpath(path, directory) in _BUILD_LEFTOVERS
        return is_hidden(path) or is_leftover or tree.kind(f"{path}/pyvenv.cfg") is not None

    def walk(start: str) -> list[str]:
        return [path for path, kind in tree.walk(start, is_no_source) if kind == "file"]

    if tree.view and is_within(directory, str(tree.view.live_root)):  # all of it is tracked
        return [path for path, kind in tree.walk(directory, lambda _: False) if kind == "file"]
    listed = files_to_keep(directory)
    if not listed:
        return walk(directory)
    # git lists a submodule, and a link to a directory, as one entry.
    return [
        path
        for entry in listed
        for path in (walk(entry) if tree.kind(entry) == "directory" else [entry])
    ]
