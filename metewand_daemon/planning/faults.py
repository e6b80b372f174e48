"""Words a manifest's errors, each with the keys from which the reader finds its line."""

import difflib
import re
from collections.abc import Collection

from metewand_worker.values.fields import show

KeyPath = tuple[str | int, ...]

_LISTED_NAMES = 12


class Fault(Exception):
    def __init__(self, path: KeyPath, message: str) -> None:
        super().__init__(message)
        self.path = path


def spell(path: KeyPath) -> str:
    """Writes the path as it appears in a message: `experiments[0].datasets`."""
    steps = (
        f".{step}" if isinstance(step, str) and re.fullmatch(r"[\w-]+", step) else f"[{show(step)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".") or "the manifest"


def wrong(path: KeyPath, complaint: str) -> Fault:
    """Makes a fault whose sentence has the path as its subject."""
    return Fault(path, f"{spell(path)} {complaint}")


def suggestion(name: str, known: Collection[str]) -> str:
    """Suggests the known name nearest to an unknown one, or else lists them all."""
    folded = {_fold(other): other for other in known}
    if nearest := difflib.get_close_matches(_fold(name), folded, n=1):
        return f"Did you mean {show(folded[nearest[0]])}?"
    if not known:
        return "None is declared."
    listed = ", ".join(show(other) for other in list(known)[:_LISTED_NAMES])
    return f"Expected one of {listed}{', …' if len(known) > _LISTED_NAMES else '.'}"


def require_key(key: str, known: Collection[str], path: KeyPath, noun: str = "key") -> None:
    """Refuses a key of the mapping at `path` that is not among the known ones."""
    if key not in known:
        message = f"unknown {noun} {show(key)} in {spell(path)}. {suggestion(key, known)}"
        raise Fault((*path, key), message)


def require_name(name: str, known: Collection[str], path: KeyPath, noun: str) -> None:
    """Refuses a value at `path` that should name something known."""
    if name not in known:
        raise Fault(
            path, f"unknown {noun} {show(name)} in {spell(path)}. {suggestion(name, known)}"
        )


def _fold(name: str) -> str:
    return name.casefold().replace("_", "-")
