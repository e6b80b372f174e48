"""Makes sure that each side of a gate runs its own revision's code, or refuses the gate.

A gate whose two sides run the same code would pass anything.
"""

import importlib.metadata
import json
import os
import re
import shutil
import urllib.parse
from collections.abc import Iterator, Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from metewand_daemon.client.git import git
from metewand_daemon.client.snapshots.collector import Collector
from metewand_daemon.client.snapshots.local_code import imported_by, module_name
from metewand_daemon.client.snapshots.reader import FileReader, RevisionView, is_within
from metewand_daemon.errors import SetupError
from metewand_worker.loading.finders import OWN_PACKAGES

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

    def __init__(self, view: RevisionView) -> None:
        self.view = view
        lines = git(view.root, "worktree", "list", "--porcelain").split("\n")
        others = [line.removeprefix("worktree ") for line in lines if line.startswith("worktree ")]
        self._worktrees = [view.root, *map(os.path.realpath, others)]

    def serve_subprocesses(
        self, name: str, collector: Collector, named: list[str], words: Sequence[str]
    ) -> None:
        """Has Python subprocesses search the snapshot for the repository's editable installs.

        Left alone, they would import those from the working tree, on both sides. What another
        program imports can't be read from here, so code that may start one takes them all.
        `named` are the files that the entry itself names.
        """
        places = self._editable_modules(collector, collector.reader)
        roots = {module: _root_of(module, path) for module, path in places.items()}
        collector.code.subprocess_roots += filter(None, roots.values())
        live = self._editable_modules(collector, FileReader())
        texts = {it: collector.reader.read(it)[1] for it in collector.files}
        if not (live and (words or any(b"subprocess" in text for text in texts.values()))):
            return
        collector.take(file for path in places.values() for file in collector.code_below(path))
        renamed = [module for module, root in roots.items() if not root]
        if unserved := renamed or ([] if places else list(live)):
            raise SetupError(
                f"A subprocess would import {unserved[0]} from the working tree on both sides, "
                f"since a revision has it under another name or in another place. Use {_USE_UV}."
            )
        program = shutil.which(words[0]) if words else None
        scripts = {"its command": os.fsencode(" ".join(words))}
        scripts |= {program: _first_line(program)} if program else {}
        scripts |= {file: texts[file] for file in named if not collector.code.top_package(file)}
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
        code, root, revision = collector.code, self.view.root, FileReader(self.view)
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
        for path in (file for file in collector.files if file.endswith(".so")):
            is_extension = code.top_package(path) or path.endswith(tuple(EXTENSION_SUFFIXES[:-1]))
            if is_extension and revision.kind(path) is None:
                raise SetupError(
                    f"{path} is compiled code that the other revision doesn't have, so that side "
                    f"can't run its own build. Use {_USE_UV}."
                )
        first = [*code.roots, *filter(code.is_local, code.setup.path)]
        for distribution, modules, is_editable in self._installed_copies(code.setup.sites):
            for module in sorted(modules - {"metewand", *OWN_PACKAGES}):
                is_local = module in code.hooked or code.find(module, first)
                if not is_local or (words and not is_editable):  # a command may import anything
                    raise SetupError(
                        f'"{name}" gets {module} from an installed copy of {distribution}, which '
                        "both sides would share. Install it with `pip install -e`, or, if it has "
                        f"compiled code, use {_USE_UV}."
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

    def _editable_modules(self, collector: Collector, reader: FileReader) -> dict[str, str]:
        """Returns each top-level module that a subprocess would import from the repository."""
        code = collector.code
        found = dict(code.hooked)
        for root in filter(code.is_local, [*code.subprocess_roots, *code.setup.path]):
            for path, _ in reader.entries(root, only_code=True):
                if module_name(path).isidentifier():
                    found.setdefault(module_name(path), path)
        return {name: it for name, it in found.items() if reader.kind(it) and self._worktree_of(it)}

    def _installed_copies(self, sites: list[str]) -> Iterator[tuple[str, set[str], bool]]:
        """Lists the distributions built from the repository, with the modules that they copied."""
        for distribution in importlib.metadata.distributions(path=sites):
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            url = origin.get("url", "")
            if url.startswith("file://") and self._worktree_of(urllib.parse.unquote(url[7:])):
                is_editable = origin.get("dir_info", {}).get("editable", False)
                suffixes = [".so"] if is_editable else [".so", ".py"]  # its .py is an import hook
                files = (it for it in distribution.files or () if it.suffix in suffixes)
                modules = {module_name(file.parts[0]) for file in files} - {""}
                yield distribution.name, modules, is_editable


def _root_of(module: str, path: str) -> str | None:
    """Returns the directory from which `path` is imported as `module`, if there is one."""
    stem = os.path.join(os.path.dirname(path), module_name(path))
    tail = "/" + module.replace(".", "/")
    return stem.removesuffix(tail) if stem.endswith(tail) else None


def _not_snapshotted(words: Sequence[str]) -> Iterator[str]:
    """Lists a command's absolute paths, but for an environment's Python and its scripts."""
    for index, word in enumerate(words):
        path = shutil.which(word) if index == 0 and "/" not in word else word
        if path and os.path.isabs(path):
            is_installed = Path(path).parent.parent.joinpath("pyvenv.cfg").exists()
            if not (is_installed and python_behind(path, "/")):
                yield path
