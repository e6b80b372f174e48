"""Snapshots for tasks, kept for as long as the files say that they are current."""

import os
import sys
import threading
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from metewand_daemon.client.snapshots.collector import MAX_BYTES, Collector
from metewand_daemon.client.snapshots.entries import Snapshot, take_file, take_reference
from metewand_daemon.client.snapshots.interpreters import own_sites, packages_stamp, python_path
from metewand_daemon.client.snapshots.sentinel import Sentinel
from metewand_daemon.client.snapshots.tree import Tree
from metewand_daemon.errors import UsageError
from metewand_worker.loading import importer
from metewand_worker.loading.references import UnsendableFunction, locate
from metewand_worker.loading.sources import FunctionRef

_KEPT = 128
_USES_BEFORE_WATCHING = 50


@dataclass(slots=True)
class _Kept:
    snapshot: Snapshot
    tree: Tree
    circumstances: tuple[Any, ...]
    packages: str
    uses: int = 0
    generation: int | None = None  # the sentinel's, when this was last found current


class TaskSnapshots:
    """Safe to share between threads."""

    def __init__(self, limit: int = MAX_BYTES) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self._sentinel: Sentinel | None = None
        self._kept: dict[Any, _Kept] = {}
        # The digest that each module was imported from. A reload gives it a new spec.
        self._imported: dict[ModuleType, tuple[Any, str]] = {}

    def take(self, function: Any) -> Snapshot:
        """Snapshot a function, or a reference to one. The same object while nothing changed."""
        return self.take_with_packages(function)[0]

    def take_with_packages(self, function: Any) -> tuple[Snapshot, str]:
        """As `take`, with the `packages_stamp` of that moment."""
        if isinstance(function, str):
            key: Any = function
            identity: Any = os.getcwd()
        else:
            try:
                key = module, _ = locate(function)
            except UnsendableFunction as error:
                raise UsageError(str(error)) from None
            identity = function, getattr(module, "__spec__", None)
        circumstances = identity, sys.path[:]
        with self._lock:
            kept = self._kept.get(key)
            if kept and kept.circumstances == circumstances and self._is_current(kept):
                return kept.snapshot, kept.packages
            packages = packages_stamp()
            collector = Collector(Tree(), sys.executable, _search_path(), self._limit)
            if isinstance(function, str):
                ref = take_reference(collector, function, identity)
                snapshot = Snapshot(ref, *collector.finish())
            else:
                snapshot = self._take_function(collector, function, *key)
            if kept and kept.snapshot == snapshot:
                snapshot = kept.snapshot
            self._kept[key] = _Kept(snapshot, collector.tree, circumstances, packages)
            if len(self._kept) > _KEPT:
                del self._kept[next(iter(self._kept))]
            return snapshot, packages

    def _is_current(self, kept: _Kept) -> bool:
        kept.uses += 1
        generation = None
        if kept.uses > _USES_BEFORE_WATCHING:
            self._sentinel = self._sentinel or Sentinel()
            generation = self._sentinel.generation()
            if generation == kept.generation:
                return True
            # Before looking, so that no edit falls between the look and the watch.
            if not self._sentinel.watch([*kept.tree.watched, *own_sites()]):
                generation, kept.uses = None, 0
        is_current = kept.packages == packages_stamp() and kept.tree.is_unchanged()
        kept.generation = generation if is_current else None
        return is_current

    def _take_function(
        self, collector: Collector, function: Any, module: ModuleType, name: str
    ) -> Snapshot:
        is_main = module.__name__ in ("__main__", "__mp_main__", importer.MAIN_NAME)
        spec = getattr(module, "__spec__", None)
        imported_as = spec.name if spec else module.__name__
        file = getattr(module, "__file__", None)
        file = file and os.path.abspath(file)
        is_script = is_main and spec is None
        if not file or not (is_script or collector.is_local(file)):
            return Snapshot(FunctionRef(imported_as, name), *collector.finish())
        if collector.tree.kind(file) != "file":
            if any(file.startswith(root + "/") for root in filter(os.path.isfile, collector.roots)):
                return Snapshot(FunctionRef(imported_as, name), *collector.finish())  # in a zip
            raise UsageError(f"{file}, which defined {name}, is gone. Put it back.")
        ref = FunctionRef(take_file(collector, file, imported_as), name, file, is_main)
        snapshot = Snapshot(ref, *collector.finish())
        digest = snapshot.sources.files[file].digest
        known = self._imported.get(module)
        if known and known[0] is spec:
            is_current = known[1] == digest
        else:
            from metewand_daemon.client.snapshots.freshness import was_imported_from

            is_current = was_imported_from(module, function, file, snapshot.contents[digest])
        if not is_current:
            again = "Start the script again" if is_main else "Reload it with importlib.reload"
            raise UsageError(
                f"{file} has changed since it was imported, so a worker would not run the {name} "
                f'that you hold. {again}, or submit "{file}:{name}" to run what the file says now.'
            )
        self._imported[module] = spec, digest
        return snapshot


def _search_path() -> list[str]:
    entries = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    return list(filter(os.path.exists, dict.fromkeys([*entries, *python_path()])))
