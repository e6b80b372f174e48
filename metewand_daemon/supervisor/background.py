"""Where work goes that no caller waits for: the daemon's task group, and its threads."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_THREADS = 6

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class _Leaving(Exception):
    """Makes a task group cancel its tasks, rather than wait for them."""


@contextlib.asynccontextmanager
async def background_tasks() -> AsyncIterator[Spawn]:
    """Gives the means to start tasks that end with the block. One that raises ends the block."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group.create_task
            raise _Leaving
    except ExceptionGroup as errors:
        if failures := errors.split(_Leaving)[1]:
            raise failures.exceptions[0] from None


def start_threads() -> None:
    """Starts all the threads for file work now, since jobs may later use up the system's limit."""
    threads, all_started = ThreadPoolExecutor(_THREADS, "files"), threading.Barrier(_THREADS)
    try:
        for _ in range(_THREADS):
            threads.submit(all_started.wait)
    except RuntimeError:
        all_started.abort()
        raise OSError("The system's limit on processes leaves the daemon no threads.") from None
    asyncio.get_running_loop().set_default_executor(threads)
