"""Keeps one snapshot for all the functions that a program submits, until its files change."""

import hashlib
import os
import sys
import threading
import time
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

import msgspec

from metewand_daemon.client import forks
from metewand_daemon.client.snapshots.collector import MAX_BYTES, Collector
from metewand_daemon.client.snapshots.freshness import was_imported_from
from metewand_daemon.client.snapshots.functions import home_of, take_file, take_reference
from metewand_daemon.client.snapshots.import_setup import packages_stamp, python_path
from metewand_daemon.client.snapshots.local_code import LocalCode
from metewand_daemon.client.snapshots.reader import FileReader, is_within
from metewand_daemon.errors import LimitExceeded, SetupError, UsageError
from metewand_worker.loading import main_script
from metewand_worker.loading.references import locate, refer_to_pickled
from metewand_worker.loading.sources import File, FunctionRef, Script, Sources

_KEPT = 16
# An executor's calls look for edits until that has used this much CPU time in one period.
_PERIOD_SECONDS, _LOOKING_SECONDS = 0.25, 0.004


class ProgramSnapshot(NamedTuple):
    sources: Sources
    contents: dict[str, bytes]  # by digest
    packages: str  # the `packages_stamp` of that moment
    key: bytes  # equal for equal `sources` and `packages`, whenever they were taken


class _Program:
    """A snapshot that grows with each new function, and the means to tell that it is outdated."""

    def __init__(self, limit: int, snapshot: ProgramSnapshot | None) -> None:
        entries = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
        path = list(filter(os.path.exists, dict.fromkeys([*entries, *python_path()])))
        self.packages = packages_stamp()
        self.collector = Collector(LocalCode(FileReader(), sys.executable, path), limit)
        self.snapshot = snapshot  # at first, the outdated one that this replaces
        self.home = ""
        self.script: Script | None = None
        self.functions: dict[Any, tuple[Any, FunctionRef]] = {}
        self._period_ends = self._looked = 0.0
        self._module_count = 0
        self._described: object = None

    def is_outdated(self, may_skip: bool) -> bool:
        if (now := time.monotonic()) > self._period_ends:
            self._period_ends, self._looked = now + _PERIOD_SECONDS, 0.0
        if may_skip and self._looked > _LOOKING_SECONDS:
            return False
        started = time.thread_time()
        is_current = self.packages == packages_stamp() and self.collector.reader.is_unchanged()
        self._looked += time.thread_time() - started
        return not is_current

    @property
    def next_look(self) -> float:
        return self._period_ends if self._looked > _LOOKING_SECONDS else 0.0

    def take_imported(self) -> None:
        """Takes the local modules in `sys.modules`. One that can't be taken may not be needed."""
        if self._module_count == len(sys.modules):
            return
        self._module_count, code = len(sys.modules), self.collector.code
        for file, name in sorted((_file_of(it), name) for name, it in sys.modules.copy().items()):
            if file and name not in main_script.NAMES and code.is_local(file):
                self.home = self.home or os.getcwd()
                with suppress(SetupError, LimitExceeded):
                    if file not in self.collector.files:
                        self.collector.take_module(file)
                    code.serve_by_name(name, file)

    def current(self, is_remote: bool) -> ProgramSnapshot:
        """Returns the snapshot, which stays the same object while its files do."""
        collector = self.collector
        if self.snapshot and self._described == self._extent():
            return self.snapshot
        if self.home:
            collector.take_nearby(self.home)
        # A snapshot that bears its time can't share workers with the program's next start.
        in_place = collector.may_lack_modules and not is_remote
        sources, contents = collector.finish(self.home or "/", in_place)
        sources = msgspec.structs.replace(sources, script=self.script)
        self._described = self._extent()
        timeless = msgspec.structs.replace(sources, taken=None)
        key = hashlib.sha256(msgspec.msgpack.encode([timeless, in_place, self.packages])).digest()
        if self.snapshot is None or self.snapshot.key != key:
            self.snapshot = ProgramSnapshot(sources, contents, self.packages, key)
        return self.snapshot

    def _extent(self) -> object:
        code = self.collector.code
        return len(self.collector.files), self.home, len(set(code.roots)), len(code.hooked)


