"""A thread for work that may block, which a connection's reader must never do."""

import logging
import threading
from collections import deque
from collections.abc import Callable

_LINGER_SECONDS = 1.0


class SerialThread:
    """Runs calls one at a time, in order. Its thread exists only while there is a use for it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._changed = threading.Condition()
        self._waiting: deque[Callable[[], object]] = deque()
        self._thread: threading.Thread | None = None

    def add(self, call: Callable[[], object]) -> None:
        with self._changed:
            self._waiting.append(call)
            self._changed.notify()
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                self._thread.start()

    def catch_up(self) -> None:
        """Waits for the calls added so far. From within one of them, it returns at once."""
        if self._thread not in (None, threading.current_thread()):
            reached = threading.Event()
            self.add(reached.set)
            reached.wait()

    def _work(self) -> None:
        while self._await_work():
            try:
                self._waiting.popleft()()
            except BaseException:  # not even SystemExit may strand the calls behind it
                logging.getLogger("concurrent.futures").exception("exception in %s", self._name)

    def _await_work(self) -> bool:
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiting, _LINGER_SECONDS):
                self._thread = None
                return False
            return True
