"""Expands the globs of a manifest's `sources` and `files`."""

import os
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from metewand_daemon.client.snapshots.reader import FileReader, is_hidden, is_within
from metewand_daemon.errors import ManifestError, SetupError


def match_files(
    reader: FileReader, base: str, pattern: str, skip: Callable[[str], bool]
) -> list[str]:
    """Returns the files that match, and those in matching directories but the ones to `skip`."""
    start, parts = _split(reader, base, pattern)
    files: dict[str, None] = {}
    for path in _expand(reader, start, parts, skip):
        if reader.kind(path) == "file":
            files[path] = None
        elif reader.kind(path) == "directory" and not (parts and skip(path)):
            files |= dict.fromkeys(reader.files_below(path, skip))
    return list(files)


def no_match(key: str, pattern: str, base: str) -> SetupError:
    return SetupError(f'`{key}`: no file matches "{pattern}". Patterns are relative to {base}.')


def require_text(path: str) -> str:
    """Returns `path`, if a message can carry it."""
    try:
        path.encode()
    except UnicodeEncodeError:
        raise SetupError(f"The name of {os.fsencode(path)!r} is not UTF-8. Rename it.") from None
    return path


def collect_files(base: Path, patterns: Sequence[str]) -> dict[str, Path]:
    """Returns a dataset's `files`: each one's name in `dataset_dir`, and where it is now.

    A file under `base` keeps its relative path. The name of any other starts at the pattern's
    first wildcard, or else at its last component.
    """
    reader, home = FileReader(), os.path.abspath(base)
    found: dict[str, str] = {}
    for pattern in patterns:
        files = match_files(reader, home, pattern, skip=lambda _: False)
        if not files:
            raise no_match("files", pattern, home)
        start, wildcards = _split(reader, home, pattern)
        outside = start if wildcards else os.path.dirname(start)
        for file in files:
            require_text(file)
            name = os.path.relpath(file, home if is_within(file, home) else outside)
            if name.startswith("../"):  # the pattern has ".." after a wildcard
                name = os.path.basename(file)
            if not os.path.samefile(found.setdefault(name, file), file):
                raise _collision(name, found[name], file)
    for name, file in found.items():
        for parent in map(str, PurePath(name).parents):
            if parent in found:
                raise _collision(parent, found[parent], file)
    return {name: Path(found[name]) for name in sorted(found)}


def _collision(name: str, first: str, second: str) -> ManifestError:
    return ManifestError(
        f'`files`: {first} and {second} both need the name "{name}" in dataset_dir. '
        "Rename one, or list a directory that holds it."
    )


def _split(reader: FileReader, base: str, pattern: str) -> tuple[str, tuple[str, ...]]:
    """Splits a pattern at its first wildcard. A name that exists is no wildcard."""
    if not pattern or "\0" in pattern:
        raise ManifestError(f"{pattern!r} is not a path or a pattern.")
    start, parts = base, PurePath(pattern).parts
    for index, part in enumerate(parts):
        step = os.path.normpath(os.path.join(start, part))
        if any(mark in part for mark in "*?[") and reader.kind(step) is None:
            return start, parts[index:]
        start = step
    return start, ()


def _expand(
    reader: FileReader, path: str, parts: tuple[str, ...], skip: Callable[[str], bool]
) -> Iterator[str]:
    if not parts:
        yield path
        return
    if reader.kind(path) != "directory":
        return
    part, rest = parts[0], parts[1:]
    if part == "..":
        steps = [os.path.dirname(path)]
    elif part == "**":
        below = reader.walk(path, lambda inner: is_hidden(inner) or skip(inner))
        steps = [path, *(inner for inner, kind in below if kind == "directory")]
        rest = rest or ("*",)
    else:
        inside = [inner for inner, _ in reader.entries(path) if is_hidden(part) == is_hidden(inner)]
        steps = [inner for inner in inside if fnmatchcase(os.path.basename(inner), part)]
    for step in steps:
        yield from _expand(reader, step, rest, skip)
