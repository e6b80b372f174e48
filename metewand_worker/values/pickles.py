"""Pickles the values that aren't plain, and loads them. Imported only when one needs it."""

import functools
import inspect
import io
import operator
import pickle
import re
import reprlib
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from msgspec import msgpack

from metewand_worker.loading import importer, initialized, main_script, references
from metewand_worker.values.format import (
    DIRECTORY_MARK,
    MAX_BYTES,
    PICKLE,
    Parts,
    Pickled,
    UnsupportedValue,
    too_large,
)

_MAX_TEXT = 4000
_MAX_SEARCHED = 100_000  # parts, for the one that an error is about
_SMALL_BYTES = 1 << 20  # of a value whose whole repr is cheap
_CACHED = type(functools.cache(len))  # which pickle can only name
_PYTHON = "{}.{}".format(*sys.version_info)

# The classes that have travelled by value, and whether this process defined them.
_is_original: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


def dump(value: Any, place: str, is_shown: bool = False, directory: str | None = None) -> Parts:
    """Encodes a value as one pickle, with its repr if `is_shown` and a mark for `directory`."""
    file = _PartsFile()
    pickler = _DatasetPickler(file, directory) if directory else _Pickler(file)
    try:
        pickler.dump(value)
    except UnsupportedValue:
        raise
    except Exception as error:
        path = _path_to(pickler.latest, value)
        if place == "call":  # whose positions are not those that the user wrote
            path = re.sub(r"^(\[\d+])+", "", path)
        raise UnsupportedValue(
            f"The {place} can't be sent: {error}{path and f', at {path}'}. Leave that part out, "
            "and make it where it is used."
        ) from error
    text = _describe(value, file.size) if is_shown else f"<{type(value).__name__} object>"
    header = msgpack.encode([text, _PYTHON if pickler.has_code else None])
    size = 4 + len(header) + file.size
    return [b"\xc9" + size.to_bytes(4) + bytes((PICKLE,)) + len(header).to_bytes(4) + header, *file]


def load(pickled: Pickled, directory: str = "") -> Any:
    """Rebuilds a value, which may run any code. `directory` takes the place of its mark."""
    if pickled.python not in (None, _PYTHON):
        raise UnsupportedValue(
            f"{pickled.text} holds code for Python {pickled.python}, and this is {_PYTHON}. Use "
            "one version, or define its functions and classes at the top level of a module."
        )
    return _Unpickler(pickled.stream, directory).load()


def _path_to(part: Any, whole: Any) -> str:
    """Gives the keys and attributes that lead to `part`, or "" if there are none."""
    pending, seen = [("", whole)], {id(whole)}
    for path, value in pending:
        if value is part:
            return path
        with suppress(Exception):  # it has no attributes, say
            for step, item in _steps_into(value):
                if id(item) not in seen and len(seen) < _MAX_SEARCHED:
                    seen.add(id(item))
                    pending.append((path + step, item))
    return ""


def _steps_into(value: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(value, dict | list | tuple):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        return ((f"[{reprlib.repr(key)}]", item) for key, item in entries)
    if isinstance(value, FunctionType):
        closure, used, *_ = inspect.getclosurevars(value)
        return ((f"<{value.__name__}'s {name}>", it) for name, it in {**used, **closure}.items())
    if isinstance(value, type | ModuleType):
        return ()
    return ((f".{name}", it) for name, it in vars(getattr(value, "__self__", value)).items())


def _describe(value: Any, size: int) -> str:
    try:
        text = repr(value) if size < _SMALL_BYTES else _abridged(value)
    except Exception:
        text = object.__repr__(value)
    return importer.in_user_terms(text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT] + "...")


def _abridged(value: Any) -> str:
    abridger = reprlib.Repr()
    abridger.maxother = _MAX_TEXT
    return abridger.repr(value)


