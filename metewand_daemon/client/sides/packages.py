"""Finds a repository's Python projects, where their modules lie, and which need a build."""

import importlib.metadata
import json
import os
import re
import sys
import tomllib
import urllib.parse
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from metewand_daemon.client.snapshots.import_setup import ImportSetup
from metewand_daemon.client.snapshots.local_code import module_name
from metewand_daemon.client.snapshots.reader import FileReader, is_hidden, is_within
from metewand_worker.loading.finders import OWN_PACKAGES

SUITE_NAME = re.compile(r"(\w+[_-])?(tests?|bench(es|marks?|marking)?|perf)|(test|bench)_\w+")
_NO_LIBRARY = {"setup", "conftest", "noxfile", "tasks", "doc", "docs", "examples", "scripts"}
_VENDORED = {"vendor", "vendored", "_vendor", "third_party", "extern", "external", "subprojects"}
_COMPILERS = re.compile(r"(?i)cython|maturin|meson|scikit.build|setuptools.rust|pybind11|nanobind")
_EXTENSIONS = re.compile(rb"\b(ext[_-]modules|cffi_modules|rust_extensions)\s*[=\]]")
_WRITES_VERSION = re.compile(rb"\b(version[_-]file|write_to)\b")
_READS_METADATA = re.compile(rb"importlib[._]metadata|importlib import metadata|pkg_resources")


@dataclass(frozen=True)
class LocalInstall:
    """A distribution that was installed from the repository."""

    is_editable: bool
    is_compiled: bool
    modules: set[str]  # those that it copied


@dataclass(frozen=True)
class Package:
    """A project of the repository, on one side."""

    directory: str
    name: str
    root: str  # from which its modules are imported
    modules: dict[str, str]  # its top-level ones, with their paths


def installs_from(setup: ImportSetup, root: str) -> dict[str, LocalInstall]:
    """Returns what an interpreter has installed from directories below `root`, by directory."""
    found = {}
    for distribution in importlib.metadata.distributions(path=setup.sites):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        path = urllib.parse.unquote(origin.get("url", "").removeprefix("file://"))
        if "dir_info" in origin and is_within(directory := os.path.realpath(path), root):
            is_editable = origin["dir_info"].get("editable", False)
            files = () if is_editable else distribution.files or ()
            found[directory] = LocalInstall(
                is_editable,
                is_compiled="Root-Is-Purelib: false" in (distribution.read_text("WHEEL") or ""),
                modules=top_modules(map(str, files)),
            )
    return found


def with_installed_copies(
    reader: FileReader, setup: ImportSetup, root: str, files: Iterable[str]
) -> Iterator[str]:
    """Lists the projects among a repository's files that are installed, from wherever."""
    for file in sorted(it for it in files if it.endswith(("/pyproject.toml", "/setup.py"))):
        directory = os.path.dirname(file)
        parts = directory.removeprefix(root).split("/")
        if not any(it in _NO_LIBRARY | _VENDORED or SUITE_NAME.fullmatch(it) for it in parts):
            name = is_project(reader, directory) and _name_of(reader, directory)
            if name and any(importlib.metadata.distributions(name=name, path=setup.sites)):
                yield directory


def top_modules(files: Iterable[str]) -> set[str]:
    """Returns the modules and regular packages at the top of an installation."""
    found = (re.fullmatch(r"(\w+)(/__init__)?(\.py|(\.[^/]+)?\.so)", file) for file in files)
    return {it[1] for it in found if it} - {*OWN_PACKAGES}


def is_project(reader: FileReader, directory: str) -> bool:
    """Tells whether there is something to build, and not only settings for tools."""
    settings = _pyproject(reader, directory)
    is_declared = bool({"project", "build-system"} & settings.keys())
    return is_declared or reader.kind(f"{directory}/setup.py") == "file"


def package_in(reader: FileReader, directory: str, editable_roots: Iterable[str]) -> Package:
    """Finds a project's modules: where its name is, or else in the first usual place with any."""
    name = _name_of(reader, directory)
    own = re.sub(r"[-.]", "_", name).lower()
    roots = [it for it in editable_roots if os.path.dirname(it) == directory]
    roots += [f"{directory}/src", directory, f"{directory}/lib", f"{directory}/python"]
    found = {
        root: _modules_in(reader, root, own)
        for root in roots
        if root == directory or not reader.kind(f"{root}/__init__.py")
    }
    root = max(found, key=lambda it: (own in map(str.lower, found[it]), bool(found[it])))
    if not found[root]:  # it may have namespace packages
        root = next(it for it in found if reader.kind(it))
    return Package(directory, name, root, found[root])


def is_compiled(reader: FileReader, package: Package) -> bool:
    requires = _pyproject(reader, package.directory).get("build-system", {}).get("requires", [])
    settings = _text(reader, package.directory, "pyproject.toml", "setup.py")
    directories = (it for it in package.modules.values() if reader.kind(it) == "directory")
    files = (file for it in directories for file in reader.files_below(it, is_hidden))
    is_declared = bool(_COMPILERS.search(str(requires)) or _EXTENSIONS.search(settings))
    return is_declared or any(file.endswith(".pyx") for file in files)


def needs_installing(reader: FileReader, package: Package) -> bool:
    """Tells whether the modules look for a version that only an installation gives them."""
    names = "__init__.py", "_version.py", "version.py", "__about__.py"
    return bool(
        _WRITES_VERSION.search(_text(reader, package.directory, "pyproject.toml", "setup.py"))
        or any(_READS_METADATA.search(_text(reader, it, *names)) for it in package.modules.values())
    )


def _name_of(reader: FileReader, directory: str) -> str:
    if name := _pyproject(reader, directory).get("project", {}).get("name"):
        return str(name)
    texts = _text(reader, directory, "setup.cfg", "setup.py", "pyproject.toml")
    match = re.search(rb"""(?m)(?:^|\()\s*name *= *["']?([\w.-]+)""", texts)
    return match[1].decode() if match else ""


def _modules_in(reader: FileReader, root: str, own: str) -> dict[str, str]:
    """Lists the modules in a directory, less the tests and scripts that may lie beside them."""
    others = {*_NO_LIBRARY, *OWN_PACKAGES, *sys.stdlib_module_names}
    return {
        name: path
        for path, kind in reader.entries(root, only_code=True)
        if (name := module_name(path)).isidentifier()
        and (kind == "file" or reader.kind(f"{path}/__init__.py"))
        and (name.lower() == own or not (name in others or SUITE_NAME.fullmatch(name)))
    }


def _text(reader: FileReader, directory: str, *names: str) -> bytes:
    paths = (f"{directory}/{name}" for name in names)
    return b"\n".join(reader.read(path)[1] for path in paths if reader.kind(path) == "file")


def _pyproject(reader: FileReader, directory: str) -> dict[str, Any]:
    with suppress(ValueError):  # a build will say what is wrong with it
        return tomllib.loads(_text(reader, directory, "pyproject.toml").decode())
    return {"project": {}}
