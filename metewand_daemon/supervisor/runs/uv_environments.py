"""Builds locked environments with uv, and keeps them by the content that they were built from."""

import asyncio
import contextlib
import hashlib
import os
import sys
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from metewand_daemon.errors import SetupError
from metewand_daemon.protocol.environment import msgspec_arguments
from metewand_daemon.protocol.jobs import Interpreter, Project
from metewand_daemon.store.blobs import Blobs
from metewand_daemon.supervisor import checkouts
from metewand_daemon.supervisor.path_checks import interpreter_path
from metewand_daemon.supervisor.processes.spawner import Spawner
from metewand_daemon.supervisor.state.directory import StateDir
from metewand_worker.loading.sources import File

if TYPE_CHECKING:
    from metewand_daemon.planning.manifest import EnvironmentEntry

_READY = "metewand-ready"  # written last; its time says when the environment was last used
_OVERRULED = ("VIRTUAL_ENV", "UV_FROZEN", "UV_NO_SYNC", "UV_PROJECT", "UV_PYTHON", "PYTHONPATH")


class UvEnvironments:
    def __init__(self, state_dir: StateDir, blobs: Blobs, spawner: Spawner) -> None:
        self._state_dir = state_dir
        self._blobs = blobs
        self._spawner = spawner

    async def provide(self, name: str, wanted: Interpreter, entry: "EnvironmentEntry") -> str:
        """Builds the environment unless it is there already, and gives its interpreter."""
        project, groups, extras = wanted.project, entry.groups, entry.extras
        assert project
        lock = await asyncio.to_thread(self._read_lock, project)
        _refuse_absolute_packages(name, lock)
        python = wanted.python or _default_python(project, lock)
        runtime = f"msgspec=={msgspec.__version__}"  # all that a worker needs
        sync = ["sync", "--locked", "--no-editable", "--no-default-groups", "--compile-bytecode"]
        sync += [f"--group={each}" for each in groups] + [f"--extra={each}" for each in extras]
        sync += [f"--python={python}"] if python else []
        recipe = msgspec.msgpack.encode([project, sync, runtime, sys.version], order="sorted")
        prefix = self._state_dir.environments / hashlib.sha256(recipe).hexdigest()[:32]
        interpreter = prefix / "bin" / "python"
        if not ((prefix / _READY).exists() and interpreter.exists()):
            await checkouts.remove_soon(prefix)
            await self._build(name, project, sync, prefix)
            if not any(prefix.glob("lib/*/site-packages/msgspec-*.dist-info")):
                install = ["pip", "install", "--compile-bytecode", f"--python={interpreter}"]
                await self._uv(name, [*install, runtime], self._state_dir.scratch, prefix)
            await asyncio.to_thread(os.sync)  # a power cut must not leave it ready but hollow
        (prefix / _READY).touch()
        return str(interpreter)

    async def provide_msgspec(self, name: str, wanted: Interpreter) -> str:
        """Gives a directory with a msgspec that fits an interpreter, which is left as it is."""
        recipe = f"{wanted.python} {wanted.needs_msgspec} {msgspec.__version__}"
        target = self._state_dir.environments / hashlib.sha256(recipe.encode()).hexdigest()[:32]
        if not (target / _READY).exists():
            await checkouts.remove_soon(target)
            arguments = msgspec_arguments(interpreter_path(wanted.python), target)
            await self._uv(name, arguments, self._state_dir.scratch, target)
            await asyncio.to_thread(os.sync)
        (target / _READY).touch()
        return str(target)

    def remove_unused(self, before: float) -> list[asyncio.Future[None]]:
        """Moves aside at once, and then deletes, the environments last used before that time."""
        removals = []
        for prefix in self._state_dir.environments.glob("[0-9a-f]" * 32):
            mark = prefix / _READY
            if not mark.exists() or mark.stat().st_mtime <= before:
                aside = prefix.rename(self._state_dir.new_path("environment"))
                removals.append(checkouts.remove_soon(aside))
        return removals

    def _read_lock(self, project: Project) -> dict[str, Any]:
        with contextlib.suppress(ValueError):  # uv will say what is wrong with it
            if file := _nearest(project, "uv.lock"):
                return tomllib.loads(self._blobs.path(file.digest).read_text("utf-8"))
        return {}

    async def _build(self, name: str, project: Project, arguments: list[str], prefix: Path) -> None:
        # uv caches a build by its path, so no path may come twice, even after a restart.
        copy = self._state_dir.scratch / f"project-{os.urandom(8).hex()}"
        try:
            await asyncio.to_thread(checkouts.lay_out, project.files, copy, self._blobs, 0o600)
            await self._uv(name, arguments, copy / project.directory, prefix)
        finally:
            checkouts.remove_soon(copy)

    async def _uv(self, name: str, arguments: list[str], directory: Path, prefix: Path) -> None:
        from uv import find_uv_bin

        # The daemon's own variables, which say how this machine reaches its package index.
        environment = {key: value for key, value in os.environ.items() if key not in _OVERRULED}
        environment["UV_PROJECT_ENVIRONMENT"] = str(prefix)
        command = [find_uv_bin(), "--color=never", "--no-progress", *arguments]
        process = self._spawner.spawn(command, environment, str(directory))
        try:
            await process.gone()
        finally:
            await process.stop()
        if process.status != 0:
            said = process.capture.text()[-4000:] if process.capture else ""
            raise SetupError(
                f'The environment "{name}" was not built: uv {process.how_it_ended}.\n{said}'
            )


def _nearest(project: Project, name: str) -> File | None:
    """Finds a file as uv does: in the project's directory, or else in the nearest above it."""
    directory = Path(project.directory)
    found = (project.files.get(str(each / name)) for each in (directory, *directory.parents))
    return next(filter(None, found), None)


def _default_python(project: Project, lock: dict[str, Any]) -> str | None:
    """Gives the daemon's interpreter, unless the project pins its own or can't use that version.

    Left to itself, uv prefers any Python that it manages.
    """
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    version = "{}.{}.{}".format(*sys.version_info)
    with contextlib.suppress(InvalidSpecifier):
        is_suitable = version in SpecifierSet(str(lock.get("requires-python", "")))
        if is_suitable and not _nearest(project, ".python-version"):
            return os.path.realpath(sys.executable)
    return None


def _refuse_absolute_packages(name: str, lock: dict[str, Any]) -> None:
    """Refuses packages that uv would build outside the copy, where edits would go unnoticed."""
    for package in lock.get("package", []):
        source = package.get("source", {})
        if os.path.isabs(path := source.get("directory") or source.get("editable", "")):
            raise SetupError(
                f'The environment "{name}" takes a package from the absolute path {path}, which '
                "a run can't keep a copy of. Give it a relative path in pyproject.toml, and run "
                "`uv lock`."
            )
