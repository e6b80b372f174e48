"""Runtimes: the interpreter, variables, directory and sources that a client registers for tasks."""

import asyncio
import os
import site
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from metewand_daemon.errors import LimitExceeded, StorageError, UsageError
from metewand_daemon.protocol.jobs import Runtime, blobs_of
from metewand_daemon.store.blobs import Blobs, Pins
from metewand_daemon.supervisor import path_checks
from metewand_daemon.supervisor.checkouts import Checkout, Checkouts, check_paths
from metewand_daemon.supervisor.pools.callers import Caller, Program
from metewand_daemon.supervisor.processes.workers import Launch
from metewand_daemon.supervisor.state.file_watcher import FileWatcher, Watch
from metewand_worker.loading.sources import Sources
from metewand_worker.surroundings import Surroundings

_OWN_SITES = (*site.getsitepackages(), site.getusersitepackages())


@dataclass(eq=False)
class WorkerKey:
    """What a warm worker is committed to. Equal ones are one object, so comparing is cheap."""

    launch: Launch
    checkout: Checkout
    surroundings: Surroundings
    program: Program | None  # None if it serves all of a user's that have those surroundings
    is_local: bool  # the user's own paths mean something here


@dataclass(eq=False)
class TaskRuntime:
    name: str
    worker_key: Callable[[Caller, bool], WorkerKey]  # now, and if workers outlast programs
    directory: str | None
    pins: Pins
    watch: Watch  # on its blobs


class Runtimes:
    """Stores runtimes as blobs, and keeps each in memory while a session or a job holds it."""

    def __init__(
        self, blobs: Blobs, checkouts: Checkouts, watcher: FileWatcher, max_snapshot_bytes: int
    ) -> None:
        self._watcher = watcher
        self._blobs = blobs
        self._checkouts = checkouts
        self._max_snapshot_bytes = max_snapshot_bytes
        self._by_name: weakref.WeakValueDictionary[str, TaskRuntime] = weakref.WeakValueDictionary()
        self._worker_keys: weakref.WeakValueDictionary[object, WorkerKey] = (
            weakref.WeakValueDictionary()
        )

    async def register(self, runtime: Runtime) -> TaskRuntime:
        pins = Pins()
        name = await asyncio.to_thread(self._store, runtime, pins)
        return await self._remember(name, runtime, pins)

    async def find(self, name: str) -> TaskRuntime:
        if known := self._by_name.get(name):
            if known.watch.is_lost:
                raise StorageError("The task's sources were deleted from the store. Submit again.")
            return known
        pins = Pins()
        return await self._remember(name, await asyncio.to_thread(self._load, name, pins), pins)

    def _store(self, runtime: Runtime, pins: Pins) -> str:
        path_checks.usable_interpreter(runtime.python)
        path_checks.check_directory(runtime.directory)
        path_checks.check_variables(runtime.variables)
        if runtime.sources:
            check_sources(runtime.sources, self._max_snapshot_bytes, self._blobs, pins)
        return self._blobs.add_bytes(msgspec.msgpack.encode(runtime), pins)

    def _load(self, name: str, pins: Pins) -> Runtime:
        blobs = self._blobs
        unknown = UsageError(
            f"There is no runtime {name}: its blobs were deleted, or `register_runtime` is missing."
        )
        if not blobs.has(name, pins):
            raise unknown
        try:
            runtime = msgspec.msgpack.decode(blobs.path(name).read_bytes(), type=Runtime)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise unknown from None
        if runtime.sources:
            check_paths(runtime.sources.files, are_absolute=True)
        if blobs.missing(blobs_of(runtime), pins):
            raise unknown
        return runtime

    async def _remember(self, name: str, runtime: Runtime, pins: Pins) -> TaskRuntime:
        watch = await asyncio.to_thread(self._watcher.watch, map(self._blobs.path, pins.digests))
        python = path_checks.interpreter_path(runtime.python)
        # Only jobs and workers hold a key, so old checkouts leave the disk.
        in_use: weakref.WeakValueDictionary[object, WorkerKey] = weakref.WeakValueDictionary()

        def worker_key(caller: Caller, outlasts_program: bool) -> WorkerKey:
            # A client that names no interpreter can't see what is installed for the daemon's.
            stamp = _own_packages() if runtime.python is None else None
            if (found := in_use.get((caller, outlasts_program, stamp))) is None:
                variables = tuple(sorted(caller.variables(runtime.variables).items()))
                launch = Launch(python, variables, options=tuple(runtime.options))
                checkout = self._checkouts.of(runtime.sources or Sources("", {}))
                program = None if outlasts_program else caller.program
                new = WorkerKey(
                    launch, checkout, caller.surroundings, program, runtime.directory is not None
                )
                settings = msgspec.structs.replace(new.surroundings, program="", variables={})
                owner = caller.user, program, msgspec.msgpack.encode(settings)
                key = launch, id(checkout), runtime.packages, stamp, new.is_local, owner
                found = self._worker_keys.setdefault(key, new)
                in_use[caller, outlasts_program, stamp] = found
            return found

        new = TaskRuntime(name, worker_key, runtime.directory, pins, watch)
        known = self._by_name.setdefault(name, new)
        known.watch = watch
        return known


def _own_packages() -> tuple[int, ...]:
    """Gives a token that changes with each install, which touches the site directory."""
    return tuple(os.stat(each).st_ctime_ns for each in _OWN_SITES if os.access(each, os.F_OK))


def check_sources(sources: Sources, limit: int, blobs: Blobs, pins: Pins) -> None:
    check_paths(sources.files, are_absolute=True)
    digests = [file.digest for file in sources.files.values()]
    require_blobs(digests, blobs, pins)
    size = sum(blobs.path(digest).stat().st_size for digest in digests)
    if size > limit:
        raise LimitExceeded(
            f"The sources take {size:,} bytes, and the daemon's `max_snapshot_size` is {limit:,}."
        )


def require_blobs(digests: list[str], blobs: Blobs, pins: Pins) -> None:
    if missing := blobs.missing(digests, pins):
        raise UsageError(f"The blob {missing[0]} has not been uploaded.")
