"""Decides what a snapshot holds, by where files lie and not by what they import.

1. Always: the function's package, `sources`, a command's files, and what a program has imported.
2. Within a budget: the modules and packages on the import path, then the project's other ones.
3. A worker imports any other module in place if it is unchanged, and otherwise fails the job.
"""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import PurePath

import msgspec

from metewand_daemon.client.git import ignored, repository_around
from metewand_daemon.client.snapshots.local_code import LocalCode, module_name
from metewand_daemon.client.snapshots.patterns import match_files, no_match, require_text
from metewand_daemon.client.snapshots.reader import MODULE_SUFFIXES, is_within
from metewand_daemon.errors import LimitExceeded, SetupError
from metewand_worker.loading.sources import File, Sources

MAX_BYTES = 256 << 20
# The budget of the rule's second part: files, bytes, and the paths to look at for one group.
BUDGET = 2000, 32 << 20, 6000


class _OverBudget(Exception):
    pass


class Collector:
    """Gathers the files of one snapshot."""

    def __init__(self, code: LocalCode, limit: int, has_budget: bool = True) -> None:
        self.code, self.reader = code, code.reader
        self.files: dict[str, File] = {}
        self.may_lack_modules = False  # whether the third part of the rule may be needed
        self._started = time.time_ns()
        self._limit = self._room = limit
        budget = BUDGET if has_budget else (MAX_BYTES, limit, MAX_BYTES)
        self._spare_files, self._spare_bytes, self._most_looks = budget
        self._looks = 0
        self._walked: set[str] = set()

    def take(self, paths: Iterable[str]) -> None:
        """Takes all of these files, or raises and takes none."""
        sizes = {path: self.reader.size(path) for path in paths if path not in self.files}
        if sum(sizes.values()) > self._room:
            raise _too_large(sizes | {it: self.reader.size(it) for it in self.files}, self._limit)
        self.files |= {require_text(path): self.reader.read(path)[0] for path in sizes}
        self._room -= sum(sizes.values())

    def take_module(self, file: str) -> None:
        """Takes a file, and if it is a module, the whole package around it."""
        package = file.endswith(MODULE_SUFFIXES) and self.code.top_package(file)
        self.take([file, *self.code.files_of(package or file)])

    def take_sources(self, patterns: Sequence[str], base: str) -> None:
        """Takes what an entry's `sources` match. Another revision may lack some of it."""
        for pattern in patterns:
            files = match_files(self.reader, base, pattern, self.code.skips)
            if not files and self.reader.view is None:
                raise no_match("sources", pattern, base)
            self.take(files)
            for file in {os.path.dirname(it): it for it in files if it.endswith(".py")}.values():
                self.take_module(file)

    def take_command(self, words: Sequence[str], base: str) -> None:
        """Takes each file that a command's words name from `base`."""
        for word in words if words and "/" in words[0] else words[1:]:
            path = os.path.normpath(os.path.join(base, word))
            if not os.path.isabs(word) and os.path.isfile(path):
                if self.reader.kind(path) != "file":
                    raise SetupError(f"The command needs {path}, which the other revision lacks.")
                self.take_module(path)

    def take_nearby(self, home: str, scripts: Iterable[str] = ()) -> None:
        """Applies the rule's second part, for code in `home` and for `scripts` anywhere."""
        beside = (os.path.dirname(self.code.top_package(file) or file) for file in scripts)
        roots = self.code.searched_roots([home, *beside])
        for root in roots:
            self._offer(self.code.modules_in(root))
        for path in self.code.hooked.values():
            self._offer(self.code_below(path))
        for root in roots:
            self._offer(self._packages_among(self.code.directories_in(root)))
        edit_path = [file for file in self.files if b"sys.path" in self.reader.read(file)[1]]
        self.may_lack_modules |= bool(edit_path)
        repository = repository_around(home)
        for top in filter(None, [*roots, repository]):
            self._offer_tree(top)
        if home in map(os.path.dirname, edit_path):  # as for ../vendor
            for above in map(str, PurePath(home).parents):
                if not is_within(above, repository or "/") or not self._offer_tree(above):
                    break

    def code_below(self, top: str) -> Iterator[str]:
        """Lists a module or package, or else those below a directory that git doesn't ignore."""
        if self.code.is_regular(top):
            yield from self.code.files_of(top)
            return
        repository = None if self.reader.view or os.path.islink(top) else repository_around(top)
        level = [top]
        while level:  # one depth at a time, which takes one call of git
            self._looks += sum(map(self.reader.size, level)) >> 10  # for the names of data files
            modules = self._counted(it for at in level for it in self.code.modules_in(at))
            inner = self._counted(it for at in level for it in self.code.directories_in(at))
            hidden = ignored(repository, modules, inner) if repository else set()
            self.may_lack_modules |= any(module_name(it).isidentifier() for it in hidden)
            inner = [it for it in inner if it not in hidden and it not in self._walked]
            yield from (module for module in modules if module not in hidden)
            yield from self._packages_among(inner)
            level = [it for it in inner if not (self.code.is_regular(it) or os.path.islink(it))]

    def finish(self, home: str, in_place: bool) -> tuple[Sources, dict[str, bytes]]:
        """Returns the snapshot and its contents by digest. `in_place` allows the third part."""
        files = dict(sorted(self.files.items()))
        # Paths count from the project or a root, so that the digest is the same in every clone.
        hooked = map(os.path.dirname, self.code.hooked.values())
        tops = [repository_around(home) or home, *self.code.local_roots(), *hooked]
        layout = sorted((_relative(at, tops), it.digest, it.executable) for at, it in files.items())
        sources = self.code.describe(hashlib.sha256(msgspec.json.encode(layout)).hexdigest(), files)
        if in_place:
            sources = msgspec.structs.replace(sources, taken=(os.uname().nodename, self._started))
        return sources, {file.digest: self.reader.read(path)[1] for path, file in files.items()}

    def _offer_tree(self, top: str) -> bool:
        """Offers the code below `top`, unless that holds a home directory or /tmp."""
        if any(is_within(it, top) for it in (os.path.expanduser("~"), "/home", "/tmp")):
            self.may_lack_modules = True
        elif top in self._walked or self._offer(self.code_below(top)):
            self._walked.add(top)
        return top in self._walked

    def _offer(self, group: Iterable[str]) -> bool:
        """Takes a group of files if all of it can be read and fits in the budget."""
        self._looks, room, count = 0, self._room, len(self.files)
        with suppress(_OverBudget, SetupError), self.reader.forgetting_on_error():
            self.take(self._affordable(group))
            self._spare_files -= len(self.files) - count
            self._spare_bytes -= room - self._room
            return True
        self.may_lack_modules = True
        return False

    def _packages_among(self, directories: Iterable[str]) -> Iterator[str]:
        """Lists the packages' files. One that is too large by itself doesn't keep out the rest."""
        for package in filter(self.code.is_regular, self._counted(directories)):
            try:
                with self.reader.forgetting_on_error():
                    files = self._affordable(self.code.files_of(package))
            except (_OverBudget, SetupError):
                self.may_lack_modules, files = True, []
            yield from files

    def _affordable(self, group: Iterable[str]) -> list[str]:
        files, size = [], 0
        for file in group:
            if file not in self.files:
                files += self._counted([file])
                size += self.reader.size(file)
                if len(files) > self._spare_files or size > min(self._spare_bytes, self._room):
                    raise _OverBudget
        return files

    def _counted(self, paths: Iterable[str]) -> list[str]:
        """Returns `paths`, unless the group has by now cost too many looks."""
        seen = list(islice(paths, max(self._most_looks - self._looks, 0)))
        self._looks += len(seen)
        if self._looks >= self._most_looks:
            raise _OverBudget
        return seen


def _relative(path: str, tops: list[str]) -> str:
    top = next((top for top in tops if is_within(path, top)), None)
    return path.removeprefix(top) if top else os.path.relpath(path, tops[0])


def _too_large(sizes: dict[str, int], limit: int) -> LimitExceeded:
    total = sum(sizes.values())
    shares: Counter[str] = Counter()
    for path, size in sizes.items():
        shares[path if size > total / 20 else os.path.dirname(path) + "/"] += size
    unit, scale = ("MiB", 2**20) if limit >= 2**20 else ("KiB", 2**10)
    biggest = ", ".join(f"{at} ({size / scale:,.0f} {unit})" for at, size in shares.most_common(3))
    return LimitExceeded(
        f"The source snapshot is at least {total / scale:,.0f} {unit}, past the limit of "
        f"{limit / scale:,g} {unit} (`max_snapshot_size`). The biggest parts: {biggest}. Packages "
        "are taken whole, so keep data out of them and out of `sources`; a dataset's `files` "
        "don't count."
    )