class ProgramSnapshots:
    """Gives each submitted function its program's snapshot. Safe to share between threads."""

    def __init__(self, limit: int = MAX_BYTES, is_remote: bool = False) -> None:
        self._limit, self._is_remote = limit, is_remote
        self.next_look = 0.0  # until then, a call of the last function looks for no edits
        self._programs: dict[tuple[Any, ...], _Program] = {}  # by where imports look
        # The text that each module was imported from. A reload gives it a new spec.
        self._imported: dict[ModuleType, tuple[Any, tuple[File, bytes]]] = {}
        self.reset_after_fork()
        forks.reset_in_child.add(self)

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()

    def take(self, function: Any, is_call: bool = False) -> tuple[FunctionRef, ProgramSnapshot]:
        """Snapshots a function, or a reference to one. `is_call` is for an executor's calls."""
        key: Any = function
        if isinstance(function, str):
            place = (os.getcwd(), os.path.dirname(function), ".py:" in function, *sys.path)
        else:
            place, key = tuple(sys.path), locate(function)
        with self._lock:
            program = self._programs.pop(place, None)  # so that a failure leaves nothing half done
            known, ref = program.functions.get(key, (None, None)) if program else (None, None)
            is_known = known is function or (ref is not None and type(key) is not tuple)
            if program is None or program.is_outdated(may_skip=is_call and is_known):
                program, is_known = (
                    _Program(self._limit, program.snapshot if program else None),
                    False,
                )
                program.script = self._take_script(program, is_held=type(key) is not str)
            if ref is None or not is_known:
                if isinstance(function, str):
                    program.home = home_of(function, os.getcwd())
                    ref = take_reference(program.collector, function, os.getcwd())
                elif key:
                    ref = self._take_held(program, function, *key)
                else:
                    program.home, ref = program.home or os.getcwd(), refer_to_pickled(None)
                program.functions[key] = key and function, ref
            if type(key) is not str:
                program.take_imported()
            snapshot = program.current(self._is_remote)
            self._programs[place], self.next_look = program, program.next_look
            if len(self._programs) > _KEPT:
                del self._programs[next(iter(self._programs))]
            return ref if key else refer_to_pickled(function), snapshot

    def _take_script(self, program: _Program, is_held: bool) -> Script | None:
        """Takes the program's script, if a worker can run that without submitting again."""
        if not (script := main_script.find()):
            return None
        module, code = sys.modules["__main__"], program.collector.code
        if is_held and code.is_local(file := _file_of(module)):
            program.home = os.path.dirname(file)
        if not script.has_guard:
            return None
        if not is_held and not os.path.exists(_file_of(module)):
            return None
        ref = self._take_held(program, None, module, "script", is_checked=is_held)
        is_command = ref.path is None and ref.module.endswith(".__main__")  # python -m pytest
        return Script(ref.module, ref.path, runs_first=is_held and not is_command)

    def _take_held(
        self,
        program: _Program,
        function: Any,
        module: ModuleType,
        name: str,
        is_checked: bool = True,
    ) -> FunctionRef:
        code, is_main = program.collector.code, module.__name__ in main_script.NAMES
        spec, file = getattr(module, "__spec__", None), _file_of(module)
        imported_as = spec.name if spec else module.__name__
        is_zipped = any(is_within(file, root) for root in filter(os.path.isfile, code.roots))
        if not file or is_zipped or not (code.is_local(file) or (is_main and spec is None)):
            return FunctionRef(imported_as, name, None, is_main)
        if code.reader.kind(file) != "file":
            raise UsageError(f"{file}, which defined {name}, is gone. Put it back.")
        if is_checked:
            self._require_unchanged(code.reader, function, module, name, is_main)
        imported_as, root = take_file(program.collector, file, imported_as)
        if root and root not in code.local_roots():
            code.roots.append(root)
        program.home = program.home or os.path.dirname(file)
        return FunctionRef(imported_as, name, file, is_main)

    def _require_unchanged(
        self, reader: FileReader, function: Any, module: ModuleType, name: str, is_main: bool
    ) -> None:
        spec, file = getattr(module, "__spec__", None), _file_of(module)
        known = self._imported.get(module)
        if known and is_main:  # it goes on running as it was, so its workers do too
            reader.fixed[file] = known[1]
        now, text = reader.read(file)
        if known and known[0] is spec:
            is_current = known[1][0].digest == now.digest
        else:
            is_current = was_imported_from(module, function, file, text)
        if not is_current:
            again = "Start the script again" if is_main else "Reload it with importlib.reload"
            other = f', or submit "{file}:{name}" to run what the file says now' if function else ""
            raise UsageError(
                f"{file} has changed since it was imported, so a worker would not run the {name} "
                f"that you hold. {again}{other}."
            )
        self._imported[module] = spec, (now, text)


def _file_of(module: ModuleType) -> str:
    """Returns a module's file, without waking one that is loaded lazily."""
    is_module = issubclass(type(module), ModuleType)
    file = is_module and object.__getattribute__(module, "__dict__").get("__file__")
    return os.path.abspath(file) if file and isinstance(file, str) else ""
