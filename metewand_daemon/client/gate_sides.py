"""Makes sure that each side of a gate runs its own revision's code, or refuses the gate.

A gate whose two sides run the same code would pass anything.
"""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from metewand_daemon.client.git import git
from metewand_daemon.client.sides.side import Side
from metewand_daemon.client.snapshots.collector import Collector
from metewand_daemon.client.snapshots.local_code import imported_by, module_name
from metewand_daemon.client.snapshots.reader import is_within
from metewand_daemon.errors import SetupError

_USE_UV = "an environment of `kind: uv`, which is built for each revision"
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_DROPS_PYTHONPATH = re.compile(
    rb"""
      (?i: python | pypy | sys\.executable | \$\{?py ) [\w.}]*
        (?: [ \t"',]+ (?: -[XW] [ "',]* [^\s"',]+ | -[bBdOPqRsSuv]+ ) )*
        [ \t"',]+ -[bBdOPqRsSuv]* [IE]
    | \benv (?: [ \t"',]+ -[^\s"',]+ )*? [ \t"',]+ (?: -v?i\b | -\s | --ignore-environment )
    | \bexec [ ]+ -c\b
    | (?: unset | -u ) [\w \t"',=]* PYTHONPATH
    | \bPYTHONPATH= (?! \S* \$\{?PYTHONPATH )
    | \benv= \{ (?! [^}]* (?: environ | PYTHONPATH ) )
    """,
    re.VERBOSE,
)


def python_behind(program: str, base: str) -> str | None:
    """Returns the interpreter that a program is, or that its first line names."""
    path = shutil.which(os.path.join(base, program) if "/" in program else program)
    if path and not _PYTHON.fullmatch(os.path.basename(path)):
        words = os.fsdecode(_first_line(path)).split()
        named = [word for word in words if _PYTHON.fullmatch(os.path.basename(word))]
        path = shutil.which(named[0]) if named else None
    return path


def _first_line(program: str) -> bytes:
    """Returns what follows a script's `#!`."""
    with open(program, "rb") as file:
        return file.readline(4096) if file.read(2) == b"#!" else b""


class GateSides:
    """Prepares and checks the snapshots of the implementations that one gate compares."""

    def __init__(self, root: str) -> None:
        self._root = root
        lines = git(root, "worktree", "list", "--porcelain").split("\n")
        others = [line.removeprefix("worktree ") for line in lines if line.startswith("worktree ")]
        self._worktrees = [root, *map(os.path.realpath, others)]

    def serve_subprocesses(
        self, name: str, side: Side, collector: Collector, named: list[str], words: Sequence[str]
    ) -> None:
        """Has Python subprocesses search the snapshot for the repository's modules.

        Left alone, they would import the installed ones, on both sides. What another program
        imports can't be read from here, so code that may start one takes them all. `named` are the
        files that the entry itself names.
        """
        collector.code.subprocess_roots[:0] = side.roots
        roots = list(filter(self._worktree_of, collector.code.subprocess_roots))
        texts = (collector.reader.read(it)[1] for it in collector.files)
        if not (roots and (words or any(b"subprocess" in text for text in texts))):
            return
        for root in roots:
            paths = (it for it, _ in collector.reader.entries(root, only_code=True))
            for path in filter(collector.code.is_local, paths):
                if module_name(path).isidentifier() and not collector.code.skips(path):
                    collector.take(collector.code_below(path))
        program = shutil.which(words[0]) if words else None
        scripts = {"its command": os.fsencode(" ".join(words))}
        scripts |= {program: _first_line(program)} if program else {}
        scripts |= {
            it: collector.reader.read(it)[1] for it in named if not collector.code.top_package(it)
        }
        for place, text in scripts.items():
            if b"\0" not in text and (found := _DROPS_PYTHONPATH.search(text)):
                raise SetupError(
                    f'"{name}" has `{os.fsdecode(found[0]).strip()}` in {place}. A Python started '
                    "so ignores the PYTHONPATH that gives each side its own revision, and would "
                    f"import the working tree's code on both. Leave that out, or use {_USE_UV}."
                )

    def refuse_shared_code(
        self, name: str, collector: Collector, named: list[str], words: Sequence[str]
    ) -> None:
        """Checks the working tree's side for code that the revision's side would run too."""
        code, root = collector.code, self._root
        for path in _not_snapshotted(words):
            if os.path.isfile(path) and is_within(os.path.realpath(path), root):
                raise SetupError(
                    f'"{name}" reaches {path} by its absolute path or through PATH, so both sides '
                    "would use the working tree's. Write it relative to the manifest."
                )
        for path in (*named, *code.local_roots(), *code.hooked.values()):
            if self._worktree_of(path) not in (root, None):
                raise SetupError(
                    f'"{name}" imports {path} from another working tree of this repository, so '
                    f"both sides would run that. Install it from {root} with `pip install -e`."
                )
        imported = {it for file in named for it in imported_by(collector.reader.read(file)[1])}
        used = [code.hooked.get(it) or code.find(it, code.local_roots()) for it in imported]
        used += collector.files if words else named
        if root not in map(self._worktree_of, filter(None, used)):
            raise SetupError(
                f'No code of "{name}" comes from {root}, so both sides would be the same. List '
                f"its files under `sources`, or use {_USE_UV}."
            )

    def _worktree_of(self, path: str) -> str | None:
        real = os.path.realpath(path)
        return max((it for it in self._worktrees if is_within(real, it)), key=len, default=None)


def _not_snapshotted(words: Sequence[str]) -> Iterator[str]:
    """Lists a command's absolute paths, but for an environment's Python and its scripts."""
    for index, word in enumerate(words):
        path = shutil.which(word) if index == 0 and "/" not in word else word
        if path and os.path.isabs(path):
            is_installed = Path(path).parent.parent.joinpath("pyvenv.cfg").exists()
            if not (is_installed and python_behind(path, "/")):
                yield path
