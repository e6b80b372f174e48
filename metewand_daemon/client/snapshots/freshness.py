"""Tell whether a module in this process was made from the source that its file holds now.

Python keeps no record of that, so a file written since the process began is judged by what the
import left behind: the running script's code, the cached bytecode, functions and constants.
"""

import ast
import inspect
import marshal
import os
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_PYC_HEADER = 16


def _process_start() -> float:
    ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return time.time() - age


# Read at import, because a forked child is younger than its modules. Timestamps may be coarse.
_BEFORE_ANY_IMPORT = _process_start() - 2


def was_imported_from(module: ModuleType, function: Any, file: str, source: bytes) -> bool:
    if not file.endswith(".py") and module.__name__ != "__main__":
        return True  # compiled, with no source to compare
    if os.stat(file).st_ctime < _BEFORE_ANY_IMPORT:
        return True
    try:
        with warnings.catch_warnings(action="ignore"):
            syntax = ast.parse(source)
            code = compile(source, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return False
    # Another loader, such as pytest's, may have rewritten the code.
    is_verbatim = isinstance(getattr(module, "__loader__", None), SourceFileLoader)
    if is_verbatim and (running := _running_code(module)):
        return running == code
    if is_verbatim and _cached_code(module) not in (None, code):
        return False
    return _functions_match(module, function, code, is_verbatim) and _constants_match(
        module, syntax
    )


def _running_code(module: ModuleType) -> CodeType | None:
    """The module's top level, while that is still on some thread's stack, as a script's is."""
    for innermost in sys._current_frames().values():
        frame: Any = innermost
        while frame is not None:
            code: CodeType = frame.f_code
            is_top = frame.f_globals is vars(module) and code.co_name == "<module>"
            if is_top and code.co_filename == module.__file__:
                return code
            frame = frame.f_back
    return None


def _cached_code(module: ModuleType) -> Any:
    """The cached bytecode, if the import would have brought it up to date."""
    cached = getattr(module, "__cached__", None)
    if not cached or sys.dont_write_bytecode or not os.access(os.path.dirname(cached), os.W_OK):
        return None
    try:
        return marshal.loads(Path(cached).read_bytes()[_PYC_HEADER:])
    except (OSError, EOFError, ValueError):
        return None


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _functions_match(module: ModuleType, function: Any, code: CodeType, exactly: bool) -> bool:
    written: dict[str, list[CodeType]] = {}
    for inner in _nested(code):
        written.setdefault(inner.co_qualname, []).append(inner)
    submitted = inspect.unwrap(function)
    for value in (submitted, *vars(module).values()):
        if type(value) is not FunctionType or value.__code__.co_filename != module.__file__:
            continue
        loaded = value.__code__
        versions = written.get(loaded.co_qualname, [])
        if not versions and value is not submitted:
            continue  # left over from before a reload
        if exactly and loaded not in versions:
            return False
        if all(version.co_firstlineno != loaded.co_firstlineno for version in versions):
            return False
    return True


def _constants_match(module: ModuleType, syntax: ast.Module) -> bool:
    """Compare each `NAME = literal` that nothing else in the file assigns."""
    stores = Counter(
        node.id
        for node in ast.walk(syntax)
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
    )
    for statement in syntax.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(written)) if stores[name] == 1:
                loaded = vars(module).get(name, written)
                if type(loaded) is type(written) and loaded != written:
                    return False
    return True
