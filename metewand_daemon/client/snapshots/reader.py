"""Reads the user's files, in the working tree or in another revision, and each only once."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec import Struct

from metewand_daemon.errors import SetupError
from metewand_worker.loading.sources import File

Kind = Literal["file", "directory"]
_Answer = TypeVar("_Answer")

MODULE_SUFFIXES = (".py", ".so", ".pyc")
_MOST_LINKS = 40  # as in the kernel


def is_within(path: str, directory: str) -> bool:
    return (path + "/").startswith(directory.rstrip("/") + "/")


def is_hidden(path: str) -> bool:
    return os.path.basename(path).startswith(".")


class RevisionView(Struct, frozen=True):
    """Shows another revision, exported to `copy`, in the place of the working tree at `root`."""

    root: str  # both free of links
    copy: str

    def locate(self, path: str) -> str:
        """Returns where to read `path`, following links as if the copy stood at the root."""
        resolved, pending, links = "/", path.split("/")[::-1], 0
        while pending:
            step = os.path.normpath(os.path.join(resolved, pending.pop()))
            if links < _MOST_LINKS and os.path.islink(self._moved(step)):
                links += 1
                pending += Path(os.readlink(self._moved(step))).parts[::-1]
            else:
                resolved = step
        return self._moved(resolved)

    def _moved(self, path: str) -> str:
        return self.copy + path.removeprefix(self.root) if is_within(path, self.root) else path


class FileReader:
    """Answers questions about absolute, normalized paths, and can tell if the answers hold."""

    def __init__(self, view: RevisionView | None = None) -> None:
        self.view = view
        self.where = " in the other revision" if view else ""  # for messages
        self._answers: dict[tuple[Callable[[str], Any], str], tuple[object, Any]] = {}
        self.fixed: dict[str, tuple[File, bytes]] = {}  # what `read` gives, whatever is on disk

    def kind(self, path: str) -> Kind | None:
        return self._ask(_kind, path)

    def size(self, path: str) -> int:
        try:
            return os.path.getsize(self.locate(path))
        except OSError:
            return 0  # `read` will say what is wrong

    def read(self, path: str) -> tuple[File, bytes]:
        return self.fixed.get(path) or self._ask(_read, path)

    def entries(self, directory: str, only_code: bool = False) -> Iterator[tuple[str, Kind]]:
        """Lists a directory's files and directories, or only those that could be imported."""
        for name, listed in self._ask(_code_entries if only_code else _entries, directory):
            path = os.path.join(directory, name)
            kind = listed or self.kind(path)
            if kind == "directory" or (kind and (not only_code or name.endswith(MODULE_SUFFIXES))):
                yield path, kind

    def walk(
        self, directory: str, skip: Callable[[str], bool], above: tuple[str, ...] = ()
    ) -> Iterator[tuple[str, Kind]]:
        """Lists all that is below `directory`, through links, except the directories to `skip`."""
        real = os.path.realpath(self.locate(directory))
        if any(is_within(ancestor, real) for ancestor in above):
            return  # a link that leads back up
        for path, kind in self.entries(directory):
            if kind == "file":
                yield path, kind
            elif not skip(path):
                yield path, kind
                yield from self.walk(path, skip, (*above, real))

    def files_below(self, directory: str, skip: Callable[[str], bool]) -> Iterator[str]:
        return (path for path, kind in self.walk(directory, skip) if kind == "file")

    def is_unchanged(self) -> bool:
        """Tells whether every answer given so far still holds. As a rule, each costs one `stat`."""
        for (question, path), (stamp, answer) in self._answers.items():
            if (now := _stamp(path)) is None or now != stamp:
                try:
                    if question(path) != answer:
                        return False
                except OSError:
                    return False
                self._answers[question, path] = now, answer
        return True

    @contextmanager
    def forgetting_on_error(self) -> Iterator[None]:
        """Drops the answers given in a block that fails, so that nobody pays to check them."""
        known = len(self._answers)
        try:
            yield
        except Exception:
            while len(self._answers) > known:
                self._answers.popitem()
            raise

    def locate(self, path: str) -> str:
        return self.view.locate(path) if self.view else path

    def _ask(self, question: Callable[[str], _Answer], path: str) -> _Answer:
        if (question, path) not in self._answers:
            real = self.locate(path)
            try:
                self._answers[question, path] = _stamp(real), question(real)
            except OSError as error:
                raise SetupError(f"Can't read {path}: {error.strerror}.") from None
        answer: _Answer = self._answers[question, path][1]
        return answer


def _stamp(path: str) -> tuple[int, ...] | None:
    """Returns what any later edit will change, or None if the last edit is too recent for that."""
    now = time.time_ns()
    try:
        status = os.stat(path)
    except OSError:
        return ()
    changed = status.st_ctime_ns
    # Some file systems keep whole seconds, or even ones. The rest keep the kernel's last tick.
    granularity = 50_000_000 if changed % 1_000_000_000 else 2_050_000_000
    return (changed, status.st_size, status.st_ino) if now - changed > granularity else None


def _kind(path: str) -> Kind | None:
    return "file" if os.path.isfile(path) else "directory" if os.path.isdir(path) else None


def _read(path: str) -> tuple[File, bytes]:
    with open(path, "rb") as file:
        content, mode = file.read(), os.fstat(file.fileno()).st_mode
    return File(hashlib.sha256(content).hexdigest(), bool(mode & stat.S_IXUSR)), content


def _entries(directory: str, suffixes: tuple[str, ...] = ("",)) -> list[tuple[str, Kind | None]]:
    """Lists names with their kinds. A link gets none: where it leads depends on the revision."""
    found: list[tuple[str, Kind | None]] = []
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_symlink():
                found.append((entry.name, None))
            elif entry.is_dir() and entry.name != "__pycache__":
                found.append((entry.name, "directory"))
            elif entry.name.endswith(suffixes) and entry.is_file():
                found.append((entry.name, "file"))
    return sorted(found)


def _code_entries(directory: str) -> list[tuple[str, Kind | None]]:
    try:
        return _entries(directory, MODULE_SUFFIXES)
    except OSError:  # Python imports nothing from there either
        return []
