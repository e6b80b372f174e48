"""The event loop of an asynchronous implementation, imported only for one that needs it.

There is one loop for the life of the process, so that what `prepare` opens works in `execute`.
"""

import asyncio

from metewand_worker.measuring.failures import OrderFailed

_PATIENCE_SECONDS = 3

_loop = asyncio.new_event_loop()
asyncio.set_event_loop(_loop)
run = _loop.run_until_complete
all_tasks = asyncio.all_tasks


async def wait_for_tasks(apart_from: set[asyncio.Task[object]]) -> bool:
    """Waits for the unfinished tasks, raises their errors, and tells if there were any."""
    deadline, found_any = _loop.time() + _PATIENCE_SECONDS, False
    while tasks := all_tasks() - apart_from:
        found_any = True
        done, pending = await asyncio.wait(tasks, timeout=deadline - _loop.time())
        for task in done:
            if not task.cancelled():
                task.result()
        if pending:
            name = getattr(pending.pop().get_coro(), "__qualname__", "a coroutine")
            raise OrderFailed(
                "implementation_failure",
                f"The call left an asyncio task for {name} running for {_PATIENCE_SECONDS} s. "
                "Await it or cancel it, or, if it is no part of the work, start it in `prepare`.",
            )
    return found_any
