"""Keeps `multiprocessing` from starting a resource tracker for a task's worker.

A child of `spawn` shares its program's tracker. One of the worker's own would count as a process
that a task left behind, and at its end would delete shared memory that the program still uses.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


class _TrackerFinder:
    """Connects the tracker's module to /dev/null as it is imported, which few workers do."""

    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        if name != "multiprocessing.resource_tracker":
            return None
        spec: Any = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_connect(module: Any) -> None:
            execute(module)
            module._resource_tracker._fd = os.open(os.devnull, os.O_WRONLY)  # as `spawn` sets it

        spec.loader.exec_module = execute_and_connect
        return spec  # type: ignore[no-any-return]


def disable() -> None:
    sys.meta_path.insert(0, _TrackerFinder())
