"""Opening a database whose path is longer than the 512 bytes that SQLite allows.

`/proc/self/fd/N/name` is short, but SQLite resolves links. So such a path is opened through a
copy of its usual file layer (a VFS) whose only difference is that it takes a path as given.
"""

import ctypes
import functools
import os
from pathlib import Path

from metewand_daemon.errors import StorageError

_LONGEST_PATH = 480  # leaves room for the journal's suffix
_NAME = "verbatim"

_FullPathname = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p
)


class _Vfs(ctypes.Structure):
    """Version 3 of `sqlite3_vfs`."""

    _fields_ = (
        ("version", ctypes.c_int),
        ("sizes", ctypes.c_int * 2),
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("earlier_members", ctypes.c_void_p * 4),
        ("full_pathname", _FullPathname),
        ("later_members", ctypes.c_void_p * 12),
    )


def uri_of(path: Path) -> str:
    if len(os.fsencode(path.resolve())) <= _LONGEST_PATH:
        return path.absolute().as_uri()
    try:
        _register_vfs()
    except (AttributeError, OSError):
        raise StorageError(
            f"This Python's SQLite can't open a path as long as {path}. Choose a shorter one."
        ) from None
    directory = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)  # for as long as we live
    return f"file:/proc/self/fd/{directory}/{path.name}?vfs={_NAME}"


@functools.cache  # which also keeps the structure alive
def _register_vfs() -> _Vfs:
    import _sqlite3

    def as_given(_: int, path: bytes, __: int, output: int) -> int:
        ctypes.memmove(output, path + b"\0", len(path) + 1)
        return 0

    library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
    library.sqlite3_vfs_find.restype = ctypes.POINTER(_Vfs)
    vfs = _Vfs.from_buffer_copy(library.sqlite3_vfs_find(None).contents)
    vfs.version, vfs.name, vfs.full_pathname = 3, _NAME.encode(), _FullPathname(as_given)
    library.sqlite3_vfs_register(ctypes.byref(vfs), 0)
    return vfs
