"""Follow imports through the user's tree, and gather the files that they lead to."""

import hashlib
import os
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from pathlib import PurePath

import msgspec

from metewand_daemon.client.snapshots.interpreters import (
    holds_distributions,
    interpreter_at,
    python_path,
)
from metewand_daemon.client.snapshots.patterns import is_hidden, require_text
from metewand_daemon.client.snapshots.scanning import added_directories, imported_names
from metewand_daemon.client.snapshots.tree import Tree, is_within
from metewand_daemon.errors import LimitExceeded
from metewand_worker.loading.finders import OWN_PACKAGES
from metewand_worker.loading.sources import File, Sources

MAX_BYTES = 256 << 20


class Collector:
    """Each file is taken with an anchor: the directory that its name in the digest starts from."""

    def __init__(self, tree: Tree, python: str, path: Sequence[str], limit: int) -> None:
        """`path` is the submitter's own search path, which comes before the interpreter's."""
        self.tree = tree
        self.python = python
        self.limit = limit
        self.interpreter = interpreter = interpreter_at(python)
        self.roots = [entry for entry in path if entry not in interpreter.path]
        self.late_roots = [
            os.path.normpath(entry)
            for entry in interpreter.path
            if os.path.isabs(entry) and not interpreter.has_installed(entry)
        ]
        self.roots += [entry for entry in python_path() if entry in self.late_roots]
        self.libraries = {
            root
            for root in (*self.roots, *self.late_roots)
            if interpreter.has_installed(root) or holds_distributions(root)
        }
        self.modules: dict[str, str] = {}
        self._add_hooked(interpreter.modules)
        self.unimportable: set[str] = set()
        self.subprocess_roots: list[str] = []
        self._anchors: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._total = 0
        self._imports: dict[str, list[str]] = {}
        self._packages: set[str] = set()
        self._unscanned: deque[str] = deque()
        self._names: dict[str, bool] = {}  # every absolute import, and whether it was local
        self._added: list[str] = []  # directories that the code itself may put on sys.path

    def is_local(self, path: str) -> bool:
        return not (
            self.interpreter.has_installed(path)
            or any(is_within(path, library) for library in self.libraries)
            or any(map(self._is_ours, (path, *map(str, PurePath(path).parents))))
        )

    def skips(self, directory: str) -> bool:
        """Whether a directory is left out when the one above it is taken whole."""
        return (
            is_hidden(directory)
            or self._is_ours(directory)
            or self.tree.kind(os.path.join(directory, "pyvenv.cfg")) is not None
        )

    def is_package(self, directory: str) -> bool:
        return self.module_file(os.path.join(directory, "__init__")) is not None

    def module_file(self, stem: str) -> str | None:
        files = (stem + suffix for suffix in self.interpreter.suffixes)
        return next((file for file in files if self.tree.kind(file) == "file"), None)

    def top_package(self, file: str) -> str | None:
        """The directory of the outermost regular package around `file`."""
        top, directory = None, os.path.dirname(file)
        while directory != "/" and "." not in os.path.basename(directory):
            if not self.is_package(directory):
                break
            top, directory = directory, os.path.dirname(directory)
        return top

    def imports_of(self, file: str) -> list[str]:
        if file not in self._imports:
            if self.tree.size(file) > self.limit:
                raise _too_large({file: self.tree.size(file)}, self.limit)
            is_compiled = file.endswith((".so", ".pyc"))
            self._imports[file] = [] if is_compiled else imported_names(self.tree.read(file)[0])
        return self._imports[file]

    def imports(self, name: str) -> bool:
        """Whether any of the code taken so far imports the module `name`."""
        self._follow_imports()
        return name in self._names

    def find(self, name: str) -> list[str]:
        """Where the local module `name` is: a file, a package, or a namespace's directories."""
        return [path for path, _ in self._resolve(name, self._search_path(name))[name]]

    def take_code(self, file: str, anchor: str) -> None:
        """Take a file of Python, whatever its suffix, with the package around it."""
        if package := self.top_package(file):
            self._take_package(package, anchor)
        self.take_files([file], anchor)
        self._unscanned.append(file)

    def take_files(self, files: Iterable[str], anchor: str) -> None:
        for file in files:
            if file not in self._anchors:
                require_text(file)
                self._anchors[file] = anchor
                self._sizes[file] = self.tree.size(file)
                self._total += self._sizes[file]
                if file.endswith(".py"):
                    self._unscanned.append(file)
        if self._total > self.limit:
            raise _too_large(self._sizes, self.limit)

    def take_import(self, name: str) -> None:
        if name not in self._names and name.partition(".")[0] not in OWN_PACKAGES:
            self._names[name] = self._take_from(name, self._search_path(name))
            for directory in self._added:
                self._take_from(name, [directory])

    def search_also(self, directory: str) -> None:
        if directory not in self._added and self.is_local(directory):
            self._added.append(directory)
            for name in self._names:
                self._take_from(name, [directory])

    def finish(self) -> tuple[Sources, dict[str, bytes]]:
        for root in (*self.roots, *self.late_roots):
            if root not in self.libraries and self.tree.kind(root) == "file":  # a zip archive
                self.take_files([root], os.path.dirname(root))
        self._follow_imports()
        files, contents, layout = {}, {}, []
        for path in sorted(self._anchors):
            data, executable = self.tree.read(path)
            digest = hashlib.sha256(data).hexdigest()
            files[path], contents[digest] = File(digest, executable), data
            layout.append((os.path.relpath(path, self._anchors[path]), digest, executable))
        sources = Sources(
            digest=hashlib.sha256(msgspec.json.encode(sorted(layout))).hexdigest(),
            files=files,
            roots=tuple(dict.fromkeys(self.roots)),
            late_roots=tuple(r for r in dict.fromkeys(self.late_roots) if r not in self.roots),
            libraries=tuple(sorted(self.libraries)),
            modules={name: path for name, path in self.modules.items() if self._serves(name)},
            unimportable=tuple(sorted(self.unimportable)),
            subprocess_roots=tuple(dict.fromkeys(self.subprocess_roots)),
        )
        return sources, contents

    def _is_ours(self, directory: str) -> bool:
        return os.path.basename(directory) in OWN_PACKAGES and self.is_package(directory)

    def _serves(self, name: str) -> bool:
        """Whether the hook's module was taken, and nothing on the search path comes before it."""
        location = self.modules[name]
        return any(is_within(file, location) for file in self._anchors) and (
            self.find(name) == [location]
        )

    def _add_hooked(self, modules: dict[str, str]) -> None:
        for name, location in modules.items():
            path = os.path.normpath(location)
            if self.is_local(path):  # setuptools leaves out a single file's suffix
                self.modules[name] = (
                    path if self.tree.kind(path) else self.module_file(path) or path
                )

    def _follow_imports(self) -> None:
        scanned: set[str] = set()
        asked = set(self.interpreter.standard)
        while True:
            if not self._unscanned:
                self._ask_hooks(asked)
            if not self._unscanned:
                return
            file = self._unscanned.popleft()
            if file not in scanned:
                scanned.add(file)
                self._scan(file)

    def _ask_hooks(self, asked: set[str]) -> None:
        """Put the imports that were found nowhere to the hooks that can only be asked by name."""
        missing = [name for name, found in self._names.items() if not found]
        tops = {name.partition(".")[0] for name in missing} - asked
        if tops and self.interpreter.has_other_hooks:
            asked |= tops
            self._add_hooked(interpreter_at(self.python, sorted(tops)).modules)
            for name in missing:
                self._names[name] = self._take_from(name, self._search_path(name))

    def _scan(self, file: str) -> None:
        for directory in added_directories(self.tree.read(file)[0], file):
            self.search_also(directory)
        for name in self.imports_of(file):
            inner = name.lstrip(".")
            if inner == name:
                self.take_import(name)
            elif inner:  # within a regular package, it has been taken already
                directory = os.path.normpath(file + "/.." * (len(name) - len(inner)))
                if not any(is_within(directory, package) for package in self._packages):
                    self._take_from(inner, [directory], self._anchors[file])

    def _search_path(self, name: str) -> list[str]:
        is_standard = name.partition(".")[0] in self.interpreter.standard
        roots = self.roots if is_standard else self.roots + self.late_roots
        return [root for root in dict.fromkeys(roots) if root not in self.libraries]

    def _resolve(self, name: str, directories: list[str]) -> dict[str, list[tuple[str, str]]]:
        """For `name` and each package above it, the paths and their anchors, as Python chooses."""
        found: dict[str, list[tuple[str, str]]] = {}
        places, prefix = [(directory, directory) for directory in directories], ""
        for part in name.split("."):
            module = prefix + part
            portions = []
            for directory, anchor in places:
                path = os.path.join(directory, part)
                is_directory = self.tree.kind(path) == "directory"
                regular = path if is_directory and self.is_package(path) else self.module_file(path)
                if regular and not (not prefix and self._yields_its_name(regular, part)):
                    portions = [(regular, anchor)]
                    break
                if is_directory:
                    portions.append((path, anchor))
            else:
                if hooked := self.modules.get(module):
                    portions = [(hooked, os.path.dirname(hooked))] if self.tree.kind(hooked) else []
            found[module] = portions
            places = [place for place in portions if self.tree.kind(place[0]) == "directory"]
            prefix = module + "."
        return found

    def _yields_its_name(self, file: str, name: str) -> bool:
        """A numpy.py that imports numpy, say, is a benchmark named after what it measures."""
        if file.endswith(".py") and name in {
            other.split(".")[0] for other in self.imports_of(file)
        }:
            self.unimportable.add(file)
            self.take_files([file], os.path.dirname(file))  # in case nothing else has the name
        return file in self.unimportable

    def _take_from(self, name: str, directories: list[str], anchor: str | None = None) -> bool:
        """Take what importing `name` would load from `directories`. Whether there was any."""
        taken = False
        for module, places in self._resolve(name, directories).items():
            for path, root in places:
                if self.tree.kind(path) == "file":
                    self.take_files([path], anchor or root)
                    taken = True
                elif self.is_package(path):
                    self._take_package(path, anchor or root)
                    taken = True
                elif module.partition(".")[0] not in self.interpreter.standard:
                    self._take_namespace(path, anchor or root)
        return taken

    def _take_package(self, directory: str, anchor: str) -> None:
        if not any(is_within(directory, package) for package in self._packages):
            self._packages.add(directory)
            below = self.tree.walk(directory, self.skips)
            self.take_files((path for path, kind in below if kind == "file"), anchor)

    def _take_namespace(self, directory: str, anchor: str) -> None:
        """Any directory can be a namespace package, even one of data, so take only its modules."""
        if is_hidden(directory):
            return
        names = [name for name in self.tree.entries(directory) if name.endswith((".py", ".so"))]
        paths = [os.path.join(directory, name) for name in names]
        self.take_files([path for path in paths if self.tree.kind(path) == "file"], anchor)


def _too_large(sizes: dict[str, int], limit: int) -> LimitExceeded:
    total = sum(sizes.values())
    shares: Counter[str] = Counter()
    for path, size in sizes.items():
        shares[path if size > total / 20 else os.path.dirname(path) + "/"] += size
    unit, scale = ("MiB", 2**20) if limit >= 2**20 else ("KiB", 2**10)
    biggest = ", ".join(f"{at} ({size / scale:,.0f} {unit})" for at, size in shares.most_common(3))
    return LimitExceeded(
        f"The source snapshot is at least {total / scale:,.0f} {unit}, past the limit of "
        f"{limit / scale:,g} {unit} (`max_snapshot_size`). The biggest parts: {biggest}. Packages "
        "are taken whole, so keep data out of them and out of `sources`; a dataset's `files` "
        "don't count."
    )
