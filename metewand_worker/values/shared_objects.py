"""Pickles `multiprocessing`'s own objects, as it does for the processes that it starts itself."""

import contextlib
import fcntl
import os
import sys
from collections.abc import Iterator
from multiprocessing import context, current_process, reduction
from typing import Any

_REDUCERS: dict[type, Any] = reduction.ForkingPickler._extra_reducers  # type: ignore[attr-defined]


def reduce(value: Any) -> Any:
    """Reduces shared memory, a connection or a manager's proxy. Gives NotImplemented otherwise."""
    reducer = _REDUCERS.get(type(value))
    home = getattr(reducer, "__module__", None)
    if reducer and home in ("multiprocessing.heap", "multiprocessing.sharedctypes"):
        return reducer(value) if context.get_spawning_popen() else NotImplemented
    proxy = getattr(sys.modules.get("multiprocessing.managers"), "BaseProxy", ())
    if home == "multiprocessing.connection" or issubclass(type(value), proxy):
        pickled = bytes(reduction.ForkingPickler.dumps(value))
        return _load_with_key, (bytes(current_process().authkey), pickled)
    return NotImplemented


def _load_with_key(key: bytes, pickled: bytes) -> Any:
    if "metewand_worker.main" in sys.modules:  # a worker, which did not inherit its program's key
        current_process().authkey = key
    return reduction.ForkingPickler.loads(pickled)


@contextlib.contextmanager
def as_if_inherited() -> Iterator[None]:
    """Lets this thread pickle locks, queues and shared values, which only a new process may get."""
    context.set_spawning_popen(_Launcher)  # type: ignore[arg-type]
    try:
        yield
    finally:
        context.set_spawning_popen(None)


class _OpenFile:
    """A descriptor of this process, which another of its user can open for as long as it stays."""

    def __init__(self, descriptor: int) -> None:
        self._path = f"/proc/{os.getpid()}/fd/{descriptor}"
        self._mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        self._status = os.fstat(descriptor)

    def detach(self) -> int:
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(self._path), self._status):
                return os.open(self._path, self._mode)
        raise OSError(
            "A worker can't open a multiprocessing object in `initargs`: it is a duplex pipe, was "
            "closed, or is another user's or machine's. Use a Manager's object instead."
        )


class _Launcher:
    """What `multiprocessing` asks of the object that starts a process."""

    DupFd = _OpenFile
    duplicate_for_child = int
