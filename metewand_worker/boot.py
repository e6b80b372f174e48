"""The script that starts a worker, in any interpreter that has msgspec.

It takes this package from the daemon's installation, and cloudpickle if the interpreter lacks it.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec


def import_own_package() -> None:
    installation = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = PathFinder.find_spec("metewand_worker", [installation])
    assert spec and spec.loader
    package = sys.modules["metewand_worker"] = sys.modules["metewand"] = module_from_spec(spec)
    spec.loader.exec_module(package)


class CloudpickleFinder:
    """Finds the daemon's cloudpickle, which is pure Python, once all other finders have failed."""

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._directory]) if name == "cloudpickle" else None


def boot() -> None:
    import_own_package()
    try:
        from metewand_worker.main import serve
    except ModuleNotFoundError as error:
        sys.exit(f"{error}. A worker needs it: {sys.executable} -m pip install msgspec")
    socket, name, outbox, libraries = sys.argv[1:]
    sys.meta_path.append(CloudpickleFinder(libraries))
    del sys.argv[1:]  # user code that parses its arguments must not find ours
    serve(socket, name, outbox)


if __name__ == "__main__":
    boot()
elif __name__ == "__mp_main__":  # a child of `multiprocessing`, about to import the user's files
    import_own_package()
