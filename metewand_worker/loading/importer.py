"""Loads the user's functions from a source snapshot, and shows their errors in the user's terms."""

import operator
import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from metewand_worker.loading.finders import OWN_DIRECTORY, SnapshotFinder
from metewand_worker.loading.sources import PICKLED, FunctionRef, Sources

if TYPE_CHECKING:
    from traceback import TracebackException

_snapshot: SnapshotFinder | None = None
_loaded: dict[FunctionRef, Any] = {}
_loading_main = False
main_ref: FunctionRef | None = None  # the script that is this worker's `__main__`


def install(sources: Sources, checkout: str, bytecode_dir: str, is_local: bool = False) -> None:
    """Has local code imported only from `checkout`, which holds each file at its own path."""
    global _snapshot
    if _snapshot is not None:
        raise RuntimeError("this process already serves a source snapshot")
    _snapshot = SnapshotFinder(sources, checkout, bytecode_dir, is_local)
    _snapshot.install()


def allow(directory: str) -> None:
    """Lets code be imported from a directory that is not the user's tree, but the job's own."""
    _installed().allow(directory)


def load(ref: FunctionRef) -> Any:
    """Returns the function or class that `ref` names. Whatever its module raises passes through."""
    function = _loaded.get(ref)
    if function is None:
        if (script := _snapshot and _snapshot.sources.script) and script.runs_first:
            _run_script(FunctionRef(script.module, "", script.path, main=True))
        is_pickled = ref.module == PICKLED
        function = _loaded[ref] = (
            operator.call if is_pickled else _callable_in(_module_of(ref), ref)
        )
    return function


def find_in_script(name: str) -> Any:
    """Returns what a pickle names in the submitter's script, which a worker may have to run."""
    if script := _snapshot and _snapshot.sources.script:
        _run_script(FunctionRef(script.module, "", script.path, main=True))
    try:
        return operator.attrgetter(name)(sys.modules["__main__"])
    except AttributeError:
        raise AttributeError(
            f"The value needs {name} of the script that submitted it. Define that at the script's "
            "top level, and import it into any other program that reads the value."
        ) from None


def find_elsewhere(module: str) -> ModuleType | None:
    """Imports the snapshot's one file of that name, such as another entry's of a benchmark."""
    endings = tuple(f"/{module.replace('.', '/')}{end}" for end in (".py", "/__init__.py"))
    files = [it for it in _snapshot.sources.files if it.endswith(endings)] if _snapshot else []
    return _module_of(FunctionRef(module, "", files[0])) if len(files) == 1 else None


class NoMissedImports:
    """Fails a block whose code caught the error for a module that the snapshot lacks.

    That code has gone on with a fallback, which it may keep, so later blocks fail too. So does a
    block that has loaded a module of another revision.
    """

    def __enter__(self) -> None:
        self._had_missed = _snapshot is not None and _snapshot.last_miss[0]

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if _snapshot is not None and _snapshot.sources.provenance:
            _snapshot.require_own_revision()
        if _snapshot is None or not _snapshot.last_miss[0]:
            return
        message = os.fsdecode(_snapshot.last_miss[:].partition(b"\0")[0])
        if type(error) is not ModuleNotFoundError or error.args != (message,):
            raise ModuleNotFoundError(message)
        if not self._had_missed:  # nothing caught it
            _snapshot.last_miss[0] = 0


def require_current_modules() -> None:
    """Raises if a module that was imported in place has changed: a new task may mean the edit."""
    if _snapshot is not None:
        for name, file in list(_snapshot.in_place.items()):
            _snapshot.require_unchanged(name, file)


def loading_main_script() -> bool:
    """Tells whether the top level of the submitter's own script is running now."""
    return _loading_main


def checkout_directory() -> str:
    """Returns what to put before a path of the user's, to have its copy in the snapshot."""
    return _installed().directory


def user_path(path: str) -> str | None:
    """Returns the user's own path for a file of the snapshot; None for any other file."""
    return _snapshot.user_path(path) if _snapshot else None


def in_user_terms(text: str) -> str:
    """Returns `text` with the user's paths for the checkout's, and fit to be encoded as UTF-8."""
    if _snapshot is not None:
        text = text.replace(_snapshot.directory + "/", "/")
    return text.replace("__mp_main__.", "").encode("utf-8", "backslashreplace").decode()


def format_traceback(error: BaseException) -> str:
    """Formats a traceback as the user would see it without us. It never raises."""
    try:
        from traceback import TracebackException

        report = TracebackException.from_exception(error)
        _hide_our_frames(report)
        text = "".join(report.format())
    except BaseException:  # anything on an exception may be the user's code, even `__notes__`
        text = _bare_traceback(error)
    return in_user_terms(text)


def _installed() -> SnapshotFinder:
    if _snapshot is None:
        raise RuntimeError("no source snapshot is installed in this process")
    return _snapshot


def _module_of(ref: FunctionRef) -> ModuleType:
    if ref.main:
        _run_script(ref)
        return sys.modules["__main__"]
    if ref.path is None:
        return import_module(ref.module)
    return import_module(_importable_name(ref.module, _installed().directory + ref.path))


