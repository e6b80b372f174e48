"""Time limits that don't blame a job for time in which the daemon itself stood still."""

import asyncio
from collections.abc import Callable

from metewand_worker.outcomes import Failure

_LEAST_GRACE_SECONDS, _MOST_GRACE_SECONDS = 0.02, 1.0

Limit = tuple[float, Failure]  # seconds, and the failure of whatever takes longer


class Deadline:
    """Calls back once the daemon has been awake for so long, and has read what came meanwhile.

    The time passes in steps, and a step that ends late still counts as one. So a suspension costs
    the job one step at most. After the last comes a grace, as long as that step was late.
    """

    __slots__ = ("_callback", "_loop", "_step", "_steps_left", "_timer")

    def __init__(self, seconds: float, callback: Callable[[], object], steps: int = 10) -> None:
        self._loop = asyncio.get_running_loop()
        self._callback = callback
        self._step, self._steps_left = seconds / steps, steps
        self._timer = self._loop.call_later(self._step, self._advance)

    def cancel(self) -> None:
        self._timer.cancel()

    def _advance(self) -> None:
        self._steps_left -= 1
        if self._steps_left:
            self._timer = self._loop.call_later(self._step, self._advance)
        else:
            lateness = self._loop.time() - self._timer.when()
            grace = min(max(lateness, _LEAST_GRACE_SECONDS), _MOST_GRACE_SECONDS)
            self._timer = self._loop.call_later(grace, self._callback)


def job_limit(timeout: float | None, max_job_time: float | None) -> Limit | None:
    """Gives the shorter of a job's own timeout and the daemon's."""
    if timeout is not None and (max_job_time is None or timeout <= max_job_time):
        return timeout, Failure("timeout", f"The job passed its timeout of {timeout:g} s.")
    if max_job_time is not None:
        message = f"The job passed the daemon's `max_job_time` of {max_job_time:g} s."
        return max_job_time, Failure("timeout", message)
    return None
