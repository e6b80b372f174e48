"""Emptying and removing directories in which user code may have left links and locked folders."""

import os
from collections.abc import Set


def empty(directory: str, spared: Set[str] = frozenset()) -> None:
    """Removes all but the `spared` paths and their folders. Links are never followed."""
    if os.path.islink(directory):
        raise NotADirectoryError(f"{directory} was replaced with a link")
    pending, emptied = [directory], []
    while pending:
        path = pending.pop()
        os.chmod(path, 0o700)
        emptied.append(path)
        for entry in list(os.scandir(path)):
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            elif entry.path not in spared:
                os.unlink(entry.path)
    for path in reversed(emptied[1:]):
        if not spared or (path not in spared and not os.listdir(path)):
            os.rmdir(path)


def remove(path: str) -> None:
    """Removes a file, a link or a whole directory, if there is one."""
    if os.path.isdir(path) and not os.path.islink(path):
        empty(path)
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)
