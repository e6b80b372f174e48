"""Gathers the files that uv needs to build a locked environment."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

from metewand_daemon.client.git import git
from metewand_daemon.client.snapshots.reader import FileReader, is_hidden, is_within
from metewand_daemon.errors import LimitExceeded, SetupError
from metewand_daemon.planning.manifest import EnvironmentEntry
from metewand_daemon.protocol.jobs import Project

_SETTINGS = ("pyproject.toml", "uv.toml", ".python-version")
_BUILD_LEFTOVERS = ("build", "dist", "target", "node_modules")


def collect_project(
    name: str, environment: EnvironmentEntry, base: str, reader: FileReader, limit: int
) -> tuple[Project, dict[str, bytes]]:
    """Returns the project and its contents, by digest."""
    project = os.path.normpath(os.path.join(base, environment.project or "."))
    named = environment.lockfile or "uv.lock"
    lockfile = os.path.normpath(os.path.join(base if "/" in named else project, named))
    if named == "uv.lock" and reader.kind(lockfile) is None:
        lockfile = _workspace_lockfile(reader, project) or lockfile
    for needed in (f"{project}/pyproject.toml", lockfile):
        if reader.kind(needed) != "file":
            raise SetupError(
                f'The environment "{name}" needs {needed}, and there is no such file{reader.where}.'
                + " `uv lock` writes it." * (needed == lockfile and not reader.view)
            )
    # A workspace's lock file lies above its members. Any other stands in for the project's own.
    is_above = lockfile.endswith("/uv.lock") and is_within(project, os.path.dirname(lockfile))
    root = os.path.dirname(lockfile) if is_above else project
    origins = {path: path for path in _inputs(reader, root, project, lockfile)}
    origins[f"{root}/uv.lock"] = lockfile

    if (size := sum(map(reader.size, origins.values()))) > limit:
        raise LimitExceeded(
            f'The project of the environment "{name}" takes {size:,} bytes, past the limit of '
            f"{limit:,} on sources. Have git ignore what building it doesn't need."
        )
    top = os.path.commonpath([root, *map(os.path.dirname, origins)])
    files, contents = {}, {}
    for path, origin in sorted(origins.items()):
        file, content = reader.read(origin)
        files[os.path.relpath(path, top)], contents[file.digest] = file, content
    return Project(files=files, directory=os.path.relpath(project, top)), contents


def _workspace_lockfile(reader: FileReader, project: str) -> str | None:
    """Finds the nearest lock file above the project that has it as a member."""
    for root in map(str, PurePath(project).parents):
        if reader.kind(lockfile := os.path.join(root, "uv.lock")) == "file":
            sources = [package.get("source", {}) for package in _packages(reader, lockfile)]
            places = {source.get(kind) for source in sources for kind in ("editable", "virtual")}
            if os.path.relpath(project, root) in places:
                return lockfile
    return None


def _inputs(reader: FileReader, root: str, project: str, lockfile: str) -> Iterator[str]:
    """Lists the settings, and the files of the packages to build. Other edits rebuild nothing."""
    paths = [f"{directory}/{name}" for directory in (root, project) for name in _SETTINGS]
    for package in _packages(reader, lockfile):
        for kind, place in package.get("source", {}).items():
            path = os.path.normpath(os.path.join(root, str(place)))
            if kind == "virtual":
                paths.append(f"{path}/pyproject.toml")
            elif kind in ("editable", "directory", "path", "registry") and not os.path.isabs(place):
                paths += _files_below(reader, path) if reader.kind(path) == "directory" else [path]
    return (path for path in paths if reader.kind(path) == "file")


def _packages(reader: FileReader, lockfile: str) -> list[dict[str, dict[str, str]]]:
    try:
        return list(tomllib.loads(reader.read(lockfile)[1].decode()).get("package", []))
    except ValueError:
        return []  # uv will say what is wrong with it


def _files_below(reader: FileReader, directory: str) -> list[str]:
    def is_no_source(path: str) -> bool:
        is_leftover = os.path.relpath(path, directory) in _BUILD_LEFTOVERS
        return is_hidden(path) or is_leftover or reader.kind(f"{path}/pyvenv.cfg") is not None

    if reader.view and is_within(directory, reader.view.root):  # all of it is tracked
        return list(reader.files_below(directory, lambda _: False))
    names = ""
    with suppress(SetupError):  # it is in no repository
        names = git(directory, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    listed = [os.path.join(directory, name) for name in names.split("\0") if name] or [directory]
    # git lists a submodule, and a link to a directory, as one entry.
    return [
        path
        for it in listed
        for path in (
            reader.files_below(it, is_no_source) if reader.kind(it) == "directory" else [it]
        )
    ]
