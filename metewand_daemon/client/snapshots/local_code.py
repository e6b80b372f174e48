"""Tells where an interpreter finds the user's own code, as opposed to what is installed."""

import ast
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath

from metewand_daemon.client.snapshots.import_setup import holds_distributions, import_setup_of
from metewand_daemon.client.snapshots.reader import FileReader, is_hidden, is_within
from metewand_worker.loading.finders import OWN_PACKAGES
from metewand_worker.loading.sources import File, Sources

_MOST_LEFT_OUT = 2000  # for each root. A worker also looks for the rest where they are.


class LocalCode:
    """The search path and import hooks of one snapshot's workers."""

    def __init__(self, reader: FileReader, python: str, path: Sequence[str]) -> None:
        """`path` is the submitter's own search path, which comes before the interpreter's."""
        self.reader = reader
        self.setup = setup = import_setup_of(python)
        self.roots = [root for root in path if root not in setup.path]
        self.late_roots = [root for root in setup.path if not setup.has_installed(root)]
        self.libraries = {
            root
            for root in (*self.roots, *self.late_roots)
            if setup.has_installed(root) or holds_distributions(root)
        }
        self.hooked: dict[str, str] = {}  # where import hooks find local modules, by name
        self.unimportable: set[str] = set()
        self.subprocess_roots: list[str] = []
        self._python = python
        self._asked: set[bytes] = set()
        self._add_hooked(setup.modules)

    def local_roots(self) -> list[str]:
        roots = dict.fromkeys(self.roots + self.late_roots)
        return [root for root in roots if root not in self.libraries]

    def is_local(self, path: str) -> bool:
        parts = path.split("/")
        ours = ("/".join(parts[: parts.index(it) + 1]) for it in OWN_PACKAGES if it in parts)
        return not (
            self.setup.has_installed(path)
            or any(is_within(path, library) for library in self.libraries)
            or any(map(self.is_regular, ours))
        )

    def is_regular(self, path: str) -> bool:
        """Tells whether `path` is a module's file, or a package with an `__init__`."""
        candidates = (path, *(f"{path}/__init__{suffix}" for suffix in self.setup.suffixes))
        return any(self.reader.kind(candidate) == "file" for candidate in candidates)

    def skips(self, directory: str) -> bool:
        """Tells whether a directory is left out when the one above it is taken."""
        return (
            is_hidden(directory)
            or (os.path.basename(directory) in OWN_PACKAGES and self.is_regular(directory))
            or self.reader.kind(f"{directory}/pyvenv.cfg") is not None
        )

    def package_files(self, directory: str) -> Iterator[str]:
        """Lists a package's code and data, but never a file of secrets such as `.env`."""
        files = self.reader.files_below(directory, self.skips)
        return (file for file in files if not os.path.basename(file).startswith(".env"))

    def top_package(self, file: str) -> str | None:
        """Returns the directory of the outermost regular package around `file`."""
        top, directory = None, os.path.dirname(file)
        while "." not in (os.path.basename(directory) or ".") and self.is_regular(directory):
            top, directory = directory, os.path.dirname(directory)
        return top

    def find(self, name: str, directories: Iterable[str]) -> str | None:
        """Returns the first module or regular package of that dotted name in `directories`."""
        stems = (os.path.join(directory, *name.split(".")) for directory in directories)
        paths = (stem + suffix for stem in stems for suffix in ("", *self.setup.suffixes))
        return next(filter(self.is_regular, paths), None)

    def yield_name(self, file: str) -> None:
        """Lets a standard module come before a function's file that has the same name."""
        if PurePath(file).stem in self.setup.standard and not self.top_package(file):
            self.unimportable.add(file)

    def ask_hooks(self, names: set[bytes]) -> None:
        """Puts names to the import hooks that have no table to read."""
        if self.setup.has_other_hooks and (new := names - self._asked):
            self._asked |= new
            self._add_hooked(import_setup_of(self._python, new).modules)

    def describe(self, digest: str, files: dict[str, File]) -> Sources:
        """Returns all that a worker needs to import from a snapshot of these files."""
        roots = self.local_roots()
        listed = [[path for path, _ in self.reader.entries(root, only_code=True)] for root in roots]
        present = {path for paths in listed for path in paths}
        # A numpy.py that imports numpy is a benchmark named after what it measures.
        unimportable = (self.unimportable & files.keys()) | {
            file
            for file in present & files.keys()
            if _imports_itself(module_name(file), self.reader.read(file)[1])
        }
        taken = {*files, *map(os.path.dirname, files)}
        left_out = {
            os.path.join(os.path.dirname(path), name)
            for paths in listed
            for path in set(paths[:_MOST_LEFT_OUT]) - taken
            if (name := module_name(path)).isascii() and name.isidentifier()
            if name not in self.setup.standard and self.is_regular(path) and self.is_local(path)
        }
        return Sources(
            digest=digest,
            files=files,
            roots=tuple(dict.fromkeys(self.roots)),
            late_roots=tuple(r for r in dict.fromkeys(self.late_roots) if r not in self.roots),
            libraries=tuple(sorted(self.libraries)),
            modules={
                name: path
                for name, path in self.hooked.items()
                if any(is_within(file, path) for file in files)
                and self.find(name, roots) in (None, path, *unimportable)
            },
            unimportable=tuple(sorted(unimportable)),
            subprocess_roots=tuple(dict.fromkeys(self.subprocess_roots)),
            left_out=tuple(sorted(left_out)),
        )

    def _add_hooked(self, modules: dict[str, str]) -> None:
        for name, location in modules.items():
            path = os.path.normpath(location)
            if self.is_local(path):  # setuptools leaves out a single file's suffix
                self.hooked[name] = self.find(module_name(path), [os.path.dirname(path)]) or path


def module_name(path: str) -> str:
    return os.path.basename(path).partition(".")[0]


def _imports_itself(name: str, text: bytes) -> bool:
    is_possible = any(b"import" in line and name.encode() in line for line in text.split(b"\n"))
    return is_possible and name in imported_by(text)  # parsing is slow


@lru_cache(maxsize=16)
def imported_by(text: bytes) -> set[str]:
    """Returns how the module of each import statement starts: with a name, or with dots."""
    found: set[str] = set()
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                found |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                found.add("." * node.level or (node.module or "").partition(".")[0])
    return found
