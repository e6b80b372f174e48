"""Keeps a worker's imports on its snapshot.

Every path is one of three kinds. An installed path is used as it is. A path in the checkout is the
snapshot's. Any other is live: it stands for the same path in the checkout, and failing that is
used only if it hasn't changed since submission. A path hook applies that rule to `sys.path` and
each `__path__`; a meta path finder applies it to what other hooks find.
"""

import _imp
import functools
import marshal
import mmap
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import machinery
from importlib.machinery import FileFinder, ModuleSpec
from importlib.util import MAGIC_NUMBER, spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

from metewand_worker.lending import LENT
from metewand_worker.loading.sources import SideProvenance, Sources

OWN_PACKAGES = ("metewand_worker", "metewand_daemon")
OWN_DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_MISS_BYTES = 4096


@functools.cache
def library_directories(prefixes: frozenset[str]) -> tuple[str, ...]:
    """Returns where an interpreter with these prefixes keeps its library and its packages."""
    return tuple(os.path.join(prefix, lib, "") for prefix in prefixes for lib in ("lib", "lib64"))


def is_installed(path: str, libraries: tuple[str, ...]) -> bool:
    """Tells whether `path` is in a site directory or one of `libraries`, which end in a slash."""
    path += "/"
    return "/site-packages/" in path or "/dist-packages/" in path or path.startswith(libraries)


