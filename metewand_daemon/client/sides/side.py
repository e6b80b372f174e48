"""One side of a run, as a directory that its snapshots are taken from."""

import os
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES

from msgspec.structs import replace

from metewand_daemon.client.sides.builds import Builds
from metewand_daemon.client.snapshots.import_setup import import_setup_of, python_path
from metewand_daemon.client.snapshots.local_code import module_name
from metewand_daemon.client.snapshots.reader import FileReader, RevisionView, is_within
from metewand_worker import boot
from metewand_worker.lending import MSGSPEC_VARIABLE
from metewand_worker.loading.sources import SideProvenance, Sources


@dataclass
class Side:
    """The project at a commit or in the working tree. Paths are the user's own."""

    root: str
    python: str
    view: RevisionView | None  # None if the files are read where they are
    builds: Builds
    files: set[str] = field(default_factory=set)
    roots: list[str] = field(default_factory=list)  # from which the project's modules are imported
    modules: set[str] = field(default_factory=set)  # the names of its top-level ones
    built: set[str] = field(default_factory=set)  # the files that came from builds
    absent: set[str] = field(default_factory=set)  # modules that only the working tree has
    is_edited: bool = False  # whether the suite's files have replaced different ones

    def __post_init__(self) -> None:
        self.reader = FileReader(self.view)

    @property
    def programs(self) -> str:
        """The directory for the scripts and executables of builds."""
        return f"{self.root}/.metewand-bin"

    @property
    def search_path(self) -> list[str]:
        return list(dict.fromkeys([*self.roots, *python_path()]))

    @property
    def variables(self) -> dict[str, str]:
        """What a process needs in order to import the project from this side."""
        setup = import_setup_of(self.python)
        found = {"PYTHONPATH": os.pathsep.join(map(self.locate, self.search_path))}
        if not setup.has_msgspec and setup.abi != EXTENSION_SUFFIXES[0]:
            found[MSGSPEC_VARIABLE] = str(self.builds.msgspec(self.python))
        return found

    def command(self, module: str, *arguments: str) -> list[str]:
        """Returns the words that run a module of the worker's, with the packages that we lend."""
        lenders = os.pathsep.join(filter(None, sys.path))
        return [self.python, "-P", "-B", boot.__file__, "-m", module, *arguments, lenders]

    def locate(self, path: str) -> str:
        """Returns where a file of the project is on this side."""
        return self.view.locate(path) if self.view else path

    def holds(self, path: str) -> bool:
        return is_within(path, self.root)

    def proven(self, sources: Sources, is_whole: bool = False) -> Sources:
        """Has a snapshot's workers insist that the project's modules are this side's."""
        is_compiled = any(file.endswith(".so") for file in self.built)
        has_programs = any(is_within(file, self.programs) for file in self.built)
        provenance = SideProvenance(
            root=self.root if is_whole else "/",
            modules=tuple(sorted(self.modules - {*map(module_name, sources.unimportable)})),
            absent=tuple(sorted(self.absent)),
            abi=import_setup_of(self.python).abi if is_compiled else None,
            programs=self.programs if has_programs else None,
        )
        return replace(sources, provenance=provenance)

    def put(self, path: str, origin: str) -> None:
        """Copies a file into this side."""
        if target := self._own(path):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            self.remove([path])
            shutil.copy(origin, target)
            self.files.add(path)

    def remove(self, paths: Iterable[str]) -> None:
        """Deletes files and directories from this side."""
        for path in paths:
            if (target := self._own(path)) and os.path.isdir(target) and not os.path.islink(target):
                shutil.rmtree(target)
                self.files = {it for it in self.files if not is_within(it, path)}
            elif target and os.path.lexists(target):
                os.unlink(target)
                self.files.discard(path)

    def _own(self, path: str) -> str | None:
        """Returns a path's place in the copy, unless a link leads out to the user's files."""
        assert self.view
        directory, name = os.path.split(path)
        located = self.view.locate(directory)
        return f"{located}/{name}" if is_within(located, self.view.copy) else None
