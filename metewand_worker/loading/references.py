"""Turns a function into a name by which another process finds the same function."""

import sys
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from metewand_worker.loading import importer
from metewand_worker.loading.sources import FunctionRef

_USE_DEF = "Define it with `def` at the top level of a file, and pass what it needs as arguments."

_references: dict[Any, FunctionRef] = {}


class UnsendableFunction(TypeError):
    """No other process could find this function by name. The message gives the way out."""


def refer(function: Any) -> FunctionRef:
    """Returns the reference to `function` for a worker that has the same snapshot as this one."""
    try:
        return _references[function]
    except (KeyError, TypeError):  # new, or unhashable
        module, name = locate(function)
    path = importer.user_path(getattr(module, "__file__", None) or "")
    if module.__name__ == importer.MAIN_NAME and module.__spec__:
        ref = FunctionRef(module.__spec__.name, name, path, main=True)
    else:
        ref = FunctionRef(module.__name__, name, path)
    if type(function).__hash__ is not None:
        _references[function] = ref
    return ref


def locate(function: Any) -> tuple[ModuleType, str]:
    """Returns the module that holds `function`, and its name there."""
    name = _name_of(function)
    owner = getattr(function, "__objclass__", function)  # str.upper has no module of its own
    module = sys.modules.get(getattr(owner, "__module__", None) or type(function).__module__)
    if module is None or not _has_source(module, function):
        raise UnsendableFunction(
            f"{name} has no source file that a worker could import: it comes from a notebook, a "
            "prompt or `exec`. Move it to a .py file and import it from there."
        )
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if found is not function:
        raise UnsendableFunction(
            f"This function is not what {module.__name__}.{name} now names, so a worker would run "
            "something else. It was redefined, wrapped or reloaded: submit the current one."
        )
    return module, name


def _name_of(function: Any) -> str:
    kind = type(function).__name__
    if not callable(function):
        raise UnsendableFunction(f"A value of type {kind} is not a function. {_USE_DEF}")
    if isinstance(function, partial):
        raise UnsendableFunction(
            "A functools.partial can't be sent to a worker. Submit its function and its arguments."
        )
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    if not isinstance(name, str):
        problem = f"An instance of {kind}"
    elif name.endswith("<lambda>"):
        problem = "A lambda"
    elif not isinstance(getattr(function, "__self__", None), ModuleType | None):
        problem = f"{name} is a bound method, which"
    elif "<locals>" in name:
        problem = f"{name} is a closure (defined inside a function), which"
    else:
        return name
    raise UnsendableFunction(f"{problem} can't be sent to a worker. {_USE_DEF}")


def _has_source(module: ModuleType, function: Any) -> bool:
    file = getattr(module, "__file__", None)
    if file:
        return not file.startswith("<")
    if getattr(module.__spec__, "origin", None) in ("built-in", "frozen"):
        return True
    # The submodules that a compiled extension makes have no file of their own.
    return "." in module.__name__ and not isinstance(function, FunctionType)
