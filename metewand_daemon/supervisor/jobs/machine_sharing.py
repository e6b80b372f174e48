"""Keeps all other work off the machine while a run or a command has it, in any daemon.

- Tasks and chores, such as `clean`, run only while the daemon holds a share of the machine lock.
- When another daemon waits for the lock, this one starts nothing new, and lets go once it is idle.
  But workers that are starting get to run a first task, or a slow start would lose every turn.
- Idle workers are suspended meanwhile, since a finished task may have left a thread running.
- Jobs inside a command's turn need no lock of their own.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from metewand_daemon.dispatch.queue import JobQueue, Place
from metewand_daemon.protocol.machine_lock import BUILDER, POLL_SECONDS, MachineLock
from metewand_daemon.supervisor import installation
from metewand_daemon.supervisor.path_checks import user_name
from metewand_daemon.supervisor.pools.manager import PoolManager


class MachineSharing:
    def __init__(self, queue: JobQueue, pools: PoolManager, lock: MachineLock) -> None:
        self._queue = queue
        self._pools = pools
        self._lock = lock
        self._timer: asyncio.TimerHandle | None = None
        self._has_share = asyncio.Event()
        self._chores: list[str] = []  # their names
        self._has_used_share = False
        self._waiting_chores = 0
        queue.holds_tasks = True

    @property
    def obstacle(self) -> str:
        """What a job waits for, if nothing in this daemon's queue holds it."""
        if self._chores:
            return self._chores[0]
        if self._lock.is_held_by(BUILDER):
            return BUILDER
        if (user := self._lock.user_ahead()) is None:
            return f"the machine lock, {self._lock.path}"
        return f"a job of {user_name(user)} in another daemon, which shares {self._lock.path}"

    def update(self) -> Place | None:
        """Takes or gives up the lock as the queue needs. Gives a job that may have the machine."""
        queue, lock = self._queue, self._lock
        if queue.has_the_machine:
            if place := queue.next_exclusive():
                return place if self._pools.suspend() else None
            if queue.innermost.uses_pools:
                self._pools.resume(spares_stray_threads=True)
            return None
        self._has_used_share |= bool(queue.running)
        if lock.mode == "exclusive":
            self._pools.suspend()  # those that worked inside the turn
            lock.release()
        place = None if self._chores or self._waiting_chores else queue.next_exclusive()
        if place and installation.problem():  # it stays queued, for the next daemon if need be
            self._look_again()
            place = None
        if place:
            if not self._pools.suspend():
                return None
            if lock.mode:
                self._give_up_share()
            if lock.try_to_take("exclusive"):
                return place
            self._look_again()
        elif lock.mode is None and (self._waiting_chores or queue.has_due_tasks()):
            self._look_again()
            if lock.try_to_take("shared"):
                self._has_used_share = False
                self._pools.resume()
                self._hold_new_work(False)
                self._pools.dispatch()
        elif lock.mode is None:
            lock.release()  # its place in line
        return None

    @contextlib.asynccontextmanager
    async def chore(self, name: str) -> AsyncIterator[None]:
        """Waits until nothing has the machine to itself, and keeps it so for the block."""
        self._waiting_chores += 1
        try:
            self._pools.dispatch()
            while not self._has_share.is_set():
                await self._has_share.wait()
        finally:
            self._waiting_chores -= 1
        self._chores.append(name)
        try:
            yield
        finally:
            self._chores.remove(name)
            self._pools.dispatch()

    def _look_again(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(POLL_SECONDS, self._look)

    def _look(self) -> None:
        self._timer = None
        if self._lock.mode == "shared":
            is_owed_a_task = not self._has_used_share and self._pools.is_starting_workers
            is_wanted = not is_owed_a_task and self._lock.is_wanted()
            self._hold_new_work(is_wanted)
            is_busy = self._queue.running or self._chores
            is_needed = self._queue.has_due_tasks() or self._pools.has_stray_threads
            if not is_busy and (self._pools.suspend() if is_wanted else not is_needed):
                self._give_up_share()
            else:
                self._look_again()
        self._pools.dispatch()

    def _give_up_share(self) -> None:
        self._hold_new_work(True)
        self._lock.release()

    def _hold_new_work(self, is_held: bool) -> None:
        self._queue.holds_tasks = is_held
        (self._has_share.clear if is_held else self._has_share.set)()
