"""Looks at the daemon a moment after each change, to see whether its work has run out."""

import asyncio
import contextlib
import ctypes
import gc
from collections.abc import Callable

from metewand_daemon.dispatch.queue import JobQueue
from metewand_daemon.supervisor.systemd import Notifier

_DELAY_SECONDS = 0.5


class IdleWatch:
    """Keeps systemd's status line current, frees memory after work, and stops an idle daemon."""

    def __init__(
        self,
        queue: JobQueue,
        notifier: Notifier,
        idle_exit: float | None,
        is_idle: Callable[[], bool],
        stop: Callable[[], None],
        check_installation: Callable[[], object],
    ) -> None:
        self._queue = queue
        self._notifier = notifier
        self._idle_exit = idle_exit
        self._is_idle = is_idle
        self._stop = stop
        self._check_installation = check_installation
        self._loop = asyncio.get_running_loop()
        self._next_look: asyncio.TimerHandle | None = None
        self._exit_timer: asyncio.TimerHandle | None = None
        self._has_worked = False
        self._status = self.status()

    def note_change(self) -> None:
        """Arranges for a look a little later. It is called at every event, so it does no more."""
        self._has_worked |= bool(self._queue.running)
        self._next_look = self._next_look or self._loop.call_later(_DELAY_SECONDS, self._look)

    def status(self) -> str:
        queue = self._queue
        counts = f"{len(queue.running)} running, {queue.length} queued"
        if queue.paused:
            return f"Paused: {counts}"
        return counts if queue.running or queue.length else "Idle"

    def close(self) -> None:
        """Looks no more, since the cancelled timer keeps the next one's place."""
        self.note_change()
        assert self._next_look
        self._next_look.cancel()

    def _look(self) -> None:
        self._next_look = None
        if (status := self.status()) != self._status:
            self._status = status
            self._notifier.notify(f"STATUS={status}")
        if self._queue.length and not self._queue.running:
            self._check_installation()
        if self._has_worked and status == "Idle":
            self._loop.call_later(_DELAY_SECONDS / 2, self._return_memory)
        if self._exit_timer:
            self._exit_timer.cancel()
        if self._idle_exit and self._is_idle():
            self._exit_timer = self._loop.call_later(self._idle_exit, self._stop_if_idle)

    def _stop_if_idle(self) -> None:
        if self._is_idle():
            self._stop()

    def _return_memory(self) -> None:
        """Gives freed memory back to the system, which glibc would otherwise keep for good."""
        if self._next_look:  # it was only idle between two calls, which this would hold up
            return
        self._has_worked = False
        gc.collect()
        with contextlib.suppress(AttributeError):  # musl has no such function, and needs none
            ctypes.CDLL(None).malloc_trim(0)
