"""Finding the processes below this one. The warden uses it too: import only the standard library.

It scans /proc, because not every kernel lists a process's children.
"""

import contextlib
import os


class Descendants:
    """Finds this process's descendants, without reading the same unrelated process twice."""

    def __init__(self) -> None:
        self._strangers: set[tuple[int, int]] = set()  # pid and inode, since pids are used again

    def below(self, ancestors: set[int]) -> set[int]:
        """Lists all that descends from `ancestors`, which are this process or its descendants."""
        parents, found = self.parents(), ancestors
        while more := {pid for pid, parent in parents.items() if parent in found} - found:
            found = found | more
        return found - ancestors

    def parents(self) -> dict[int, int]:
        """Maps each descendant, and any process that can't be placed yet, to its parent."""
        present = {(int(it.name), it.inode()) for it in os.scandir("/proc") if it.name.isdigit()}
        self._strangers &= present
        found = {}
        for pid, _ in present - self._strangers:
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", 0) as it:
                found[pid] = int(it.read(512).rpartition(b")")[2].split(None, 2)[1])
        found.pop(os.getpid(), None)
        strangers = {0, *(pid for pid, _ in self._strangers)}
        while placed := [pid for pid, parent in found.items() if parent in strangers]:
            strangers.update(placed)
            for pid in placed:
                del found[pid]
        self._strangers = {process for process in present if process[0] in strangers}
        return found


descendants = Descendants()
