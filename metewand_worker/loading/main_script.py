"""Tells which of this program's own definitions a worker gets by running its script again."""

import functools
import os
import sys
from types import ModuleType
from typing import NamedTuple

# A worker runs the script under the second name, as `spawn` does, so its guard stays shut.
NAMES = ("__main__", "__mp_main__")


class MainScript(NamedTuple):
    has_guard: bool
    guarded_names: frozenset[str]  # defined under the guard, and so not in a worker


def find() -> MainScript | None:
    """Describes this program's script. A notebook, a prompt or an installed command has none."""
    return _read(sys.modules["__main__"])


@functools.lru_cache(maxsize=1)
def _read(module: ModuleType) -> MainScript | None:
    import ast
    import warnings

    file = getattr(module.__spec__, "origin", None) or getattr(module, "__file__", None) or ""
    if not os.path.isfile(file) or os.path.dirname(file) == os.path.dirname(sys.executable):
        return None
    try:
        with open(file, "rb") as stream, warnings.catch_warnings(action="ignore"):
            syntax = ast.parse(stream.read())
    except (OSError, SyntaxError, ValueError):  # compiled, or in the middle of an edit
        return None
    names = set()
    for guard in syntax.body:
        if isinstance(guard, ast.If) and "'__main__'" in ast.unparse(guard.test):
            pending: list[ast.AST] = [*guard.body]
            for node in pending:
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                    names.add(node.name)
                elif isinstance(node, ast.Assign):  # of a `namedtuple`, say
                    names.update(map(ast.unparse, node.targets))
                else:
                    pending += ast.iter_child_nodes(node)
    has_guard = any(isinstance(it, ast.Constant) and it.value in NAMES for it in ast.walk(syntax))
    return MainScript(has_guard, frozenset(names))