def _file_finder(directory: str) -> FileFinder:
    return FileFinder(
        directory,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


def _has_changed(path: str, since: int) -> bool:
    """Tells whether a file was written, or something on the way to it moved, after a time in ns."""
    try:
        if os.stat(path).st_ctime_ns > since:
            return True
        for step in {path, os.path.realpath(path)}:
            while step != "/":  # a new entry gives a directory two equal times, and a move doesn't
                status = os.lstat(step)
                is_moved = os.path.islink(step) or status.st_ctime_ns != status.st_mtime_ns
                if is_moved and status.st_ctime_ns > since:
                    return True
                step = os.path.dirname(step)
    except OSError:
        return True
    return False


class SnapshotFinder:
    """Serves imports from a snapshot's checkout, and remembers one that it could not serve."""

    def __init__(self, sources: Sources, directory: str, bytecode_dir: str, is_local: bool) -> None:
        self._is_local = is_local
        self.sources = sources
        self.directory = os.path.realpath(directory)  # as Path(__file__).resolve() will give it
        self.bytecode_dir = os.path.abspath(bytecode_dir)
        prefixes = frozenset({sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix})
        self._libraries = library_directories(prefixes)
        for name in LENT:  # which boot.py may take from beside this package, or from uv's build
            self.allow(f"{OWN_DIRECTORY}/../{name}")
        self.allow(sys.modules["msgspec"].__path__[0])
        self._provenance = sources.provenance or SideProvenance()
        self._own = frozenset(self._provenance.modules)
        self.absent = frozenset(self._provenance.absent)
        for library in (OWN_DIRECTORY, os.path.dirname(os.__file__), *sources.libraries):
            self.allow(library)
        self._first_path = list(sys.path)
        # Not those added later: one that also consults all the others would recurse with us.
        self._finders = list(sys.meta_path)
        self.left_out = frozenset(sources.left_out)
        self.yielding = {path.removesuffix(".py") for path in sources.unimportable}
        host, time = sources.taken or ("", 0)
        self._taken_at = time if host == os.uname().nodename else 0
        self.in_place: dict[str, str] = {}  # the files of the modules that came from the live tree
        # A message, up to its first zero byte. The memory is shared with forked children.
        self.last_miss = mmap.mmap(-1, _MISS_BYTES)

    def install(self) -> None:
        sys.path[:0] = map(self._entry, self.sources.roots)
        for root in self.sources.late_roots:
            # An editable install's live entry stays, for the metadata that may lie there.
            index = sys.path.index(root) if root in sys.path else len(sys.path)
            sys.path.insert(index, self._entry(root))
        for entry in list(sys.path_importer_cache):
            if os.path.exists(entry) and self.is_live(os.path.abspath(entry)):
                del sys.path_importer_cache[entry]
        sys.path_hooks.insert(0, self._finder_for)
        sys.meta_path.insert(0, self)
        if roots := [self.directory + root for root in self.sources.subprocess_roots]:
            os.environ["PYTHONPATH"] = ":".join(filter(None, [*roots, os.getenv("PYTHONPATH")]))
        if programs := self._provenance.programs:
            os.environ["PATH"] = f"{self.directory}{programs}:{os.getenv('PATH', os.defpath)}"
        for name in self._own_modules():  # the installed ones, if a .pth file or we needed them
            del sys.modules[name]

    def require_own_revision(self) -> None:
        """Raises unless each of the project's modules that is loaded came from the snapshot."""
        if self._provenance.abi not in (None, *machinery.EXTENSION_SUFFIXES):
            raise ImportError(
                f"The project was compiled for {self._provenance.abi}, and {sys.executable} needs "
                f"{machinery.EXTENSION_SUFFIXES[0]}. Submit it from the same Python and platform."
            )
        for name in self._own_modules() if self._own else ():
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            is_alias = getattr(sys.modules[name], "__dict__", {}).get("__name__") != name
            if isinstance(file, str) and not is_alias and self.user_path(file) is None:
                raise ImportError(f"{name} was loaded from {file}, not from this side's revision.")

    def _own_modules(self) -> list[str]:
        return [name for name in list(sys.modules) if name.partition(".")[0] in self._own]

    def allow(self, directory: str) -> None:
        self._libraries += (os.path.join(os.path.abspath(directory), ""),)

    def user_path(self, path: str) -> str | None:
        """Returns the user's own name for a path in the checkout; None for any other path."""
        inside = (path + "/").startswith(self.directory + "/")
        return path[len(self.directory) :] or "/" if inside else None

    def name_file(self, module: ModuleType, path: str) -> None:
        """Sets `__file__`: to the user's own path, if that means something on this machine."""
        module.__file__ = (self._is_local and self.user_path(path)) or path

    def is_live(self, path: str) -> bool:
        if self.user_path(path) is not None or is_installed(path, self._libraries):
            return False
        root = os.path.join(self._provenance.root, "")
        return f"{path}/".startswith(root) or f"{os.path.realpath(path)}/".startswith(root)

    def spec_at(self, name: str, path: str) -> ModuleSpec | None:
        """Returns the module `name` from a file or package, if it is there."""
        if os.path.isdir(path):
            spec = _file_finder(path).find_spec("__init__")
            if spec is None or spec.origin is None:
                return _namespace(name, [path])
            path = spec.origin
        elif not os.path.isfile(path):
            return None
        is_source = not path.endswith((".so", ".pyc"))
        loader = _Loader(name, path, self) if is_source else None
        return spec_from_file_location(name, path, loader=loader)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in OWN_PACKAGES and (spec := self._find_own(name)):
            return spec
        location = self.sources.modules.get(name)
        if location and (spec := self.spec_at(name, self.directory + location)):
            return spec
        if name in self._own:  # neither an installed copy nor an install's hook may stand in
            spec = machinery.PathFinder.find_spec(name, path, target)
            if spec and self.user_path(spec.origin or ""):
                return spec
            raise ModuleNotFoundError(f"No module named {name!r} in this revision", name=name)
        for finder in self._finders:
            if finder in sys.meta_path and (spec := finder.find_spec(name, path, target)):
                file = os.path.abspath(spec.origin or "")
                is_file = spec.has_location and not hasattr(spec.loader, "archive")
                return self.redirect(name, file) if is_file and self.is_live(file) else spec
        for file in self.sources.unimportable:
            if os.path.basename(file) == f"{name}.py":
                return self.spec_at(name, self.directory + file)
        if any(module.startswith(name + ".") for module in self.sources.modules):
            return _namespace(name, [])
        return None

    def require_unchanged(self, name: str, live: str) -> None:
        """Raises unless a path that the snapshot lacks is as it was at submission."""
        if not _has_changed(live, self._taken_at):
            return
        why = "has changed since" if self._taken_at else "can't be imported in place"
        advice = (
            "If git ignores it, --keep gives it to every side."
            if self.sources.provenance
            else "List it under `sources` in the manifest. For a task, start the program again and "
            "import it before submitting."
        )
        message = (
            f"No module named {name!r} in the source snapshot: {live} was not taken at submission, "
            f"and {why}. {advice} Catching this error doesn't help, since a fallback is not what "
            "Python would have run."
        )
        self.last_miss[:] = os.fsencode(message)[: _MISS_BYTES - 1].ljust(_MISS_BYTES, b"\0")
        raise ModuleNotFoundError(message, name=name)

    def _entry(self, root: str) -> str:
        return root if root in self.sources.libraries else self.directory + root

    def _counterpart(self, path: str) -> str:
        copy = self.directory + path
        return copy if os.path.exists(copy) else self.directory + os.path.realpath(path)

    def _finder_for(self, entry: str) -> Any:
        path = os.path.abspath(entry)
        live = self.user_path(path) or path
        if self.is_live(path):
            path = self._counterpart(path)
            if not os.path.exists(path) and not os.path.exists(live):
                raise ImportError("not a path")  # perhaps another hook's placeholder
        elif live == path:
            raise ImportError("installed, so left to the usual hooks")
        if os.path.isfile(live) and not os.path.exists(path):  # an archive that was not taken
            self.require_unchanged(os.path.basename(live), live)
            path = live
        if os.path.isfile(path):
            from zipimport import zipimporter

            return zipimporter(path)
        return _DirectoryFinder(path, self)

    def _find_own(self, name: str) -> ModuleSpec | None:
        for directory in (os.path.dirname(OWN_DIRECTORY), *self._first_path):
            spec = _file_finder(directory).find_spec(name)
            if spec and spec.origin:
                self.allow(os.path.dirname(spec.origin))
                return spec
        return None

    def redirect(self, name: str, live: str) -> ModuleSpec | None:
        """Returns the module in a live file: from its copy, or else in place."""
        if spec := self.spec_at(name, self._counterpart(live)):
            return spec
        if live in self.absent:
            raise ModuleNotFoundError(f"No module named {name!r} in this revision", name=name)
        self.require_unchanged(name, live)
        self.in_place[name] = live
        return self.spec_at(name, live)


def _namespace(name: str, directories: list[str]) -> ModuleSpec:
    spec = ModuleSpec(name, None)
    spec.submodule_search_locations = directories
    return spec


class _DirectoryFinder(FileFinder):
    """Looks in a directory of the checkout, and then in the live one that it stands for."""

    def __init__(self, directory: str, snapshot: SnapshotFinder) -> None:
        super().__init__(directory)
        self._snapshot = snapshot
        self._copy = _file_finder(directory)
        self._live = _file_finder(snapshot.user_path(directory) or directory)

    def invalidate_caches(self) -> None:
        self._live.invalidate_caches()

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        snapshot, (package, _, name) = self._snapshot, fullname.rpartition(".")
        stem = os.path.join(self._live.path, name)
        if not package and stem in snapshot.yielding:
            return None
        copy = self._copy.find_spec(fullname)
        if copy and copy.origin:
            return snapshot.spec_at(fullname, copy.origin)
        live = self._live.find_spec(fullname)
        if live and live.origin in snapshot.absent:
            return None
        if live and live.origin:
            return snapshot.redirect(fullname, live.origin)
        if stem in snapshot.left_out:  # it is gone, though a later directory may have that name
            snapshot.require_unchanged(fullname, f"{stem}.py")
        elif package in snapshot.in_place:  # it may have been deleted
            snapshot.require_unchanged(fullname, self._live.path)
        return copy or live


class _Loader(machinery.SourceFileLoader):
    """Keeps bytecode by content, so that all snapshots share it and none can get another's."""

    def __init__(self, name: str, path: str, snapshot: SnapshotFinder) -> None:
        super().__init__(name, path)
        self._snapshot = snapshot

    def exec_module(self, module: ModuleType) -> None:
        self._snapshot.name_file(module, self.path)
        super().exec_module(module)

    def get_code(self, fullname: str | None) -> CodeType | None:
        file = self._snapshot.sources.files.get(self._snapshot.user_path(self.path) or "")
        if file is None:
            return super().get_code(fullname or self.name)
        version = f"{sys.implementation.cache_tag}-{MAGIC_NUMBER.hex()}-{sys.flags.optimize}"
        cached = f"{self._snapshot.bytecode_dir}/{file.digest}.{version}"
        with suppress(OSError, EOFError, ValueError, TypeError):  # absent, or cut short
            code = marshal.loads(self.get_data(cached))
            if isinstance(code, CodeType):
                _imp._fix_co_filename(code, self.path)  # type: ignore[attr-defined,unused-ignore]
                return code
        try:
            code = compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)
        except SyntaxError as error:
            error.filename = self._snapshot.user_path(self.path)
            raise
        super().set_data(cached, marshal.dumps(code))  # atomic, and silent on a full disk
        return code

    def set_data(self, path: str, data: Any, *, _mode: int = 0) -> None:
        """Writes no bytecode beside a module that is imported in place."""
