"""Tells where an interpreter finds the user's own code, as opposed to what is installed."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import PurePath

from metewand_daemon.client.snapshots.import_setup import holds_distributions, import_setup_of
from metewand_daemon.client.snapshots.reader import FileReader, is_hidden, is_within
from metewand_worker.loading.finders import OWN_DIRECTORY, OWN_PACKAGES
from metewand_worker.loading.sources import File, Sources

_MOST_LEFT_OUT = 2000  # for each root. A worker also looks for the rest where they are.
# Files that mark a virtual environment, a conda environment and a daemon's state directory.
NOT_SOURCES = ("pyvenv.cfg", "conda-meta/history", "store.sqlite3")
_SUFFIX = re.compile(r"\.(py|([^.]+\.)?so)$")
_IMPORT = re.compile(rb"(?m)(?:^|[;:])[ \t]*(?:from +(\.+|\w+)[\w.]* +import|import +([\w., ]+))")


class LocalCode:
    """The search path and import hooks of one snapshot's workers."""

    def __init__(self, reader: FileReader, python: str, path: Sequence[str]) -> None:
        """`path` is the submitter's own search path, which comes before the interpreter's."""
        self.reader = reader
        self.setup = setup = import_setup_of(python)
        self.roots = [root for root in path if root not in setup.path]
        self.late_roots = [root for root in setup.path if not setup.has_installed(root)]
        roots = *self.roots, *self.late_roots
        self.libraries = {it for it in roots if setup.has_installed(it) or holds_distributions(it)}
        self.subprocess_roots: list[str] = []
        self._unimportable: set[str] = set()
        self.hooked = {  # where import hooks find local modules. setuptools leaves out a suffix.
            name: self.find(module_name(path), [os.path.dirname(path)]) or path
            for name, location in setup.modules.items()
            if self.is_local(path := os.path.normpath(location))
        }

    def local_roots(self) -> list[str]:
        return [
            it for it in dict.fromkeys(self.roots + self.late_roots) if it not in self.libraries
        ]

    def searched_roots(self, first: list[str]) -> list[str]:
        """Returns `first` and the local roots, but for those that only hold this program."""
        ours = os.path.dirname(OWN_DIRECTORY), os.path.dirname(sys.executable)
        roots = [*first, *(root for root in self.local_roots() if root not in ours)]
        return list(filter(self.is_local, dict.fromkeys(roots)))

    def is_local(self, path: str) -> bool:
        parts = path.split("/")
        ours = ("/".join(parts[: parts.index(it) + 1]) for it in OWN_PACKAGES if it in parts)
        return not (
            self.setup.has_installed(path)
            or any(is_within(path, library) for library in self.libraries)
            or any(map(self.is_regular, ours))
        )

    def is_regular(self, path: str) -> bool:
        """Tells whether `path` is a file, or a package with an `__init__.py`."""
        return "file" in (self.reader.kind(f"{path}/__init__.py"), self.reader.kind(path))

    def skips(self, directory: str) -> bool:
        """Tells whether a directory is left out when the one above it is taken."""
        return (
            is_hidden(directory)
            or (os.path.basename(directory) in OWN_PACKAGES and self.is_regular(directory))
            or any(self.reader.kind(f"{directory}/{mark}") for mark in NOT_SOURCES)
        )

    def modules_in(self, root: str) -> Iterator[str]:
        """Lists the modules directly in a directory, or a zip archive itself."""
        if self.reader.kind(root) == "file":
            yield root
        entries = self.reader.entries(root, only_code=True)
        yield from (path for path, kind in entries if kind == "file" and not is_hidden(path))

    def directories_in(self, root: str) -> Iterator[str]:
        paths = (it for it, kind in self.reader.entries(root, only_code=True) if kind != "file")
        return (path for path in paths if self.is_local(path) and not self.skips(path))

    def files_of(self, path: str) -> Iterable[str]:
        """Lists a module's file, or a package's code and data without secrets such as `.env`."""
        if self.reader.kind(path) != "directory":
            return [path]
        files = self.reader.files_below(path, self.skips)
        return (file for file in files if not os.path.basename(file).startswith(".env"))

    def top_package(self, file: str) -> str | None:
        """Returns the directory of the outermost regular package around `file`."""
        top, directory = None, os.path.dirname(file)
        while "." not in (os.path.basename(directory) or ".") and self.is_regular(directory):
            top, directory = directory, os.path.dirname(directory)
        return top

    def find(self, name: str, directories: Iterable[str]) -> str | None:
        """Returns the first regular package or source file of that name in `directories`."""
        stems = (os.path.join(directory, *name.split(".")) for directory in directories)
        return next(
            filter(self.is_regular, (it + end for it in stems for end in ("", ".py"))), None
        )

    def serve_by_name(self, name: str, file: str) -> None:
        """Lets workers import a module that no root leads to, such as one loaded by its path."""
        is_reached = name.partition(".")[0] in self.hooked or self.find(name, self.local_roots())
        if not is_reached and file.endswith(".py"):
            self.hooked[name] = file.removesuffix("/__init__.py")

    def yield_name(self, file: str) -> None:
        """Lets a standard module come before a function's file that has the same name."""
        if PurePath(file).stem in self.setup.standard and not self.top_package(file):
            self._unimportable.add(file)

    def describe(self, digest: str, files: dict[str, File]) -> Sources:
        """Returns all that a worker needs to import from a snapshot of these files."""
        roots, unimportable, left_out = self.local_roots(), set(self._unimportable), set()
        for root in roots:
            for path, kind in islice(self.reader.entries(root, only_code=True), _MOST_LEFT_OUT):
                name = _SUFFIX.sub("", os.path.basename(path))
                file = path if kind == "file" else f"{path}/__init__.py"
                if path in files:  # a numpy.py that imports numpy is named after what it measures
                    text = self.reader.read(path)[1]
                    if name.encode() in text and name in imported_by(text):
                        unimportable.add(path)
                elif file not in files and name.isidentifier() and self.reader.kind(file):
                    left_out.add(os.path.join(root, name))
        return Sources(
            digest=digest,
            files=files,
            roots=tuple(dict.fromkeys(self.roots)),
            late_roots=tuple(it for it in dict.fromkeys(self.late_roots) if it not in self.roots),
            libraries=tuple(sorted(self.libraries)),
            modules={
                name: path
                for name, path in self.hooked.items()
                if any(is_within(file, path) for file in files)
                and self.find(name, roots) in (None, path, *unimportable)
            },
            unimportable=tuple(sorted(unimportable)),
            subprocess_roots=tuple(dict.fromkeys(self.subprocess_roots)),
            left_out=tuple(sorted(filter(self.is_local, left_out))),
        )


def module_name(path: str) -> str:
    return os.path.basename(path).partition(".")[0]


def imported_by(text: bytes) -> set[str]:
    """Returns the first name, or the dots, of each import. This never decides what is taken."""
    names = (start + b"," + listed for start, listed in _IMPORT.findall(text))
    return {it.decode() for it in re.findall(rb"(?:^|,) *(\.+|\w+)", b",".join(names))}
