"""`submit`, `wait` and `fan_out`, and the one function through which every task runs.

The supervisor answers a wait with either the results or a task to run meanwhile. So this side
needs no rules: a task taken from the pool, one reclaimed and one that fell back to its caller all
arrive as the same order.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would add to every worker's start
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from metewand_worker import values
from metewand_worker.link.messages import (
    Child,
    Finished,
    Outcome,
    Resume,
    RunTask,
    Submit,
    Threw,
    Value,
)
from metewand_worker.link.shared_status import SharedStatus
from metewand_worker.loading import importer, references
from metewand_worker.process_state import ProcessState, has_children
from metewand_worker.tasks import exceptions
from metewand_worker.values import spill

if TYPE_CHECKING:
    from metewand_worker.link.connection import Link

T = TypeVar("T")

MAX_DEPTH = 100
_CHILDREN_PER_MESSAGE = 512


class Handle(Generic[T]):
    """A submitted task. Only the task that submitted it can wait for it."""

    __slots__ = ("_error", "_frame", "_number", "_value")

    def __init__(self, frame: "Frame", number: int) -> None:
        self._frame = frame
        self._number = number
        self._value: Any = None
        self._error: Exception | None = None

    def result(self) -> T:
        return wait([self])[0]


def submit(
    function: Callable[..., T], /, *args: Any, pool: str | None = None, **kwargs: Any
) -> Handle[T]:
    """Starts `function(*args, **kwargs)` as a child of the current task. It never blocks."""
    return _current_frame().start(function, [args], kwargs, pool, wait=False)[0]


def wait(handles: Iterable[Handle[T]]) -> list[T]:
    """The results, in order, once all have ended. Raises the first exception among them."""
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
    """`[function(item) for item in items]`, with each call a child of the current task."""
    frame = _current_frame()
    return frame.collect(frame.start(function, [(item,) for item in items], {}, pool, wait=True))


class Frame:
    """A task in progress, with its children. Without a `runner`, they run inline."""

    def __init__(self, runner: "Runner | None", depth: int, pools: list[str] | None) -> None:
        self._runner = runner
        self._depth = depth
        self._pools = pools  # None outside a worker, where any name will do
        self._submitted = 0
        self._unnoticed: dict[int, Exception] = {}
        self.unfinished: dict[int, Handle[Any]] = {}

    def start(
        self,
        function: Callable[..., Any],
        rows: list[tuple[Any, ...]],
        keywords: dict[str, Any],
        pool: str | None,
        wait: bool,
    ) -> list[Handle[Any]]:
        if rows and self._depth >= MAX_DEPTH:
            raise RecursionError(f"Tasks can't be nested more than {MAX_DEPTH} deep.")
        self._check_pool(pool)
        reference = None if self._pools is None else references.refer(function)
        arguments = [b"".join(spill.encode_arguments(row, keywords)) for row in rows]
        handles: list[Handle[Any]] = [Handle(self, self._submitted + n) for n in range(len(rows))]
        self._submitted += len(rows)
        if self._runner is None or reference is None:
            with _fresh_recursion_allowance():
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
            awaited = [*self._still_out(handles[:first]), *handles[first:]] if is_last else []
            self._exchange(children, handles[first:last], awaited)
        return handles

    def wait(self, handles: Iterable[Handle[Any]]) -> None:
        if awaited := self._still_out(handles):
            self._exchange([], [], awaited)

    def wait_for_the_rest(self) -> None:
        self.wait(self.unfinished.values())

    def collect(self, handles: list[Handle[T]]) -> list[T]:
        if errors := [handle._error for handle in handles if handle._error is not None]:
            for handle in handles:
                self._unnoticed.pop(handle._number, None)
            raise errors[0]
        return [handle._value for handle in handles]

    def __enter__(self) -> "Frame":
        self._below = getattr(_local, "frame", None)
        _local.frame = self
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        """A task ends only after its children, and fails if one failed without being waited for."""
        _local.frame = self._below
        if self.unfinished:
            self.wait_for_the_rest()
        if kind is None and self._unnoticed:
            raise self._unnoticed[min(self._unnoticed)]

    def run(
        self, find: Callable[[], Callable[..., Any]], arguments: Value, each: bool = False
    ) -> Outcome:
        try:
            with self:
                function = find()
                positional, keywords = spill.consume(arguments)
                if each:
                    result = [function(*row) for row in positional]
                else:
                    result = function(*positional, **keywords)
            if self._runner and not _in_worker:
                raise SystemExit
            encoded = values.encode_in_parts(result, "result")
            return spill.pack(encoded) if self._runner else b"".join(encoded)
        except BaseException as error:
            if self._pools is None and isinstance(error, KeyboardInterrupt):
                raise
            if self._runner and not _in_worker:
                _end_forked_child(error)
            return Threw(exceptions.capture(error))

    def _still_out(self, handles: Iterable[Handle[Any]]) -> list[Handle[Any]]:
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

    def _exchange(
        self, children: list[Child], new: list[Handle[Any]], awaited: list[Handle[Any]]
    ) -> None:
        """Nothing may raise halfway, or we would wait for a child that the supervisor lacks."""
        assert self._runner
        request = Submit(children, [handle._number for handle in awaited])
        with _fresh_recursion_allowance():
            self.unfinished.update((handle._number, handle) for handle in new)
            for number, outcome in self._runner.exchange(request).outcomes:
                self._settle(self.unfinished.pop(number), outcome)

    def _settle(self, handle: Handle[Any], outcome: Outcome) -> None:
        try:
            if not isinstance(outcome, Threw):
                handle._value = spill.consume(outcome)
                return
            handle._error = exceptions.rebuild(outcome.raised)
        except Exception as error:  # no memory for the value, say
            handle._error = error
        self._unnoticed[handle._number] = handle._error


class Runner:
    """Runs the tasks that the supervisor sends to this worker."""

    def __init__(
        self, link: "Link", shared: SharedStatus, baseline: ProcessState, pools: list[str]
    ):
        global _in_worker
        _in_worker = True
        self._link = link
        self._status = shared
        self._baseline = baseline
        self._pools = pools
        self._recursion_limit = sys.getrecursionlimit()

    def run_from_pool(self, order: RunTask) -> Finished:
        outcome = self._run(order)
        _signal.alarm(0)  # which would go off in another job
        if sys.getrecursionlimit() < self._recursion_limit:  # a module may raise it for good
            sys.setrecursionlimit(self._recursion_limit)
        return Finished(outcome, has_children())

    def exchange(self, request: Submit) -> Resume:
        waiter: ProcessState | None = None
        try:
            order = self._link.exchange(request)
            while isinstance(order, RunTask):
                waiter = waiter or ProcessState()
                self._baseline.restore()
                order = self._link.exchange(Finished(self._run(order), False))
            assert isinstance(order, Resume)
            if waiter:
                waiter.restore()
                waiter.close()
        except BaseException as error:
            # A signal handler raised, say. We no longer know whose turn it is.
            print(importer.format_traceback(error), file=sys.stderr)
            os._exit(70)
        return order

    def _run(self, order: RunTask) -> Outcome:
        def find() -> Any:
            if order.directory:
                os.chdir(order.directory)
            return importer.load(order.function)

        self._status.count_task()
        return Frame(self, order.depth, self._pools).run(find, order.arguments, order.each)


_local = threading.local()
_in_worker = False
_allowance = 0  # the recursion limit of the outermost task, while any runs on top of it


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


@contextmanager
def _fresh_recursion_allowance() -> Iterator[None]:
    global _allowance
    if threading.current_thread() is not threading.main_thread():
        yield  # the limit is the whole process's, so only one thread may move it
        return
    limit, allowance = sys.getrecursionlimit(), _allowance
    _allowance = allowance or limit
    sys.setrecursionlimit(_recursion_depth() + _allowance)
    try:
        yield
    finally:
        _allowance = allowance
        sys.setrecursionlimit(limit)


def _recursion_depth() -> int:
    """Python tells this only when it refuses a limit. Counting frames would miss calls in C."""
    try:
        sys.setrecursionlimit(1)
    except RecursionError as refusal:
        return int(str(refusal).partition("recursion depth ")[2].partition(":")[0])
    raise AssertionError("any call is deeper than that")


def _end_forked_child(error: BaseException) -> NoReturn:
    """It left the task's function, and exits as it would at the end of a script."""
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
