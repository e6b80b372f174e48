"""The event loop of an asynchronous implementation, imported only for one that needs it.

There is one loop for the life of the process, so that what `prepare` opens works in `execute`.
"""

import asyncio

from metewand_worker.measuring.failures import OrderFailed

_PATIENCE_SECONDS = 3

_loop = asyncio.new_event_loop()
asyncio.set_event_loop(_loop)
run = _loop.run_until_complete


class NewTasks:
    """The asyncio tasks that are started from now on."""

    def __init__(self) -> None:
        self._earlier = asyncio.all_tasks()

    async def wait(self) -> bool:
        """Waits for those that are unfinished, raises their errors, and tells if there were any."""
        deadline, found_any = _loop.time() + _PATIENCE_SECONDS, False
        while tasks := asyncio.all_tasks() - self._earlier:
            found_any = True
            done, pending = await asyncio.wait(tasks, timeout=deadline - _loop.time())
            for task in done:
                if not task.cancelled():
                    task.result()
            if pending:
                name = getattr(pending.pop().get_coro(), "__qualname__", "a coroutine")
                raise OrderFailed(
                    "implementation_failure",
                    f"The call left an asyncio task for {name}, which was still running "
                    f"{_PATIENCE_SECONDS} s later. Await it or cancel it, or, if it is no part of "
                    "the work, start it in `prepare`.",
                )
        return found_any
