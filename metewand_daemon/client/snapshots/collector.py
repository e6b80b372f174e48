"""The rule for what a snapshot holds.

1. The function's file with the package around it, and the entry's `sources`.
2. The project's modules and packages that git doesn't ignore, if they are few.
3. Any other local module, package or directory whose name is a word of the code in 1 or 3.

The third part is for what the second can't take whole: a home directory, a large repository,
another project's editable install. It may take too much, which is harmless. If it takes too
little, the worker fails the job rather than do without the module.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import PurePath

import msgspec

from metewand_daemon.client.git import ignored, repository_around
from metewand_daemon.client.snapshots.local_code import LocalCode, module_name
from metewand_daemon.client.snapshots.patterns import require_text
from metewand_daemon.client.snapshots.reader import is_hidden, is_within
from metewand_daemon.errors import LimitExceeded, SetupError
from metewand_worker.loading.sources import Sources

MAX_BYTES = 256 << 20

# How much is taken on the chance that it is needed, and how many names are listed to find out.
_FEW_FILES, _FEW_BYTES, _FEW_NAMES = 300, 8 << 20, 1000

_ONLY_WORDS = bytes(c if c > 127 or chr(c).isalnum() or chr(c) == "_" else 32 for c in range(256))


def words_in(text: bytes | str) -> set[bytes]:
    return set(os.fsencode(text).translate(_ONLY_WORDS).split())


@lru_cache(maxsize=10_000)  # the snapshots of one run have most files in common
def _vocabulary(text: bytes) -> tuple[bytes, bytes]:
    """Returns the words of `text`, and those of the lines on which it speaks of importing."""
    marks = b"import ", b"import(", b"import_module(", b"import__("
    lines = [it for it in text.split(b"\n") if b"import" in it and any(m in it for m in marks)]
    return b" ".join(words_in(text)), b" ".join(words_in(b" ".join(lines)))


class Collector:
    """Gathers the files of one snapshot."""

    def __init__(self, code: LocalCode, limit: int) -> None:
        self.code = code
        self.reader = code.reader
        self.needed: set[str] = set()  # the files of the rule's first and third parts
        self.words: set[bytes] = set()  # of the code among those
        self._sure_words: set[bytes] = set()  # those that share a line with an import
        self._limit = limit
        self._size = 0
        self._unread: list[str] = []
        self._offered: set[str] = set()
        self._namespaces: set[str] = set()
        self._perhaps_roots: set[str] = set()  # where a mere word is not enough
        self._waiting: dict[str, set[bytes]] = {}  # each path, with the words that would name it

    def take_code(self, file: str) -> None:
        """Takes a file of Python, whatever its suffix, with the package around it."""
        if package := self.code.top_package(file):
            self.take_files(self.code.package_files(package))
        self.take_files([file])
        self._unread.append(file)

    def take_files(self, files: Iterable[str]) -> None:
        for file in set(files) - self.needed:
            self.needed.add(require_text(file))
            self._size += self.reader.size(file)
            if file.endswith(".py"):
                self._unread.append(file)
        if self._size > self._limit:
            raise _too_large({file: self.reader.size(file) for file in self.needed}, self._limit)

    def mention(self, text: bytes, is_sure: bool = False) -> None:
        """Counts `text` as part of the job's code, so that what it names is taken."""
        words, sure = _vocabulary(text)
        self.words.update(words.split())
        self._sure_words.update((words if is_sure else sure).split())

    def search(self, directory: str) -> None:
        """Lets the job's code name what is in `directory`."""
        for path, kind in self.reader.entries(directory, only_code=True):
            if kind == "file" or os.path.basename(path).isidentifier():
                self._offer(path, module_name(path))

    def take_named(self) -> None:
        """Applies the rule's third part, until the code that it takes names nothing new."""
        for root in self.code.local_roots():
            if self.reader.kind(root) == "file":  # a zip archive
                self.take_files([root])
            self.search(root)
        before = None
        while before != (before := (len(self.needed), len(self._offered))):
            while self._unread:
                self._read(self._unread.pop())
            self.code.ask_hooks(self.words)
            for name, path in self.code.hooked.items():
                self._offer(path, name)
            for path in [path for path, name in self._waiting.items() if name <= self.words]:
                if self._take(path, is_sure=self._waiting[path] <= self._sure_words):
                    del self._waiting[path]

    def finish(self, home: str | None) -> tuple[Sources, dict[str, bytes]]:
        """Returns the snapshot and its contents by digest. The project is the one around `home`."""
        self.take_named()
        project = home and (repository_around(home) or home)
        paths = set(self.needed)
        if home and project:
            paths.update(self._few_files_of(project) or self._few_files_of(home))
        read = {path: self.reader.read(path) for path in sorted(paths)}
        files = {path: file for path, (file, _) in read.items()}
        # Paths count from the project or a root, so that the digest is the same in every clone.
        hooked = map(os.path.dirname, self.code.hooked.values())
        tops = [*filter(None, [project]), *self.code.local_roots(), *hooked]
        layout = sorted(
            (_relative(path, tops), file.digest, file.executable) for path, file in files.items()
        )
        digest = hashlib.sha256(msgspec.json.encode(layout)).hexdigest()
        return self.code.describe(digest, files), {it.digest: data for it, data in read.values()}

    def _few_files_of(self, project: str) -> list[str]:
        """Applies the rule's second part. Outside git, only packages count as subdirectories."""
        repository = repository_around(project)

        def skip(directory: str) -> bool:
            is_apart = os.path.islink(directory) or os.path.exists(f"{directory}/.git")
            is_inside = not is_apart and (repository or self.code.is_regular(directory))
            return not is_inside or self.code.skips(directory)

        listed = list(islice(self.reader.walk(project, skip, only_code=True), _FEW_NAMES))
        modules = [path for path, kind in listed if kind == "file" and not is_hidden(path)]
        if len(listed) == _FEW_NAMES or len(modules) > _FEW_FILES:
            return []
        units = {self.code.top_package(it) or it for it in modules if self.code.is_local(it)}
        groups = [self._files_if_few(unit) for unit in units]
        try:
            private = ignored(repository, (f for it in groups for f in it)) if repository else set()
        except SetupError:  # so nobody can say what is private
            return []
        return self._if_few(file for it in groups if private.isdisjoint(it) for file in it)

    def _files_if_few(self, unit: str) -> list[str]:
        """Returns a module's or package's files, or none if it is large or can't be read."""
        with suppress(SetupError):
            is_module = self.reader.kind(unit) == "file"
            files = self._if_few([unit] if is_module else self.code.package_files(unit))
            return [require_text(file) for file in files if self.reader.read(file)]
        return []

    def _if_few(self, files: Iterable[str]) -> list[str]:
        some = list(islice(files, _FEW_FILES + 1))
        size = sum(self.reader.size(file) for file in some if file not in self.needed)
        fits = len(some) <= _FEW_FILES and size <= min(_FEW_BYTES, self._limit - self._size)
        return some if fits else []

    def _offer(self, path: str, name: str) -> None:
        if path not in self._offered and not is_hidden(path):
            self._offered.add(path)
            self._waiting[path] = words_in(name)

    def _take(self, path: str, is_sure: bool) -> bool:
        """Takes what the code has named. Returns False if an import could still bring in more."""
        kind, (parent, name) = self.reader.kind(path), os.path.split(path)
        if not kind or not self.code.is_local(path) or self.code.skips(path):
            return True
        if not self.code.is_regular(path):
            is_installed = name in self.code.setup.standard or self.code.find(
                name, self.code.setup.sites
            )
            if parent in self._namespaces or (is_sure and not is_installed):
                self._take_namespace(path)
        elif is_sure:
            self.take_files([path] if kind == "file" else self.code.package_files(path))
        elif parent not in self._perhaps_roots:
            # Words such as "data" are everywhere, and must not bring in gigabytes.
            self.take_files(self._files_if_few(path))
        return is_sure

    def _take_namespace(self, directory: str) -> None:
        """Takes only the modules: any directory can be a namespace package, even one of data."""
        if directory not in self._namespaces and not _leads_back(directory):
            self._namespaces.add(directory)
            self._perhaps_roots.discard(directory)
            self.search(directory)
            inside = self.reader.entries(directory, only_code=True)
            for module in self._if_few(path for path, kind in inside if kind == "file"):
                self.take_files(self._files_if_few(module))

    def _read(self, file: str) -> None:
        text = self.reader.read(file)[1]
        self.mention(text)
        if b"__file__" in text and (b"path.insert(" in text or b"path.append(" in text):
            # It may put any directory above it on the path, or one that it names from there.
            lines = (it for it in text.split(b"\n") if b"'" in it or b'"' in it)
            words = words_in(b" ".join(lines))
            for above in map(str, PurePath(file).parents[:-1]):
                self._search_below(above, words)

    def _search_below(self, directory: str, words: set[bytes]) -> None:
        if self.code.is_local(directory) and not _leads_back(directory):
            if directory not in (*self.code.local_roots(), *self._namespaces):
                self._perhaps_roots.add(directory)
            self.search(directory)
            for path, kind in self.reader.entries(directory, only_code=True):
                is_named = kind == "directory" and words_in(os.path.basename(path)) <= words
                if is_named and not self.code.skips(path):
                    self._search_below(path, words)


def _leads_back(directory: str) -> bool:
    """Tells whether a directory is a link to one of those that lead to it."""
    return os.path.islink(directory) and any(
        os.path.realpath(above) == os.path.realpath(directory)
        for above in PurePath(directory).parents
    )


def _relative(path: str, tops: list[str]) -> str:
    top = next((top for top in tops if is_within(path, top)), None)
    return path.removeprefix(top) if top else os.path.relpath(path, tops[0] if tops else "/")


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
