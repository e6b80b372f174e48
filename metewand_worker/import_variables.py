"""Tells the changes that imports make to `os.environ` from a task's own.

A module is imported once, so what it set must outlast the task that happened to import it.
"""

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any


def watch(on_change: Callable[[bytes, bytes | None], None]) -> None:
    """Reports each variable that an import sets from now on, or with None deletes."""

    def reporting(change: Callable[..., None]) -> Any:
        def report(name: str | bytes, *value: str | bytes) -> None:
            change(name, *value)
            if _is_importing():
                on_change(os.fsencode(name), os.fsencode(*value) if value else None)

        return report

    os.putenv, os.unsetenv = reporting(os.putenv), reporting(os.unsetenv)  # `os.environ` calls them


def _is_importing() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame:
        name = frame.f_code.co_name  # the second is importlib's, below a compiled module too
        if frame.f_globals.get("__spec__") and name in ("<module>", "_call_with_frames_removed"):
            return True
        frame = frame.f_back
    return False
