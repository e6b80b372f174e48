"""`submit`, `wait` and `fan_out`, and the one function through which every task runs.

The supervisor answers a wait with either the results or a task to run meanwhile. So this side
needs no rules: a task taken from the pool, one reclaimed and one that fell back to its caller all
arrive as the same order.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Generic, NoReturn, TypeVar

from metewand_worker import lazy, values
from metewand_worker.link.messages import Child, Continue, Enqueue, Outcome, Threw, Value
from metewand_worker.loading import importer, references
from metewand_worker.tasks import exceptions
from metewand_worker.tasks.nesting import nested_tasks
from metewand_worker.values import spill

T = TypeVar("T")
Exchange = Callable[[Enqueue], Continue]  # asks the supervisor, and returns its answer

MAX_DEPTH = 100
JOBLIB_OPTION = "metewand_joblib"  # with this -X option, a task's `Parallel` is a fan-out
_CHILDREN_PER_MESSAGE = 512

_local = threading.local()
_in_worker = False


class Handle(Generic[T]):
    """A submitted task. Only the task that submitted it can wait for it."""

    __slots__ = ("_error", "_frame", "_number", "_value")

    def __init__(self, frame: "Frame", number: int) -> None:
        self._frame = frame
        self._number = number
        self._value: Any = None
        self._error: BaseException | None = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Handle stays with the task that submitted its child")

    def result(self) -> T:
        """Waits for the task, and returns its result or raises its exception."""
        return wait([self])[0]


def submit(
    function: Callable[..., T], /, *args: Any, pool: str | None = None, **kwargs: Any
) -> Handle[T]:
    """Starts `function(*args, **kwargs)` as a child of the current task. It never blocks."""
    return _current_frame().start(function, [args], kwargs, pool, wait=False)[0]


def wait(handles: Iterable[Handle[T]]) -> list[T]:
    """Waits for all the tasks, and returns their results in order or raises the first exception."""
    frame = _current_frame()
    handles = list(handles)
    for handle in handles:
        if not isinstance(handle, Handle):
            raise TypeError(f"wait takes what submit returned, not a {type(handle).__name__}.")
        if handle._frame is not frame:
            raise RuntimeError(
                "This handle belongs to another task, and each may wait only for its own children."
            )
    frame.wait(handles)
    return frame.collect(handles)


def fan_out(function: Callable[..., T], items: Iterable[Any], pool: str | None = None) -> list[T]:
    """Returns `[function(item) for item in items]`, with each call a child of the current task."""
    frame = _current_frame()
    return frame.collect(frame.start(function, [(item,) for item in items], {}, pool, wait=True))


class Frame:
    """A task in progress, with its children. Without an `exchange`, they run inline."""

    def __init__(self, exchange: Exchange | None, depth: int, pools: list[str] | None) -> None:
        self._exchange = exchange
        self._depth = depth
        self._pools = pools  # None outside a worker, where any name will do
        self._submitted = 0
        self._unraised: dict[int, BaseException] = {}
        self.unfinished: dict[int, Handle[Any]] = {}

    def start(
        self,
        function: Callable[..., Any],
        rows: list[tuple[Any, ...]],
        keywords: dict[str, Any],
        pool: str | None,
        wait: bool,
    ) -> list[Handle[Any]]:
        """Starts a child for each row of positional arguments, and waits for them if told to."""
        if rows and self._depth >= MAX_DEPTH:
            raise RecursionError(f"Tasks can't be nested more than {MAX_DEPTH} deep.")
        self._check_pool(pool)
        reference = None if self._pools is None else references.refer(function)
        if reference and (leading := references.leading_arguments(reference, function)):
            function, rows = importer.load(reference), [leading + row for row in rows]
        arguments = [b"".join(spill.encode_arguments(row, keywords)) for row in rows]
        handles: list[Handle[Any]] = [Handle(self, self._submitted + n) for n in range(len(rows))]
        self._submitted += len(rows)
        if self._exchange is None or reference is None:
            with nested_tasks():
                for handle, encoded in zip(handles, arguments, strict=True):
                    frame = Frame(None, self._depth + 1, self._pools)
                    self._settle(handle, frame.run(lambda: function, encoded))
            return handles
        for first in range(0, len(handles), _CHILDREN_PER_MESSAGE):
            last = min(first + _CHILDREN_PER_MESSAGE, len(handles))
            children = [
                Child(handles[n]._number, reference, spill.pack([arguments[n]]), pool)
                for n in range(first, last)
            ]
            # Those of earlier messages may have ended, and been handed back, already.
            is_last = wait and last == len(handles)
            awaited = (
                [*self._unfinished_among(handles[:first]), *handles[first:]] if is_last else []
            )
            self._submit(children, handles[first:last], awaited)
        return handles

    def wait(self, handles: Iterable[Handle[Any]]) -> None:
        if awaited := self._unfinished_among(handles):
            self._submit([], [], awaited)

    def wait_for_the_rest(self) -> None:
        self.wait(self.unfinished.values())

    def collect(self, handles: list[Handle[T]]) -> list[T]:
        """Returns the results of children that have ended, or raises the first exception."""
        if errors := [handle._error for handle in handles if handle._error is not None]:
            for handle in handles:
                self._unraised.pop(handle._number, None)
            raise errors[0]
        return [handle._value for handle in handles]

    def __enter__(self) -> "Frame":
        self._below = getattr(_local, "frame", None)
        _local.frame = self
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        """Waits for the children that are left, and raises an exception that nobody waited for."""
        _local.frame = self._below
        if self.unfinished:
            self.wait_for_the_rest()
        if kind is None and self._unraised:
            raise self._unraised[min(self._unraised)]

    def run(
        self,
        find: Callable[[], Callable[..., Any]],
        arguments: Value,
        each: bool = False,
        is_shown: bool = False,
    ) -> Outcome:
        """Calls the function that `find` gives, and encodes what it returns or raises."""
        try:
            with self, importer.NoMissedImports():
                function = find()
                positional, keywords = spill.consume(arguments)
                if each:
                    result = [_finish(function(*row)) for row in positional]
                else:
                    result = _finish(function(*positional, **keywords))
            if self._exchange and not _in_worker:
                raise SystemExit
            encoded = values.encode_in_parts(result, "result", is_shown)
            return spill.pack(encoded) if self._exchange else b"".join(encoded)
        except BaseException as error:
            if self._pools is None and isinstance(error, KeyboardInterrupt):
                raise
            if self._exchange and not _in_worker:
                _end_forked_child(error)
            return Threw(exceptions.capture(error))

    def _unfinished_among(self, handles: Iterable[Handle[Any]]) -> list[Handle[Any]]:
        return [handle for handle in handles if handle._number in self.unfinished]

    def _check_pool(self, pool: str | None) -> None:
        if pool is None or self._pools is None or pool in self._pools:
            return
        if not self._pools:
            raise ValueError(
                "A benchmark's function can't name a pool. Its fan-outs go to its lane's own "
                "helpers, which the policy's `cpus` provides."
            )
        raise ValueError(f'There is no pool "{pool}". The daemon has: {", ".join(self._pools)}.')

    def _submit(
        self, children: list[Child], new: list[Handle[Any]], awaited: list[Handle[Any]]
    ) -> None:
        """Sends children to the supervisor, and settles the handles that its answer names.

        Nothing may raise halfway, or we would wait for a child that the supervisor lacks.
        """
        assert self._exchange
        request = Enqueue(children, [handle._number for handle in awaited])
        with nested_tasks():
            self.unfinished.update((handle._number, handle) for handle in new)
            for number, outcome in self._exchange(request).outcomes:
                self._settle(self.unfinished.pop(number), outcome)

    def _settle(self, handle: Handle[Any], outcome: Outcome) -> None:
        try:
            if not isinstance(outcome, Threw):
                handle._value = spill.consume(outcome)
                return
            handle._error = exceptions.rebuild(outcome.raised)
        except Exception as error:  # no memory for the value, say
            handle._error = error
        self._unraised[handle._number] = handle._error


def _finish(result: Any) -> Any:
    """Does the work that a result holds back, unless it is an iterator that travels as itself."""
    if not (laziness := lazy.laziness_of(result)):
        return result
    if laziness == "iterator" and type(result).__module__ != "builtins":
        with suppress(values.UnsupportedValue):
            values.encode_in_parts(result)
            return result
    return lazy.finish(result)


def is_in_worker() -> bool:
    return _in_worker


def mark_as_worker() -> None:
    """Makes this process refuse the calls that only a task's own thread can make in a worker."""
    global _in_worker
    _in_worker = True


def _current_frame() -> Frame:
    frame: Frame | None = getattr(_local, "frame", None)
    if frame is None:
        if _in_worker and threading.current_thread() is not threading.main_thread():
            raise RuntimeError(
                "submit, wait and fan_out work only on the task's own thread, where a wait can "
                "run other tasks."
            )
        frame = _local.frame = Frame(None, 0, [] if _in_worker else None)
    return frame


def _end_forked_child(error: BaseException) -> NoReturn:
    """Exits a forked process that left the task's function, as it would at a script's end."""
    status = error.code if isinstance(error, SystemExit) else importer.format_traceback(error)
    if status is None or isinstance(status, int):
        os._exit((status or 0) & 0xFF)
    try:
        print(status, file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def _forget_the_worker() -> None:
    global _in_worker
    _in_worker, _local.frame = False, None


os.register_at_fork(after_in_child=_forget_the_worker)
