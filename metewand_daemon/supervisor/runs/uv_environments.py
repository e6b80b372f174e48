"""Locked environments: built with uv, and kept by the content that they were built from."""

import asyncio
import hashlib
import os
import sys
from importlib import metadata
from pathlib import Path

import msgspec

from metewand_daemon.errors import SetupError
from metewand_daemon.planning.manifest import Environment
from metewand_daemon.protocol.jobs import Interpreter, Project
from metewand_daemon.store.blobs import Blobs
from metewand_daemon.supervisor import checkouts
from metewand_daemon.supervisor.processes.spawner import Spawner
from metewand_daemon.supervisor.state_dir import StateDir

_READY = "metewand-ready"  # written last; its time says when the environment was last used
_OVERRULED = ("VIRTUAL_ENV", "UV_FROZEN", "UV_NO_SYNC", "UV_PROJECT", "UV_PYTHON", "PYTHONPATH")


class UvEnvironments:
    def __init__(self, state_dir: StateDir, blobs: Blobs, spawner: Spawner) -> None:
        self._state_dir = state_dir
        self._blobs = blobs
        self._spawner = spawner

    async def provide(self, name: str, wanted: Interpreter, entry: Environment) -> str:
        """Builds the environment unless it is there already, and gives its interpreter."""
        project, python, groups, extras = wanted.project, wanted.python, entry.groups, entry.extras
        assert project
        runtime = f"msgspec=={metadata.version('msgspec')}"  # all that a worker needs
        options = [f"--group={each}" for each in groups] + [f"--extra={each}" for each in extras]
        options += [f"--python={python}"] if python else []
        recipe = msgspec.msgpack.encode([project, options, runtime, sys.version], order="sorted")
        prefix = self._state_dir.environments / hashlib.sha256(recipe).hexdigest()[:32]
        interpreter = prefix / "bin" / "python"
        if not ((prefix / _READY).exists() and interpreter.exists()):
            await checkouts.remove_soon(prefix)
            await self._build(name, project, options, prefix)
            if not any(prefix.glob("lib/*/site-packages/msgspec-*.dist-info")):
                install = ["pip", "install", "--compile-bytecode", f"--python={interpreter}"]
                await self._uv(name, [*install, runtime], self._state_dir.scratch, prefix)
            await asyncio.to_thread(os.sync)  # a power cut must not leave it ready but hollow
        (prefix / _READY).touch()
        return str(interpreter)

    def remove_unused(self, before: float) -> list[asyncio.Future[None]]:
        """Moves aside at once, and then deletes, the environments last used before that time."""
        removals = []
        for prefix in self._state_dir.environments.glob("[0-9a-f]" * 32):
            mark = prefix / _READY
            if not mark.exists() or mark.stat().st_mtime <= before:
                aside = prefix.rename(self._state_dir.new_path("environment"))
                removals.append(checkouts.remove_soon(aside))
        return removals

    async def _build(self, name: str, project: Project, options: list[str], prefix: Path) -> None:
        copy = self._state_dir.new_path("project")
        try:
            await asyncio.to_thread(checkouts.lay_out, project.files, copy, self._blobs, 0o600)
            sync = [
                "sync",
                "--locked",
                "--no-editable",
                "--no-default-groups",
                "--compile-bytecode",
            ]
            await self._uv(name, sync + options, copy / project.directory, prefix)
        finally:
            checkouts.remove_soon(copy)

    async def _uv(self, name: str, arguments: list[str], directory: Path, prefix: Path) -> None:
        from uv import find_uv_bin

        # The daemon's own variables, which say how this machine reaches its package index.
        environment = {key: value for key, value in os.environ.items() if key not in _OVERRULED}
        environment["UV_PROJECT_ENVIRONMENT"] = str(prefix)
        # uv takes the first Python that suits the project, so let it meet the daemon's first.
        own = os.path.dirname(os.path.realpath(sys.executable))
        environment["PATH"] = f"{own}:{os.environ.get('PATH', os.defpath)}"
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
