"""Keeps the client usable in a forked child, where a lock that another thread held stays held."""

# Its fork hook takes a lock that imports need, so it must run after ours: the older runs later.
import logging  # noqa: F401
import os
import threading
import weakref
from typing import Protocol


class Resettable(Protocol):
    def reset_after_fork(self) -> None: ...


# A fork waits for this lock. Hold it for an import, which a child would find half done, and for a
# subprocess, whose pipes a child would keep open.
no_fork = threading.RLock()
reset_in_child: weakref.WeakSet[Resettable] = weakref.WeakSet()


def _after_fork_in_child() -> None:
    no_fork.release()
    for each in reset_in_child:
        each.reset_after_fork()


os.register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_after_fork_in_child
)
