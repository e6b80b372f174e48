"""The script that starts a worker, or with `-m` runs one of its modules, in any interpreter.

It takes this package from the daemon's installation, and so whatever else the interpreter lacks.
"""

import gc
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def import_own_package() -> None:
    installation = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = PathFinder.find_spec("metewand_worker", [installation])
    assert spec and spec.loader
    package = sys.modules["metewand_worker"] = sys.modules["metewand"] = module_from_spec(spec)
    spec.loader.exec_module(package)


def boot() -> None:
    import_own_package()
    from metewand_worker.lending import MSGSPEC_VARIABLE, Lender

    _, *arguments, libraries = sys.argv
    directories = [os.environ.pop(MSGSPEC_VARIABLE, ""), *libraries.split(os.pathsep)]
    sys.meta_path.append(Lender(list(filter(None, directories))))
    if arguments[0] == "-m":
        import runpy

        sys.argv[1:] = arguments[2:]
        runpy.run_module(arguments[1], run_name="__main__")
        return
    gc.disable()  # imports make many objects, and no garbage
    try:
        from metewand_worker.main import serve
    except ModuleNotFoundError as error:
        sys.exit(f"{error}. A worker needs it: {sys.executable} -m pip install msgspec")
    gc.freeze()
    gc.enable()
    del sys.argv[1:]  # user code that parses its arguments must not find ours
    serve(*arguments)


if __name__ == "__main__":
    boot()
elif __name__ == "__mp_main__":  # a child of `multiprocessing`, about to import the user's files
    import_own_package()
