"""Lists the files of the project in the working tree."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import PurePath

from metewand_daemon.client.git import git, ignored, repository_around
from metewand_daemon.client.sides.packages import is_project
from metewand_daemon.client.snapshots.local_code import NOT_SOURCES
from metewand_daemon.client.snapshots.reader import FileReader, is_hidden, is_within

_LEFTOVERS = re.compile(r"/(__pycache__|build/(lib|temp|bdist)[^/]*|[^/]+\.egg-info)/|/\.env[^/]*$")


def is_below(path: str, places: Iterable[str]) -> bool:
    return any(is_within(path, place) for place in places)


class WorkingTree:
    """The git repository around some paths, or without one, the project around them."""

    def __init__(self, paths: Sequence[str], asked_from: str) -> None:
        self.reader = FileReader()
        start = os.path.commonpath(paths)
        start = start if os.path.isdir(start) else os.path.dirname(start)
        above = [start, *map(str, PurePath(start).parents)]
        project = next((it for it in above if is_project(self.reader, it)), None)
        top = repository_around(start)
        # An unpacked release may lie in a directory that some other repository ignores.
        is_apart = top and project and project > top and ignored(top, [], [project])
        self.is_repository = bool(top and not is_apart)
        if top and not is_apart:
            self.root = top
        else:
            is_near = asked_from in above and not is_within(os.path.expanduser("~"), asked_from)
            self.root = project or (asked_from if is_near and asked_from != "/tmp" else start)

    @cached_property
    def tracked(self) -> set[str]:
        return self._listed("--cached") if self.is_repository else set()

    @cached_property
    def files(self) -> set[str]:
        """All that git doesn't ignore, less environments and what tools have left behind."""
        if not self.is_repository:
            return self.below([self.root])
        others = self._listed("--others", "--exclude-standard")
        marks = (it.removesuffix(m) for it in others for m in NOT_SOURCES if it.endswith(f"/{m}"))
        apart = tuple(mark for mark in marks if mark != f"{self.root}/")
        return self.tracked | {
            it for it in others if not (it.startswith(apart) or self._is_left(it))
        }

    def below(self, paths: Iterable[str]) -> set[str]:
        """Lists these files and those in these directories, even if git ignores them."""
        found = set()
        for path in paths:
            if self.reader.kind(path) == "directory":
                inside = self.reader.files_below(path, self._skips)
                found |= {it for it in inside if not (self._is_left(it) or it.endswith("/.git"))}
            elif self.reader.kind(path):
                found.add(path)
        return found

    def _listed(self, *options: str) -> set[str]:
        names = git(self.root, "ls-files", "-z", *options).split("\0")
        # git lists a submodule or a link as one entry, and an untracked repository with a slash.
        return self.below(os.path.join(self.root, it) for it in names if it and it[-1] != "/")

    def _is_left(self, file: str) -> bool:
        return bool(_LEFTOVERS.search(file, len(self.root)))

    def _skips(self, directory: str) -> bool:
        return is_hidden(directory) or any(
            self.reader.kind(f"{directory}/{it}") for it in NOT_SOURCES
        )
