"""Tells whether a module in this process was made from the text that its file holds now.

Python keeps no record of that. A file's times settle most cases, and otherwise the code and
constants that the module holds are compared with the file's.
"""

import ast
import inspect
import os
import sys
import threading
import time
import traceback
import warnings
from collections import Counter
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from metewand_worker import process_stat

_ticks = int(process_stat.fields(Path("/proc/self/stat").read_bytes())[19])
_age = time.clock_gettime(time.CLOCK_BOOTTIME) - _ticks / os.sysconf("SC_CLK_TCK")
# Read at import, because a forked child is younger than its modules. Timestamps may be coarse.
_STARTED = time.time() - _age + 1 / os.sysconf("SC_CLK_TCK")
_BEFORE_ANY_IMPORT = _STARTED - 2


def was_imported_from(module: ModuleType, function: Any, file: str, text: bytes) -> bool:
    status = os.stat(file)
    has_source = file.endswith(".py") or module.__name__ == "__main__"
    if status.st_ctime < _BEFORE_ANY_IMPORT or not has_source:
        return True
    # An import brings the file in __pycache__ up to date, unless a loader such as pytest's does it.
    cached = getattr(module, "__cached__", None) or ""
    is_verbatim = isinstance(getattr(module, "__loader__", None), SourceFileLoader)
    is_dated = is_verbatim and not sys.dont_write_bytecode and os.access(cached, os.W_OK)
    if is_dated and os.path.getmtime(cached) < status.st_mtime <= time.time():
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            syntax = ast.parse(text)
            code = compile(text, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return False
    for frame, _ in traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0]):
        is_top = frame.f_code.co_name == "<module>" and frame.f_code.co_filename == module.__file__
        if is_verbatim and is_top:  # a script, which is still running
            return frame.f_code == code
    # Other code may set a constant too, so those count only if the file is newer than the process.
    return _functions_match(module, function, code, is_verbatim) and (
        status.st_ctime < _STARTED or _constants_match(module, syntax)
    )


def _nested(code: CodeType) -> list[CodeType]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [code, *(it for each in inner for it in _nested(each))]


def _functions_match(module: ModuleType, function: Any, code: CodeType, exactly: bool) -> bool:
    """Compares each function's code, or only its line if an import hook rewrote it."""
    written, submitted = _nested(code), inspect.unwrap(function)
    for value in (submitted, *vars(module).values()):
        if type(value) is FunctionType and (held := value.__code__).co_filename == module.__file__:
            lines = [it.co_firstlineno for it in written if it.co_qualname == held.co_qualname]
            is_left_over = not lines and value is not submitted  # from before a reload
            if not (is_left_over or (held in written if exactly else held.co_firstlineno in lines)):
                return False
    return True


def _constants_match(module: ModuleType, syntax: ast.Module) -> bool:
    """Compares each `NAME = literal` that nothing else in the file assigns."""
    names = (node for node in ast.walk(syntax) if isinstance(node, ast.Name))
    stores = Counter(name.id for name in names if not isinstance(name.ctx, ast.Load))
    for statement in syntax.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(written)) if stores[name] == 1:
                loaded = vars(module).get(name, written)
                if type(loaded) is type(written) and loaded != written:
                    return False
    return True
