"""Turns a function into a name by which another process finds it, or says that it must travel."""

import operator
import os
import sys
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from msgspec.structs import replace

from metewand_worker.loading import importer, main_script
from metewand_worker.loading.sources import PICKLED, FunctionRef

_references: dict[Any, FunctionRef] = {}


def refer(function: Any) -> FunctionRef:
    """Returns the reference to `function` for a worker that has the same snapshot as this one."""
    with suppress(KeyError, TypeError):  # new, or unhashable
        return _references[function]
    if (home := locate(function)) is None:
        return refer_to_pickled(function)
    module, name = home
    if module.__name__ in main_script.NAMES and importer.main_ref:
        ref = replace(importer.main_ref, name=name)
    else:
        path = importer.user_path(getattr(module.__spec__, "origin", None) or "")
        ref = FunctionRef(module.__name__, name, path)
    if type(function).__hash__ is not None:
        _references[function] = ref
    return ref


def refer_to_pickled(function: Any) -> FunctionRef:
    """Returns the reference for a function that travels among its arguments."""
    while isinstance(function, partial):
        function = function.func
    name = getattr(function, "__qualname__", None)
    file = getattr(getattr(function, "__code__", None), "co_filename", "")
    shown = importer.in_user_terms(os.path.basename(file)) if file.endswith(".py") else None
    return FunctionRef(PICKLED, name if type(name) is str else type(function).__name__, shown)


def leading_arguments(ref: FunctionRef, function: Any) -> tuple[Any, ...]:
    """Returns what goes before the positional arguments of each call of `function`."""
    return (function,) if ref.module == PICKLED else ()


def locate(function: Any) -> tuple[ModuleType, str] | None:
    """Returns the module that holds `function` and its name there, if a worker can import it."""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    owner = getattr(function, "__objclass__", function)  # str.upper has no module of its own
    module = sys.modules.get(getattr(owner, "__module__", None) or type(function).__module__)
    if type(name) is not str or module is None or not _is_importable(module, name, function):
        return None
    try:
        return (module, name) if operator.attrgetter(name)(module) is function else None
    except AttributeError:
        return None


def _is_importable(module: ModuleType, name: str, function: Any) -> bool:
    if module.__name__ in main_script.NAMES:
        script = main_script.find()
        return script is not None and name.partition(".")[0] not in script.guarded_names
    if file := getattr(module, "__file__", None):
        return not file.startswith("<")
    if getattr(module.__spec__, "origin", None) in ("built-in", "frozen"):
        return True
    # The submodules that a compiled extension makes have no file of their own.
    return "." in module.__name__ and not isinstance(function, FunctionType)
