"""Lends an interpreter the packages that a worker needs, without changing its environment."""

import os
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder

LENT = ("msgspec", "cloudpickle", "asv_runner", "pympler", "pyperf")
# Names a directory with a msgspec for this interpreter, if the daemon's binary doesn't fit it.
MSGSPEC_VARIABLE = "METEWAND_MSGSPEC"


class Lender:
    """Finds the daemon's copy of a package that workers need, after all other finders."""

    def __init__(self, directories: list[str]) -> None:
        self._directories = directories

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, self._directories) if name in LENT else None
        if spec and name == "msgspec":
            binary = f"{os.path.dirname(spec.origin or '')}/_core{EXTENSION_SUFFIXES[0]}"
            return spec if os.path.exists(binary) else None
        return spec
