"""Decides which side each of a manifest's implementations is taken from."""

import os
import re
import symtable
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from metewand_daemon.client import revisions
from metewand_daemon.client.sides import packages
from metewand_daemon.client.sides.maker import SideMaker
from metewand_daemon.client.sides.side import Side
from metewand_daemon.client.sides.working_tree import WorkingTree, is_below
from metewand_daemon.client.snapshots.functions import split_reference
from metewand_daemon.client.snapshots.import_setup import import_setup_of, python_path
from metewand_daemon.client.snapshots.local_code import LocalCode
from metewand_daemon.client.snapshots.reader import FileReader, is_within
from metewand_daemon.planning.manifest import Implementation
from metewand_daemon.protocol.run_request import RunRequest


class ManifestSides(SideMaker):
    """Makes a side for each commit, interpreter and set of files that come from today."""

    def __init__(
        self,
        request: RunRequest,
        base: str,
        state_dir: Path | None,
        tree: WorkingTree | None = None,
    ) -> None:
        super().__init__(request, [base], state_dir, tree)
        self._base = base
        self.function_files: set[str] = set()
        self._made: dict[object, Side] = {}
        self._readers: dict[str | None, FileReader] = {None: self.tree.reader}

    def side(
        self, commit: str | None, python: str, projects: Sequence[str], keep: Sequence[str]
    ) -> Side:
        if (key := (commit, python, *projects, None, *keep)) not in self._made:
            library = self.library(python, projects).values()
            own = [it for it in self.function_files if not is_below(it, library)]
            self._made[key] = self.make(commit, python, projects, own, keep)
        return self._made[key]

    def installed_projects(self, python: str) -> list[str]:
        """Lists the projects for an environment that may hold some other release on purpose."""
        return list(packages.installs_from(import_setup_of(python), self.tree.root))

    def files_of(self, entry: Implementation, python: str) -> list[str]:
        """Lists the repository's files that define a benchmark: a function's, or a command's."""
        if entry.function:
            where, _, is_file = split_reference(entry.function, self._base)
            paths = [where] if is_file else self._module_files(where, python)
        else:
            paths = [*(entry.command or ()), *(entry.prepare or ())]
        joined = (os.path.normpath(os.path.join(self._base, it)) for it in paths if "\0" not in it)
        files = (os.path.realpath(it) for it in joined if self.tree.reader.kind(it) == "file")
        return [it for it in dict.fromkeys(files) if it in self.tree.files]

    def lacking(
        self, commit: str | None, entry: Implementation, files: list[str]
    ) -> tuple[str, ...]:
        """Returns those of a benchmark's files that the commit lacks, or has without it."""
        reader = self._reader(commit)
        absent = tuple(it for it in files if reader.kind(it) != "file")
        if absent or not (entry.function and files):
            return absent
        name = split_reference(entry.function, self._base)[1]
        then, now = (it.read(files[0])[1] for it in (reader, self.tree.reader))
        return tuple(files) if _defines(now, name) and not _defines(then, name) else ()

    def edited(self, files: list[str]) -> list[str]:
        """Returns those of the files that have changed since the baseline, and are not kept."""
        reader = self._reader(self.baseline)
        free = (it for it in files if not is_below(it, self.keep))
        return [it for it in free if reader.read(it) != self.tree.reader.read(it)]

    def _reader(self, commit: str | None) -> FileReader:
        if commit and commit not in self._readers:
            view = self.enter_context(revisions.exported(self.tree.root, commit))
            self._readers[commit] = FileReader(view)
        return self._readers[commit]

    def _module_files(self, module: str, python: str) -> list[str]:
        code = LocalCode(self.tree.reader, python, python_path())
        found = self.packages_in(self.tree.reader, python, self.projects(python))
        path = code.find(module, [self._base, *(it.root for it in found), *code.local_roots()])
        return [path, f"{path}/__init__.py"] if path and is_within(path, self.tree.root) else []


def _defines(source: bytes, name: str) -> bool:
    """Tells whether a module may have a dotted name. In doubt it does, and gets to fail."""
    first, *rest = name.split(".")
    if re.search(rb"import \*|(?m:^def __getattr__)", source):
        return True
    with suppress(SyntaxError, ValueError):
        symbols = symtable.symtable(source.decode(), "", "exec").get_symbols()
        bound = {it.get_name() for it in symbols if it.is_assigned() or it.is_imported()}
        return first in bound and all(part.encode() in source for part in rest)
    return True
