"""Letting a task that runs on top of a waiting one behave as if it had the thread to itself."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_allowance = 0  # the recursion limit of the outermost task, while any runs on top of it


@contextmanager
def nested_tasks() -> Iterator[None]:
    """Gives the tasks that run inside a full recursion limit, and no running event loop."""
    global _allowance
    limit, allowance = sys.getrecursionlimit(), _allowance
    # The limit is the whole process's, so only one thread may move it.
    if moves_limit := threading.current_thread() is threading.main_thread():
        sys.setrecursionlimit(_stack_depth() + (allowance or limit))
        _allowance = allowance or limit
    asyncio: Any = sys.modules.get("asyncio")
    if loop := asyncio and asyncio._get_running_loop():  # which the waiter is blocking
        if task := asyncio.current_task():
            asyncio._leave_task(loop, task)
        asyncio._set_running_loop(None)
    try:
        yield
    finally:
        if loop:
            asyncio._set_running_loop(loop)
            asyncio.set_event_loop(loop)
            if task:
                asyncio._enter_task(loop, task)
        if moves_limit:
            _allowance = allowance
            sys.setrecursionlimit(limit)


def _stack_depth() -> int:
    depth = 0
    frame: FrameType | None = sys._getframe()
    while frame:
        depth, frame = depth + 1, frame.f_back
    return depth