def _importable_name(module: str, file: str) -> str:
    """Returns a name that imports `file`: `module`, unless that belongs to something else."""
    top, dot, rest = module.partition(".")
    home = file  # of the top-level module or package
    for _ in range(module.count(".") + os.path.basename(file).startswith("__init__.")):
        home = os.path.dirname(home)
    if any((module + ".").startswith(name + ".") for name in _installed().sources.modules):
        return module
    while spec := _spec_of(top):
        if spec.origin == home or home in (spec.submodule_search_locations or ()):
            return top + dot + rest
        top = f"local_{top}"
    # It may have been found through a `sys.path` entry that the parent task's module made.
    if os.path.dirname(home) not in sys.path:
        sys.path.append(os.path.dirname(home))
    _execute(_spec_at(top, home), top)
    return top + dot + rest


def _spec_of(name: str) -> ModuleSpec | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None) or ModuleSpec(name, None)
    try:
        with NoMissedImports():
            return find_spec(name)
    except ModuleNotFoundError:  # only the live tree has it
        return None


def _spec_at(name: str, path: str) -> ModuleSpec:
    spec = _installed().spec_at(name, path)
    if spec is None:
        raise ModuleNotFoundError(f"{user_path(path)} is not in the source snapshot", name=name)
    return spec


def _run_script(ref: FunctionRef) -> None:
    """Makes a script this worker's `__main__`, as `spawn` would, unless it is that already."""
    global _loading_main, main_ref
    if _loading_main or (main_ref and main_ref.path == ref.path):
        return
    _loading_main = True
    try:
        module, file = ref.module, ref.path and _installed().directory + ref.path
        if "." in module:  # python -m package.module
            module = _importable_name(module, file) if file else module
            import_module(module.rpartition(".")[0])
        spec = _spec_at(module, file) if file else find_spec(module)
        assert spec
        script = _execute(spec, "__main__", "__mp_main__")
        # A `spawn` pool's processes run it by its name if it has a spec, and otherwise by its file.
        found = _spec_of(module)
        if module.endswith("__main__") or not found or found.origin != spec.origin:
            script.__spec__ = None
        main_ref = ref
    finally:
        _loading_main = False


def _execute(spec: ModuleSpec, *names: str) -> ModuleType:
    module, before = module_from_spec(spec), {name: sys.modules.get(name) for name in names}
    module.__name__ = names[-1]
    sys.modules.update(dict.fromkeys(names, module))
    try:
        if spec.name not in names:  # a script, which its loader would refuse under another name
            _installed().name_file(module, spec.origin or "")
            exec(spec.loader.get_code(spec.name), vars(module))  # type: ignore[union-attr]
        elif spec.loader is not None:
            spec.loader.exec_module(module)
    except BaseException:
        for name, earlier in before.items():
            sys.modules.pop(name, None)
            if earlier:
                sys.modules[name] = earlier
        raise
    return module


def _callable_in(module: ModuleType, ref: FunctionRef) -> Any:
    place = ref.path or ref.module
    found: Any = module
    for part in ref.name.split("."):
        if not hasattr(found, part):
            raise AttributeError(f'{place} has no "{ref.name}". {_advice(found, part, ref)}')
        found = getattr(found, part)
    if not callable(found):
        kind = type(found).__name__
        raise TypeError(f'"{ref.name}" in {place} is of type {kind}. Name a function or a class.')
    return found


def _advice(owner: Any, name: str, ref: FunctionRef) -> str:
    from difflib import get_close_matches

    if ref.main:
        return 'Define it at the top level, outside `if __name__ == "__main__":`.'
    names = [key for key, value in getattr(owner, "__dict__", {}).items() if callable(value)]
    nearest = get_close_matches(name, names, 1)
    return f'Did you mean "{nearest[0]}"?' if nearest else "Define it at the top level."


def _is_ours(filename: str) -> bool:
    machinery = (OWN_DIRECTORY + "/", "<frozen importlib", "<frozen runpy")
    return filename.startswith(machinery) or filename == import_module.__code__.co_filename


def _hide_our_frames(report: "TracebackException") -> None:
    pending = [report]
    while pending:
        report = pending.pop()
        report.stack[:] = [frame for frame in report.stack if not _is_ours(frame.filename)]
        linked = (report.__cause__, report.__context__, *(report.exceptions or ()))
        pending += [other for other in linked if other is not None]


def _bare_traceback(error: BaseException) -> str:
    """Formats only the frames and the class, without running any of the exception's own code."""
    lines = ["Traceback (most recent call last):"]
    entry = vars(BaseException)["__traceback__"].__get__(error)
    while entry is not None:
        code = entry.tb_frame.f_code
        if not _is_ours(code.co_filename):
            lines.append(f'  File "{code.co_filename}", line {entry.tb_lineno}, in {code.co_name}')
        entry = entry.tb_next
    name = vars(type)["__qualname__"].__get__(type(error))
    return "\n".join([*lines, f"{name}: <the exception could not be printed>\n"])
