"""Whether the daemon's user can use what a client names, and if not, how to let it."""

import os
import pwd
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from metewand_daemon.errors import SetupError, UsageError


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def interpreter_path(python: str | None) -> str:
    """Finds an interpreter. A remote client may give a bare name, or none for the daemon's own."""
    if python is None or "/" in python or "\0" in python:
        return python or sys.executable
    return shutil.which(python) or f"/usr/bin/{python}"


def usable_interpreter(python: str | None) -> str:
    path = Path(interpreter_path(python))
    what = f"the Python environment of {path}"
    prefix = path.parent.parent
    _require(path, os.X_OK, what, prefix)
    _require(Path(os.path.realpath(path)), os.X_OK, what, None)
    if os.path.lexists(prefix / "pyvenv.cfg"):
        _require(prefix / "pyvenv.cfg", os.R_OK, what, prefix)
        _require(prefix / "lib", os.R_OK | os.X_OK, what, prefix)
        for version in (prefix / "lib").iterdir():
            _require(version, os.R_OK, what, prefix)
            for needed in ("site-packages", "site-packages/msgspec"):
                if os.path.lexists(version / needed):
                    _require(version / needed, os.R_OK | os.X_OK, what, prefix)
    return str(path)


def check_directory(directory: str | None) -> None:
    if directory is not None:
        _require(Path(directory), os.X_OK, f"the working directory {directory}", None)


def check_variables(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value:
            raise UsageError(f"{name[:80]!r} can't be an environment variable with that value.")


def _require(path: Path, mode: int, what: str, tree: Path | None) -> None:
    if "\0" in str(path) or not path.is_absolute():
        raise UsageError(f"{str(path)[:200]!r} is not an absolute path.")
    closed = next((each for each in reversed(path.parents) if _is_closed(each, os.X_OK)), None)
    if closed is None and not _is_closed(path, mode):
        if os.path.lexists(path):
            return
        raise SetupError(f"On the daemon's machine there is no {path}, for {what}.")
    user = user_name(os.geteuid())
    fixes = [f"setfacl -m u:{user}:x {shlex.quote(str(closed))}"] if closed else []
    if tree or not closed:
        fixes.append(f"setfacl -R -m u:{user}:rX {shlex.quote(str(tree or path))}")
    raise SetupError(
        f'The daemon runs as the user "{user}", which can\'t read {what}: permission is denied at '
        f"{closed or path}. Let it in with `{' && '.join(fixes)}`, or use a place that it can "
        "read, such as a directory under /srv or /opt."
    )


def _is_closed(path: Path, mode: int) -> bool:
    return os.path.exists(path) and not os.access(path, mode)
