"""The file system as a snapshot sees it. It remembers its answers, and can tell if they hold."""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from metewand_daemon.errors import SetupError

Kind = Literal["file", "directory"]
_Answer = TypeVar("_Answer")
_Signature = tuple[int, ...] | None

_MOST_LINKS = 40  # as in the kernel
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES)


def is_within(path: str, directory: str) -> bool:
    return (path + "/").startswith(directory.rstrip("/") + "/")


@dataclass(frozen=True)
class Redirect:
    """Read whatever is under `live_root` from the same place under `other_root`."""

    live_root: Path | str
    other_root: Path | str

    @cached_property
    def _roots(self) -> tuple[str, str]:
        return os.path.realpath(self.live_root), os.path.realpath(self.other_root)

    def locate(self, path: str) -> str:
        """Links are followed as if the other tree stood in the live one's place."""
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
        live, other = self._roots
        return other + path[len(live.rstrip("/")) :] if is_within(path, live) else path


@dataclass(slots=True)
class _Watch:
    """Answers that can't change unless one file's or directory's `stat` does."""

    signature: _Signature
    settled: bool
    answers: dict[tuple[Callable[[str], Any], str], Any] = field(default_factory=dict)


class Tree:
    """Takes the user's absolute, normalized paths."""

    def __init__(self, view: Redirect | None = None) -> None:
        self.view = view
        self._watches: dict[str, _Watch] = {}

    def kind(self, path: str) -> Kind | None:
        real = self._locate(path)
        return self._ask(_kind, real, guard=os.path.dirname(real))

    def entries(self, directory: str) -> list[str]:
        real = self._locate(directory)
        with _reading(directory):
            return self._ask(_entries, real, guard=real)

    def read(self, path: str) -> tuple[bytes, bool]:
        """A file's contents, and whether it is executable."""
        real = self._locate(path)
        with _reading(path):
            return self._ask(_read, real, guard=real)

    def size(self, path: str) -> int:
        with _reading(path):
            return os.stat(self._locate(path)).st_size

    def walk(
        self, directory: str, skip: Callable[[str], bool], above: tuple[str, ...] = ()
    ) -> Iterator[tuple[str, Kind]]:
        """All that is below `directory`, through links, except the directories to `skip`."""
        real = os.path.realpath(self._locate(directory))
        if any(is_within(ancestor, real) for ancestor in above):
            return  # a link that leads back up
        for name in self.entries(directory):
            path = os.path.join(directory, name)
            kind = self.kind(path)
            if kind == "file":
                yield path, kind
            elif kind == "directory" and not skip(path):
                yield path, kind
                yield from self.walk(path, skip, (*above, real))

    @property
    def watched(self) -> list[str]:
        """The files and directories whose change could alter an answer."""
        return list(self._watches)

    def is_unchanged(self) -> bool:
        """Whether every answer given so far still holds. As a rule, one `stat` a watch."""
        for guard, watch in self._watches.items():
            if watch.settled and _signature(guard) == watch.signature:
                continue
            signature, settled = _observe(guard)
            try:
                if any(ask(path) != answer for (ask, path), answer in watch.answers.items()):
                    return False
            except OSError:
                return False
            watch.signature, watch.settled = signature, settled
        return True

    def _locate(self, path: str) -> str:
        return self.view.locate(path) if self.view else path

    def _ask(self, question: Callable[[str], _Answer], path: str, guard: str) -> _Answer:
        if guard not in self._watches:
            self._watches[guard] = _Watch(*_observe(guard))
        answers: dict[Any, _Answer] = self._watches[guard].answers
        if (question, path) not in answers:
            answers[question, path] = question(path)
        return answers[question, path]


def _signature(path: str) -> _Signature:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _observe(path: str) -> tuple[_Signature, bool]:
    """The signature, and whether it is old enough that any later edit is sure to change it."""
    now = time.time_ns()
    signature = _signature(path)
    if signature is None:
        return None, True
    changed = signature[0]
    # Some file systems keep whole seconds, or even ones. The rest keep the kernel's last tick.
    granularity = 50_000_000 if changed % 1_000_000_000 else 2_050_000_000
    return signature, now - changed > granularity


def _kind(path: str) -> Kind | None:
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise
    return "file" if stat.S_ISREG(mode) else "directory" if stat.S_ISDIR(mode) else None


def _entries(directory: str) -> list[str]:
    return sorted(name for name in os.listdir(directory) if name != "__pycache__")


def _read(path: str) -> tuple[bytes, bool]:
    with open(path, "rb") as file:
        return file.read(), bool(os.fstat(file.fileno()).st_mode & stat.S_IXUSR)


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(f"Can't read {path}: {error.strerror}.") from None
