"""Emptying a directory that user code has had its way with."""

import os


def empty(directory: str) -> None:
    """Links are removed, never followed, and permissions are no obstacle."""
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
            else:
                os.unlink(entry.path)
    for path in reversed(emptied[1:]):
        os.rmdir(path)


def remove(path: str) -> None:
    """Whatever is there, if anything is."""
    if os.path.isdir(path) and not os.path.islink(path):
        empty(path)
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)
