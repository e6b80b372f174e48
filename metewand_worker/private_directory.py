"""Emptying a worker's private directory between two uses, but for what the worker still needs.

The directory is also TMPDIR, where libraries keep sockets and scratch files for as long as their
process lives.

Paths are bytes here, so that a search of the heap's strings doesn't find our own.
"""

import gc
import os
import re
import stat
import sys
from contextlib import suppress
from itertools import filterfalse

from metewand_worker import descendants, directories

_PATH_MAX = 4096


class PrivateDirectory:
    """The working directory that the worker was started in."""

    def __init__(self) -> None:
        self._path = os.getcwdb()
        self._from_imports: set[bytes] = set()
        self._remembered: set[bytes] = set()
        if os.path.realpath(os.environb.get(b"TMPDIR", b"/")) == self._path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Gives `multiprocessing`, as it loads, a name for us that is short enough for sockets."""
        if name == "multiprocessing.util":
            short = f"/proc/{os.getpid()}/fd/{os.open(self._path, os.O_PATH)}"
            sys.modules["multiprocessing"].current_process()._config["tempdir"] = short

    def keep_contents(self) -> None:
        """Spares what is there now for good: an import made it, and won't make it again."""
        self._from_imports = self._contents()

    def empty(self) -> None:
        """Removes all but what imports made, what is open, and temporary files still known."""
        if os.lstat(self._path).st_mode == stat.S_IFDIR | 0o700 and not os.listdir(self._path):
            return
        contents = self._contents()
        temporary = set(filter(_is_from_tempfile, contents))
        if temporary - self._remembered:
            self._remembered = _named_in_memory(temporary)
        folders = tuple(path + b"/" for path in self._remembered)
        spared = {path for path in contents if (path + b"/").startswith(folders)}
        spared |= self._from_imports
        if contents - spared:
            spared |= _open_among(contents)
        directories.empty(os.fsdecode(self._path), set(map(os.fsdecode, spared)))

    def _contents(self) -> set[bytes]:
        walk = os.walk(self._path)
        return {parent + b"/" + name for parent, folders, files in walk for name in folders + files}


def _is_from_tempfile(path: bytes) -> bool:
    """Tells by the mode and the eight random characters that `mkstemp` and `mkdtemp` give."""
    with suppress(OSError):
        is_private = os.lstat(path).st_mode & 0o777 in (0o600, 0o700)
        return is_private and bool(re.search(rb"[a-z0-9_]{8}", os.path.basename(path)))
    return False


def _named_in_memory(paths: set[bytes]) -> set[bytes]:
    """Picks the paths that a live string holds. Nobody could find the others again."""
    gc.unfreeze()
    gc.collect()
    held = gc.get_referents(*gc.get_objects())
    held += gc.get_referents(*filterfalse(gc.is_tracked, held))  # in tuples and dicts of strings
    text = "\0".join({it for it in held if type(it) is str and len(it) < _PATH_MAX})
    gc.freeze()
    return {path for path in paths if os.fsdecode(b"/" + os.path.basename(path)) in text}


def _open_among(paths: set[bytes]) -> set[bytes]:
    """Picks the sockets that are bound, and the files that we or our descendants have open."""
    names = set(map(os.path.basename, paths))
    with open("/proc/net/unix", "rb") as sockets:
        bound = [line.rstrip(b"\n").split(None, 7)[-1] for line in sockets]
    found = {os.path.realpath(path) for path in bound if os.path.basename(path) in names}
    for pid in {os.getpid(), *descendants.below({os.getpid()})}:
        with suppress(OSError):  # it has just ended
            found.update(os.path.realpath(it.path) for it in os.scandir(b"/proc/%d/fd" % pid))
    return paths & found
