"""Finding the processes below this one. The warden uses it too: import only the standard library.

It scans /proc, because not every kernel lists a process's children.
"""

import contextlib
import os

# Unrelated processes, which aren't read twice: each by pid and inode, since pids are used again.
_strangers: set[tuple[int, int]] = set()


def children() -> set[int]:
    return {pid for pid, parent in _parents().items() if parent == os.getpid()}


def below(ancestors: set[int]) -> set[int]:
    """Lists all that descends from `ancestors`, which are this process or its descendants."""
    parents, found = _parents(), set(ancestors)
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found - ancestors


def _parents() -> dict[int, int]:
    """Maps each descendant, and any process that can't be placed yet, to its parent."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # the usual case, for one system call
        return {}
    present = {(int(it.name), it.inode()) for it in os.scandir("/proc") if it.name.isdigit()}
    _strangers.intersection_update(present)
    found = {}
    for pid, _ in present - _strangers:
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", 0) as it:
            found[pid] = int(it.read(512).rpartition(b")")[2].split(None, 2)[1])
    found.pop(os.getpid(), None)
    strangers = {0, *(pid for pid, _ in _strangers.copy())}  # another thread may add some
    while placed := {pid for pid, parent in found.items() if parent in strangers} - strangers:
        strangers |= placed
    _strangers.update(process for process in present if process[0] in strangers)
    return found