class _PartsFile(Parts):
    """Keeps what is written without copying it, since a large part is an array's own memory."""

    size = 0

    def write(self, data: Any) -> None:
        self.append(part := pickle.PickleBuffer(data).raw())
        self.size += len(part)
        if self.size > MAX_BYTES - 8 * _MAX_TEXT:
            raise too_large()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    has_code = False
    latest: Any = None  # the part at which it has failed, if it has

    def reducer_override(self, value: Any) -> Any:
        kind, self.latest = type(value), value
        if kind is FunctionType or issubclass(kind, type):
            return self._reduce_definition(value)
        if kind is _CACHED and value.__module__ in main_script.NAMES and not _is_in_script(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if kind is CodeType:  # cloudpickle leaves out the file's name, which tracebacks need
            self.has_code, (make, fields) = True, self.dispatch_table[kind](value)
            file = importer.in_user_terms(value.co_filename)
            return make, tuple(file if field == "<dynamic-code>" else field for field in fields)
        if issubclass(kind, BaseException) and _has_own_constructor_only(kind):
            slots = state[1] if isinstance(state := object.__getstate__(value), tuple) else {}
            _, arguments, *attributes = value.__reduce__()
            return _make_exception, (kind, arguments), dict(*attributes, **slots)
        if kind is getattr(sys.modules.get("numpy"), "ndarray", None) and not value.flags.writeable:
            return value.copy("K").__reduce_ex__(self.proto)  # or it would arrive read-only
        if "multiprocessing.util" in sys.modules:  # or else the value is none of its objects
            from metewand_worker.values import shared_objects

            return shared_objects.reduce(value)
        return NotImplemented

    def _reduce_definition(self, value: Any) -> Any:
        """Names what a worker finds in the script, where cloudpickle would send a copy."""
        if _is_in_script(value):
            return NotImplemented
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and isinstance(value, type):
            _is_original.setdefault(value, True)
        return reduced


class _DatasetPickler(_Pickler):
    def __init__(self, file: _PartsFile, directory: str) -> None:
        super().__init__(file)
        self._directory = directory

    def persistent_id(self, value: Any) -> str | None:
        is_inside = type(value) is str and self._directory in value
        return value.replace(self._directory, DIRECTORY_MARK) if is_inside else None

    def reducer_override(self, value: Any) -> Any:
        if issubclass(type(value), PurePath) and self._directory in str(value):
            return type(value), (str(value),)  # in one piece, so that the directory is seen
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: memoryview, directory: str) -> None:
        super().__init__(_ViewFile(stream))
        self._directory = directory

    def persistent_load(self, marked: str) -> str:
        return marked.replace(DIRECTORY_MARK, self._directory)

    def find_class(self, module: str, name: str) -> Any:
        if module in main_script.NAMES:
            return importer.find_in_script(name)
        try:
            found = super().find_class(module, name)
        except ModuleNotFoundError as error:
            if not (home := module.startswith(str(error.name)) and importer.find_elsewhere(module)):
                error.add_note(
                    f"A value needs {module}.{name}. Define that in a module which both its sender "
                    "and its reader can import."
                )
                raise
            return operator.attrgetter(name)(home)
        if module.startswith("cloudpickle") and name == "_function_setstate":
            return functools.partial(initialized.restore, found)
        if module.startswith("cloudpickle") and name == "_class_setstate":
            # A class that comes home keeps its own methods, which see this program's globals.
            return lambda kind, state: _is_original.setdefault(kind, False) or found(kind, state)
        return found


class _ViewFile(io.RawIOBase):
    """Reads memory as a file, where BytesIO would first copy all of it."""

    def __init__(self, view: memoryview) -> None:
        self._rest = view

    def readinto(self, buffer: Any) -> int:
        taken, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        memoryview(buffer)[: len(taken)] = taken
        return len(taken)


def _is_in_script(definition: Any) -> bool:
    script = definition.__module__ in main_script.NAMES and main_script.find()
    return bool(script and script.has_guard and references.locate(definition))


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _has_own_constructor_only(kind: type[BaseException]) -> bool:
    """Tells whether pickle would pass an exception's `args` to an `__init__` that takes others."""
    methods = (getattr(kind, name) for name in ("__new__", "__reduce__", "__reduce_ex__"))
    is_custom = kind in _Pickler.dispatch_table or FunctionType in map(type, methods)
    return type(kind.__init__) is FunctionType and not is_custom


def _make_exception(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind, *arguments)
    constructors = (base.__init__ for base in kind.__mro__ if issubclass(base, BaseException))
    next(each for each in constructors if type(each) is not FunctionType)(error, *arguments)
    return error
