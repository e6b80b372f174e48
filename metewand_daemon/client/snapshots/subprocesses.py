"""Keeping the Python processes that one side of a gate starts on that side's code.

Left alone, they would import an editable install from the working tree, on both sides.
"""

import os
import re
import shutil
from collections.abc import Sequence

from metewand_daemon.client.snapshots.collector import Collector
from metewand_daemon.client.snapshots.tree import Tree, is_within
from metewand_daemon.errors import SetupError

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")


def python_behind(program: str, base: str) -> str | None:
    """The interpreter that a program is, or that its first line names."""
    path = shutil.which(os.path.join(base, program) if "/" in program else program)
    if path and not _PYTHON.fullmatch(os.path.basename(path)):
        with open(path, "rb") as file:
            line = os.fsdecode(file.readline(4096))
        words = line[2:].split() if line.startswith("#!") else []
        named = [word for word in words if _PYTHON.fullmatch(os.path.basename(word))]
        path = shutil.which(named[0]) if named else None
    return path


def serve_subprocesses(collector: Collector, checkouts: Sequence[str], is_command: bool) -> None:
    """Have subprocesses search the snapshot for whatever is installed editable from `checkouts`.

    What another program imports can't be read from here, so code that may start one takes it all.
    """
    places = _editable_modules(collector, collector.tree, checkouts)
    roots = {name: _root_of(name, path) for name, path in places.items()}
    collector.subprocess_roots += filter(None, roots.values())
    if not (is_command or collector.imports("subprocess")):
        return
    for name in places:
        collector.take_import(name)
    live = _editable_modules(collector, Tree(), checkouts)
    renamed = [name for name, root in roots.items() if not root]
    if unserved := renamed or ([] if places else list(live)):
        raise SetupError(
            f"A subprocess would import {unserved[0]} from the working tree on both sides, since "
            "a revision has it under another name or in another place. Use an environment of "
            "`kind: uv`, which is built for each revision."
        )


def _root_of(name: str, path: str) -> str | None:
    stem, tail = path.removesuffix(".py"), "/" + name.replace(".", "/")
    return stem.removesuffix(tail) if stem.endswith(tail) else None


def _editable_modules(collector: Collector, tree: Tree, checkouts: Sequence[str]) -> dict[str, str]:
    """Each top-level module or package that is installed editable, and where it is."""
    found = dict(collector.modules)
    for root in map(os.path.normpath, collector.interpreter.path):
        if collector.is_local(root) and tree.kind(root) == "directory":
            for entry in tree.entries(root):
                name, path = entry.removesuffix(".py"), os.path.join(root, entry)
                if name.isidentifier() and (name != entry or tree.kind(path) == "directory"):
                    found.setdefault(name, path)
    return {
        name: path
        for name, path in found.items()
        if tree.kind(path) and any(is_within(os.path.realpath(path), top) for top in checkouts)
    }
