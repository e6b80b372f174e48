"""From a function's name or file to its snapshot: what the module is called, and where to look."""

import glob
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from metewand_daemon.client.snapshots.collector import MAX_BYTES, Collector
from metewand_daemon.client.snapshots.interpreters import python_path
from metewand_daemon.client.snapshots.patterns import match_files, no_match
from metewand_daemon.client.snapshots.subprocesses import python_behind, serve_subprocesses
from metewand_daemon.client.snapshots.tree import Redirect, Tree, is_within
from metewand_daemon.errors import SetupError, UsageError
from metewand_worker.loading.sources import FunctionRef, Sources


class Snapshot(Struct, frozen=True):
    function: FunctionRef
    sources: Sources
    contents: dict[str, bytes]  # by digest


def snapshot_entry(
    reference: str,
    base: Path,
    extra: Sequence[str] = (),
    python: str = sys.executable,
    view: Redirect | None = None,
    limit: int = MAX_BYTES,
    checkouts: Sequence[str] = (),
    is_built: bool = False,  # a locked environment brings each revision's own extensions
) -> Snapshot:
    """Snapshot a manifest's `function` and its `sources`, both relative to `base`, for `python`.

    For either side of a gate, `checkouts` are the repository's working trees.
    """
    home = os.path.abspath(base)
    collector = Collector(Tree(view), python, python_path(), limit)
    if view is not None and not is_built:
        live = snapshot_entry(reference, base, extra, python, None, limit, checkouts)
        _require_extensions(live.sources, collector.tree)
    function = take_reference(collector, reference, home)
    _take_extra(collector, extra, home)
    if checkouts:
        serve_subprocesses(collector, checkouts, is_command=False)
    return Snapshot(function, *collector.finish())


def snapshot_command(
    words: Sequence[str],
    base: Path,
    extra: Sequence[str] = (),
    python: str = sys.executable,
    view: Redirect | None = None,
    limit: int = MAX_BYTES,
    checkouts: Sequence[str] = (),
    is_built: bool = False,
) -> tuple[Sources, dict[str, bytes]]:
    """Snapshot `sources`, and each file that one of a command's words names from `base`."""
    home = os.path.abspath(base)
    collector = Collector(Tree(view), python, python_path(), limit)
    if view is not None and not is_built:
        live, _ = snapshot_command(words, base, extra, python, None, limit, checkouts)
        _require_extensions(live, collector.tree)
    named = []
    for index, word in enumerate(words):
        path = os.path.normpath(os.path.join(home, word))
        is_on_the_path = index == 0 and "/" not in word
        if os.path.isabs(word) or is_on_the_path or not os.path.isfile(path):
            continue
        if collector.tree.kind(path) != "file":
            raise SetupError(
                f"The command needs {path}, and there is no such file{_in_view(collector.tree)}."
            )
        named.append(glob.escape(word))
    _take_extra(collector, [*named, *extra], home)
    # Any other program has nothing to do with the repository, which the gate must get to see.
    if checkouts and (named or extra or python_behind(words[0], home)):
        serve_subprocesses(collector, checkouts, is_command=True)
    return collector.finish()


def _take_extra(collector: Collector, patterns: Sequence[str], home: str) -> None:
    for pattern in patterns:
        files = match_files(collector.tree, home, pattern, collector.skips)
        if not files and collector.tree.view is None:
            raise no_match("sources", pattern, home)
        collector.take_files(files, home)
        for file in files:
            if file.endswith(".py"):
                collector.take_code(file, home)
                collector.search_also(os.path.dirname(collector.top_package(file) or file))


def split_reference(reference: str) -> tuple[str, str, bool]:
    """The file or module, the name in it, and whether the first is a file."""
    where, _, name = reference.strip().rpartition(":")
    is_file = where.endswith(".py") or "/" in where
    parts = name.split(".") if is_file else [*name.split("."), *where.split(".")]
    if "\0" in where or not all(part.isidentifier() for part in parts):
        raise UsageError(
            f"{reference!r} does not name a function. Write FILE.py:NAME or package.module:NAME."
        )
    return where, name, is_file


def take_reference(collector: Collector, reference: str, base: str) -> FunctionRef:
    where, name, is_file = split_reference(reference)
    if is_file:
        file = os.path.normpath(os.path.join(base, where))
        if collector.tree.kind(file) != "file":
            raise SetupError(f"{reference}: there is no file {file}{_in_view(collector.tree)}.")
        module = take_file(collector, file)
        collector.late_roots.append(base)
        return FunctionRef(module, name, file)
    collector.roots.insert(0, base)
    collector.take_import(where)
    for path in collector.find(where):
        if collector.is_local(path) and collector.tree.kind(path) == "file":
            return FunctionRef(where, name, path)
    return FunctionRef(where, name)


def take_file(collector: Collector, file: str, imported_as: str | None = None) -> str:
    """Take a function's file, and give the name of its module."""
    hooked = _name_through_hook(collector, file)
    root = None if hooked else _root_of(collector, file, imported_as)
    if root is None:
        module = hooked or ""
    else:
        module = _dotted(os.path.relpath(file, root))
        if not collector.interpreter.has_installed(root):
            collector.libraries.discard(root)
            collector.roots.insert(0, root)
    if module in collector.interpreter.standard and os.path.dirname(file) == root:
        collector.unimportable.add(file)
    # What is beside a file in a package comes last: it must not shadow anything. For a link,
    # Python itself looks beside the target.
    beside = [os.path.dirname(file)]
    if os.path.islink(file):
        beside.append(os.path.dirname(os.path.realpath(file)))
    collector.late_roots += filter(collector.is_local, beside)
    if hooked or "." in module:
        collector.take_import(module)
    collector.take_code(file, root or os.path.dirname(file))
    return module


def _dotted(relative: str) -> str:
    parts = relative.split("/")
    parts[-1] = parts[-1].split(".")[0] if relative.endswith(".so") else Path(parts[-1]).stem
    if parts[-1] == "__init__" and len(parts) > 1:
        parts.pop()
    return ".".join(part.replace(".", "_") for part in parts)


def _name_through_hook(collector: Collector, file: str) -> str | None:
    for name, location in collector.modules.items():
        if file == location:
            return name
        if is_within(file, location):
            return f"{name}.{_dotted(os.path.relpath(file, location))}".removesuffix(".__init__")
    return None


def _root_of(collector: Collector, file: str, imported_as: str | None) -> str:
    """The directory from which `file` is imported. Namespace packages leave only hints of it."""
    root = os.path.dirname(collector.top_package(file) or file)
    above = [str(parent) for parent in Path(file).parents if is_within(root, str(parent))]
    for candidate in above:
        if _dotted(os.path.relpath(file, candidate)) == imported_as:
            return candidate
    imports = collector.imports_of(file)
    tops = {name.partition(".")[0] for name in imports}
    for candidate in above[1:]:
        first = os.path.relpath(file, candidate).partition("/")[0]
        if candidate in collector.roots + collector.late_roots and first in tops:
            return candidate
    levels = max((len(name) - len(name.lstrip(".")) for name in imports), default=0)
    return min(root, os.path.normpath(file + "/.." * (levels + 1)), key=len)


def _require_extensions(live: Sources, tree: Tree) -> None:
    for path in live.files:
        if path.endswith(".so") and tree.kind(path) is None:
            raise SetupError(
                f"{path} is compiled code that the other revision doesn't have, so that side "
                "can't run its own build. Use an environment of `kind: uv`, which is built for "
                "each revision."
            )


def _in_view(tree: Tree) -> str:
    return " in the other revision" if tree.view else ""
