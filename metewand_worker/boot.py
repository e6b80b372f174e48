"""The script that starts a worker, or with `-m` runs one of its modules, in any interpreter.

It takes this package from the daemon's installation, and so whatever else the interpreter lacks.
"""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from importlib.util import module_from_spec

LENT = ("msgspec", "cloudpickle", "asv_runner", "pympler", "pyperf")
# Names a directory with a msgspec for this interpreter, if the daemon's binary doesn't fit it.
MSGSPEC_VARIABLE = "METEWAND_MSGSPEC"


def import_own_package() -> None:
    installation = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = PathFinder.find_spec("metewand_worker", [installation])
    assert spec and spec.loader
    package = sys.modules["metewand_worker"] = sys.modules["metewand"] = module_from_spec(spec)
    spec.loader.exec_module(package)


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


def boot() -> None:
    _, *arguments, libraries = sys.argv
    directories = [os.environ.pop(MSGSPEC_VARIABLE, ""), *libraries.split(os.pathsep)]
    sys.meta_path.append(Lender(list(filter(None, directories))))
    import_own_package()
    if arguments[0] == "-m":
        import runpy

        sys.argv[1:] = arguments[2:]
        runpy.run_module(arguments[1], run_name="__main__")
        return
    try:
        from metewand_worker.main import serve
    except ModuleNotFoundError as error:
        sys.exit(f"{error}. A worker needs it: {sys.executable} -m pip install msgspec")
    del sys.argv[1:]  # user code that parses its arguments must not find ours
    serve(*arguments)


if __name__ == "__main__":
    boot()
elif __name__ == "__mp_main__":  # a child of `multiprocessing`, about to import the user's files
    import_own_package()
