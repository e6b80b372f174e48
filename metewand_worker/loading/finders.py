"""Keeps a worker's imports on its snapshot.

Every path is one of three kinds. An installed path is used as it is. A path in the checkout is the
snapshot's. Any other is live, and stands for the same path in the checkout. A path hook applies
that rule to `sys.path` and each `__path__`; a meta path finder applies it to what other hooks find.
"""

import _imp
import marshal
import mmap
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import machinery
from importlib.machinery import FileFinder, ModuleSpec
from importlib.util import MAGIC_NUMBER, spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

from metewand_worker.loading.sources import Sources

OWN_PACKAGES = ("metewand_worker", "metewand_daemon")
OWN_DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_MISS_BYTES = 4096


def library_directories(prefixes: Iterable[str]) -> tuple[str, ...]:
    """Returns where an interpreter with these prefixes keeps its library and its packages."""
    return tuple(os.path.join(prefix, lib, "") for prefix in prefixes for lib in ("lib", "lib64"))


def is_installed(path: str, libraries: tuple[str, ...]) -> bool:
    """Tells whether `path` is in a site directory or one of `libraries`, which end in a slash."""
    path += "/"
    return "/site-packages/" in path or "/dist-packages/" in path or path.startswith(libraries)


def _finder_arguments(directory: str, source_loader: Any = machinery.SourceFileLoader) -> Any:
    return (
        directory,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (source_loader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


class SnapshotFinder:
    """Serves imports from a snapshot's checkout, and remembers one that it could not serve."""

    def __init__(self, sources: Sources, directory: str, bytecode_dir: str) -> None:
        self.sources = sources
        self.directory = os.path.realpath(directory)  # as Path(__file__).resolve() will give it
        self.bytecode_dir = os.path.abspath(bytecode_dir)
        prefixes = {sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix}
        self._libraries = library_directories(prefixes)
        for library in (OWN_DIRECTORY, os.path.dirname(os.__file__), *sources.libraries):
            self.allow(library)
        self._first_path = list(sys.path)
        # Not those added later: one that also consults all the others would recurse with us.
        self._finders = list(sys.meta_path)
        self.left_out = frozenset(sources.left_out)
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

    def allow(self, directory: str) -> None:
        self._libraries += (os.path.join(os.path.abspath(directory), ""),)

    def user_path(self, path: str) -> str | None:
        """Returns the user's own name for a path in the checkout; None for any other path."""
        inside = (path + "/").startswith(self.directory + "/")
        return path[len(self.directory) :] or "/" if inside else None

    def is_live(self, path: str) -> bool:
        return self.user_path(path) is None and not is_installed(path, self._libraries)

    def spec_at(self, name: str, path: str) -> ModuleSpec | None:
        """Returns the module `name` from a file or package in the checkout, if it is there."""
        if os.path.isdir(path):
            spec = FileFinder(*_finder_arguments(path)).find_spec("__init__")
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
        for finder in self._finders:
            if finder in sys.meta_path and (spec := finder.find_spec(name, path, target)):
                if spec.has_location and spec.origin and self.is_live(os.path.abspath(spec.origin)):
                    return self._redirect(name, spec.origin)
                return spec
        for file in self.sources.unimportable:
            if os.path.basename(file) == f"{name}.py":
                return self.spec_at(name, self.directory + file)
        if any(module.startswith(name + ".") for module in self.sources.modules):
            return _namespace(name, [])
        return self._find_live(name, sys.path if path is None else path)

    def missed(self, name: str, live: str) -> ModuleNotFoundError:
        """Notes that Python itself would have found `name`, and returns the error to raise."""
        message = (
            f"No module named {name!r} in the source snapshot: {live} was not taken at submission. "
            "List it under `sources` in the manifest, or name it in an import statement that finds "
            "it beside the function's file, in an editable install or on PYTHONPATH. Catching "
            "this error doesn't help, since a fallback is not what Python would have run."
        )
        self.last_miss[:] = os.fsencode(message)[: _MISS_BYTES - 1].ljust(_MISS_BYTES, b"\0")
        return ModuleNotFoundError(message, name=name)

    def _entry(self, root: str) -> str:
        return root if root in self.sources.libraries else self.directory + root

    def _counterpart(self, path: str) -> str:
        copy = self.directory + path
        return copy if os.path.exists(copy) else self.directory + os.path.realpath(path)

    def _finder_for(self, entry: str) -> Any:
        path = os.path.abspath(entry)
        if self.is_live(path):
            live, path = path, self._counterpart(path)
            if not os.path.exists(path) and not os.path.exists(live):
                raise ImportError("not a path")  # perhaps another hook's placeholder
        elif self.user_path(path) is None:
            raise ImportError("installed, so left to the usual hooks")
        if os.path.isfile(path):
            from zipimport import zipimporter

            return zipimporter(path)
        return _DirectoryFinder(path, self)

    def _find_own(self, name: str) -> ModuleSpec | None:
        for directory in (os.path.dirname(OWN_DIRECTORY), *self._first_path):
            spec = FileFinder(*_finder_arguments(directory)).find_spec(name)
            if spec and spec.origin:
                self.allow(os.path.dirname(spec.origin))
                return spec
        return None

    def _redirect(self, name: str, live: str) -> ModuleSpec:
        spec = self.spec_at(name, self._counterpart(os.path.abspath(live)))
        if spec is None:
            raise self.missed(name, live)
        return spec

    def _find_live(self, name: str, entries: Iterable[Any]) -> ModuleSpec | None:
        """Raises for a module that only the live tree has. A bare directory is an empty package."""
        directories = []
        for entry in entries:
            with suppress(OSError, TypeError):  # no working directory, or an entry that is no path
                path = os.path.abspath(entry)
                path = self.user_path(path) or path
                if self.is_live(path) and (
                    spec := FileFinder(*_finder_arguments(path)).find_spec(name)
                ):
                    if spec.origin:
                        raise self.missed(name, spec.origin)
                    directories.append(f"{self.directory}{path}/{name.rpartition('.')[2]}")
        return _namespace(name, directories) if directories else None


def _namespace(name: str, directories: list[str]) -> ModuleSpec:
    spec = ModuleSpec(name, None)
    spec.submodule_search_locations = directories
    return spec


class _DirectoryFinder(FileFinder):
    def __init__(self, directory: str, snapshot: SnapshotFinder) -> None:
        super().__init__(
            *_finder_arguments(directory, lambda name, path: _Loader(name, path, snapshot))
        )
        self._snapshot = snapshot

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = super().find_spec(fullname, target)
        if spec and spec.origin:
            is_yielding = (
                self._snapshot.user_path(spec.origin) in self._snapshot.sources.unimportable
            )
            return None if is_yielding and "." not in fullname else spec
        stem = self._snapshot.user_path(os.path.join(self.path, fullname)) or ""
        if stem in self._snapshot.left_out:  # though a later directory may have that name too
            raise self._snapshot.missed(fullname, stem)
        return spec


class _Loader(machinery.SourceFileLoader):
    """Keeps bytecode by content, so that all snapshots share it and none can get another's."""

    def __init__(self, name: str, path: str, snapshot: SnapshotFinder) -> None:
        super().__init__(name, path)
        self._snapshot = snapshot

    def get_code(self, fullname: str | None) -> CodeType:
        file = self._snapshot.sources.files.get(self._snapshot.user_path(self.path) or "")
        if file is None:
            return self._compile()
        version = f"{sys.implementation.cache_tag}-{MAGIC_NUMBER.hex()}-{sys.flags.optimize}"
        cached = f"{self._snapshot.bytecode_dir}/{file.digest}.{version}"
        with suppress(OSError, EOFError, ValueError, TypeError):  # absent, or cut short
            code = marshal.loads(self.get_data(cached))
            if isinstance(code, CodeType):
                _imp._fix_co_filename(code, self.path)  # type: ignore[attr-defined,unused-ignore]
                return code
        code = self._compile()
        _write_atomically(cached, marshal.dumps(code))
        return code

    def _compile(self) -> CodeType:
        try:
            return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)
        except SyntaxError as error:
            error.filename = self._snapshot.user_path(self.path)
            raise


def _write_atomically(path: str, data: bytes) -> None:
    partial = f"{path}.{os.urandom(6).hex()}.partial"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(partial, "xb") as file:
            file.write(data)
        os.replace(partial, path)
    except OSError:  # a full disk costs only the time to compile again
        with suppress(OSError):
            os.unlink(partial)
