"""Cuts stacks down to the part that is on the clock, and names the functions in them."""

import functools
import importlib.util
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from types import CodeType

from metewand_worker.loading import importer
from metewand_worker.loading.finders import OWN_DIRECTORY, is_installed
from metewand_worker.measuring.profiling.profile import Function, Origin
from metewand_worker.measuring.profiling.sampler import Stack, StackFrame

COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")

_TOOLS = ("_pytest/", "pluggy/", "asv_runner/", "pyperf/", "timeit.py", "<timeit-src>")
# Functions of ours or of a tool's, and whether the clock runs in what each calls.
_SWITCHES = {
    "time_more_calls": True,
    "_time_awaiting": True,
    "_time_calls": True,
    "_prepare_on_the_clock": True,
    "inner": True,
    "wait_for_the_rest": True,
    "_open": False,
    "_close": False,
    "timeit": False,
    "chore": False,
    "time_rounds": False,
    "redo_setup": False,
}
_THREAD_FILES = ("threading.py", "concurrent/futures/thread.py")
_WAITING_FILES = (*_THREAD_FILES, "selectors.py", "multiprocessing/pool.py")


def timed_part(stack: Stack) -> Stack | None:
    """Returns the frames that are the benchmark's, or None if its clock is not running."""
    for depth in reversed(range(len(stack))):
        is_timed = _SWITCHES.get(stack[depth].name.rpartition(".")[2])
        if is_timed is not None and is_harness(stack[depth].file):
            below = (it for it in stack[depth:] if not is_harness(it.file))
            return tuple(below) if is_timed else None
    return None


@functools.cache
def is_harness(file: str) -> bool:
    """Tells whether a file is ours, or belongs to the tool that a suite was written for."""
    name, origin = _locate(file)
    is_tool = name.startswith(_TOOLS) and (origin != "own" or name.startswith("<"))
    return is_tool or file.startswith(f"{OWN_DIRECTORY}/")


def with_threads(own: Mapping[Stack, float], others: Mapping[Stack, float]) -> dict[Stack, float]:
    """Gives the time in which the calls waited for other threads to what those were doing."""
    busy = {it: n for it, n in others.items() if it and not _is_in(it[-1], _WAITING_FILES)}
    total, joined = sum(busy.values()), defaultdict[Stack, float](float)
    for stack, samples in own.items():
        if busy and stack and _is_in(stack[-1], _THREAD_FILES):
            for other, count in busy.items():
                frames = (it for it in (*stack, *other) if not _is_in(it, _THREAD_FILES))
                joined[tuple(frames)] += samples * count / total
        else:
            joined[stack] += samples
    return joined


@functools.cache
def function_of(frame: StackFrame) -> Function:
    """Names a frame's function. A comprehension counts as part of the function around it."""
    file, origin = _locate(frame.file)
    if not (code := _codes_in(frame.file).get((frame.name, frame.line))):
        return Function(file, frame.name, frame.line, frame.line, origin)
    last_line = max(end or 0 for _, end, _, _ in code.co_positions())
    return Function(file, code.co_qualname, code.co_firstlineno, last_line, origin)


def _is_in(frame: StackFrame, standard_files: tuple[str, ...]) -> bool:
    file, origin = _locate(frame.file)
    return origin == "standard" and file in standard_files


@functools.cache
def _locate(file: str) -> tuple[str, Origin]:
    if path := importer.user_path(file):
        return path, "own"
    if file.startswith("<frozen "):
        return file.removeprefix("<frozen ")[:-1].replace(".", "/") + ".py", "standard"
    if is_installed(file, ()):
        root = max((it for it in sys.path if file.startswith(f"{it}/")), key=len, default="")
        return file.removeprefix(f"{root}/"), "installed"
    name = file.removeprefix(os.path.dirname(os.__file__) + "/")
    return name, "own" if name == file else "standard"


@functools.cache
def _codes_in(file: str) -> dict[tuple[str, int], CodeType]:
    """Compiles a file again, since a sample has only a function's name and first line."""
    try:
        with open(file, "rb") as source, warnings.catch_warnings(action="ignore"):
            text = importlib.util.decode_source(source.read())
            module = compile(text, file, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError):
        return {}
    return {(it.co_qualname, it.co_firstlineno): owner for it, owner in _nested(module, module)}


def _nested(code: CodeType, around: CodeType) -> Iterator[tuple[CodeType, CodeType]]:
    owner = around if code.co_name in COMPREHENSIONS else code
    yield code, owner
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant, owner)
