"""Adds a function to a snapshot, and works out the name under which a worker imports it."""

import os
from pathlib import PurePath

from metewand_daemon.client.snapshots.collector import Collector
from metewand_daemon.client.snapshots.local_code import LocalCode, imported_by, module_name
from metewand_daemon.client.snapshots.reader import is_within
from metewand_daemon.errors import SetupError, UsageError
from metewand_worker.loading.sources import FunctionRef


def split_reference(reference: str, base: str) -> tuple[str, str, bool]:
    """Returns the file or module, the name in it, and whether the first is a file."""
    where, _, name = reference.strip().rpartition(":")
    is_file = where.endswith(".py") or "/" in where
    parts = name.split(".") if is_file else [*name.split("."), *where.split(".")]
    if "\0" in where or not all(part.isidentifier() for part in parts):
        raise UsageError(
            f"{reference!r} does not name a function. Write FILE.py:NAME or package.module:NAME."
        )
    return os.path.normpath(os.path.join(base, where)) if is_file else where, name, is_file


def home_of(reference: str, base: str) -> str:
    """Returns the directory whose code a reference's imports look at first."""
    where, _, is_file = split_reference(reference, base)
    return os.path.dirname(where) if is_file else base


def take_reference(collector: Collector, reference: str, base: str) -> FunctionRef:
    """Takes the function that `FILE.py:NAME` or `package.module:NAME` names from `base`."""
    code = collector.code
    where, name, is_file = split_reference(reference, base)
    if not is_file:
        code.roots.insert(0, base)
        path = code.find(where, code.local_roots())
        found = path or code.hooked.get(where.partition(".")[0])
        if found and code.is_local(found):
            collector.take(code.files_of(code.top_package(found) or found))
        return FunctionRef(where, name, path if path in collector.files else None)
    if code.reader.kind(where) != "file":
        raise SetupError(f"{reference}: there is no file {where}{code.reader.where}.")
    module, root = take_file(collector, where)
    if root:
        code.roots.insert(0, root)
    # What is beside a file in a package comes last: it must not shadow anything. For a link,
    # Python itself looks beside the target.
    target = os.path.realpath(where) if os.path.islink(where) else where
    code.late_roots += [*filter(code.is_local, map(os.path.dirname, (where, target))), base]
    return FunctionRef(module, name, where)


def take_file(collector: Collector, file: str, imported_as: str = "") -> tuple[str, str | None]:
    """Takes a function's file. Returns its module's name, and the root that it needs, if any."""
    code = collector.code
    collector.take_module(file)
    for name, location in code.hooked.items():
        if is_within(file, location):
            inner = "" if file == location else "." + _dotted(file, location)
            return (name + inner).removesuffix(".__init__"), None
    root = _root_of(code, file, imported_as)
    module = _dotted(file, root)
    code.yield_name(file)
    if code.setup.has_installed(root):
        return module, None
    code.libraries.discard(root)
    return module, root


def _dotted(file: str, root: str) -> str:
    *parts, last = os.path.relpath(file, root).split("/")
    stem = module_name(last) if last.endswith(".so") else PurePath(last).stem
    if stem != "__init__" or not parts:
        parts.append(stem)
    return ".".join(part.replace(".", "_") for part in parts)


def _root_of(code: LocalCode, file: str, imported_as: str) -> str:
    """Returns the directory from which `file` is imported. Namespace packages only hint at it."""
    root = os.path.dirname(code.top_package(file) or file)
    above = [str(parent) for parent in PurePath(file).parents if is_within(root, str(parent))]
    for candidate in above:
        if _dotted(file, candidate) == imported_as:
            return candidate
    imports = imported_by(code.reader.read(file)[1])
    for candidate in above[1:]:
        if candidate in code.local_roots() and _dotted(file, candidate).split(".")[0] in imports:
            return candidate
    levels = max((name.count(".") for name in imports), default=0)
    return min(root, os.path.normpath(file + "/.." * (levels + 1)), key=len)
