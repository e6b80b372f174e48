"""Gives a process its caller's niceness and limits. The warden needs it without msgspec."""

import contextlib
import os
import resource
from collections.abc import Iterable, Sequence


def impose(pid: int, niceness: int, limits: Iterable[tuple[int, Sequence[int]]]) -> None:
    """Sets each soft and hard limit, but to no more than the daemon's own allow."""
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, pid, niceness)
    for number, wanted in limits:
        most = resource.getrlimit(number)[1]
        soft, hard = (min(it, most, key=lambda limit: limit % 2**64) for it in wanted)
        resource.prlimit(pid, number, (soft, hard))  # "unlimited" is -1, and the largest
