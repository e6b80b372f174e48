"""Finds which commit a run's code is from, and whether it differs from that."""

import os
from collections.abc import Iterable
from contextlib import suppress

from metewand_daemon.client.git import git, ignored, repository_around
from metewand_daemon.errors import SetupError
from metewand_daemon.protocol.jobs import GitCommit


def commit_of(place: str, revision: str | None, sources: Iterable[str]) -> GitCommit | None:
    """Gives the commit of a `revision` or of the working tree, if `place` is in a repository.

    A tree is dirty if a tracked file has changed, or if git has yet to hear of a Python file among
    the run's `sources`. Other untracked files, such as results, say nothing about the code.
    """
    if root := repository_around(place):
        with suppress(SetupError):  # there is no commit yet, or no git
            id = git(root, "rev-parse", "--verify", f"{revision or 'HEAD'}^{{commit}}")
            return GitCommit(id=id, is_dirty=revision is None and _is_dirty(root, sources))
    return None


def _is_dirty(root: str, sources: Iterable[str]) -> bool:
    if git(root, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no"):
        return True
    names = git(root, "ls-files", "-z", "--recurse-submodules").split("\0")
    inside = {it for it in sources if it.endswith(".py") and it.startswith(f"{root}/")}
    untracked = set(filter(os.path.exists, inside - {f"{root}/{name}" for name in names}))
    return bool(untracked - ignored(root, untracked, ()))
