"""Builds a side's projects with uv, and keeps the builds by the content that they came from."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from metewand_daemon.client.git import git, without_repository
from metewand_daemon.client.snapshots.import_setup import import_setup_of
from metewand_daemon.errors import SetupError
from metewand_daemon.protocol import locations
from metewand_daemon.protocol.environment import msgspec_arguments
from metewand_daemon.protocol.machine_lock import share_of_machine

# The variables that change what a compiler makes. A project's own start with its name.
_OPTIONS = re.compile(
    r"CC|CXX|FC|.*FLAGS|(CMAKE|CARGO|RUST|SKBUILD|HATCH|SETUPTOOLS|UV_BUILD|UV_NO_BUILD).*"
    r"|.*(CYTHON|MYPYC|EXTENSIONS|SPEEDUPS|PURE_?PYTHON).*"
)


class Builds:
    """The caller's own store of builds, which `clean` empties. Each is an installed tree."""

    def __init__(self, state_dir: Path | None = None) -> None:
        self._state_dir = state_dir or locations.chosen_state_dir() or locations.user_state_dir()
        self._directory = self._state_dir / "builds"

    def project(
        self,
        python: str,
        project: tuple[str, str],
        digests: Mapping[str, str],
        tag: str | None,
        lay_out: Callable[[str], None],
        on_wait: Callable[[], None],
    ) -> Path:
        """Returns the build of a project, given as its name and its place in the repository.

        `digests` are those of the files that count, and `lay_out` fills a directory with them.
        A compiler would disturb a measurement, so it calls `on_wait` and waits for one to end.
        """
        name, place = project
        prefix = re.sub(r"\W", "_", name).upper() + "_"
        options = {
            key: value
            for key, value in os.environ.items()
            if _OPTIONS.fullmatch(key) or key.startswith(prefix)
        }

        def build(target: Path) -> None:
            with (
                share_of_machine(on_wait),
                tempfile.TemporaryDirectory(prefix="metewand-build-") as scratch,
            ):
                lay_out(tree := f"{scratch}/tree")
                _commit(tree, tag)
                _uv(f"{tree}/{place}", "build", "--wheel", f"--python={python}", "-o", scratch)
                install = "pip", "install", "--no-deps", "--no-cache", f"--python={python}"
                _uv(scratch, *install, f"--target={target}", *map(str, Path(scratch).glob("*.whl")))

        recipe = python, import_setup_of(python).abi, place, digests, tag, options
        return self._provide(recipe, build)

    def msgspec(self, python: str) -> Path:
        """Returns a directory with a msgspec that fits the interpreter."""
        recipe = import_setup_of(python).abi, msgspec.__version__
        return self._provide(recipe, lambda target: _uv("/", *msgspec_arguments(python, target)))

    def remove_unused(self, before: float) -> None:
        """Deletes the builds that were last used before that time."""
        for build in self._directory.glob("*"):
            with suppress(FileNotFoundError), self._workplace() as aside:
                if build.stat().st_mtime <= before:
                    build.rename(f"{aside}/build")

    def _provide(self, recipe: object, build: Callable[[Path], None]) -> Path:
        key = hashlib.sha256(os.fsencode(repr(recipe))).hexdigest()[:32]
        if not (path := self._directory / key).exists():
            with self._workplace() as workplace:
                build(made := Path(workplace, "build"))
                os.sync()  # a power cut must not leave it hollow
                if not path.exists():  # another process may have been quicker
                    shutil.move(made, path)
        os.utime(path)
        return path

    def _workplace(self) -> tempfile.TemporaryDirectory[str]:
        self._state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._directory.mkdir(exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="unfinished-", dir=self._directory)


def _commit(tree: str, tag: str | None) -> None:
    """Makes a tree a repository of one commit, for the tools that ask git for a version."""
    if not shutil.which("git"):
        return
    bare = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    identity = "-c", "user.name=metewand", "-c", "user.email=metewand@localhost"
    steps = [("init", "--template="), ("add", "--all"), ("commit", "-m", "Build")]
    for step in [*steps, ("tag", "-m", tag, "--", tag)] if tag else steps:
        git(tree, *identity, *step, **bare)


def _uv(directory: str, *arguments: str) -> None:
    from uv import find_uv_bin

    variables = {name: it for name, it in without_repository().items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [find_uv_bin(), "--color=never", "--no-progress", *arguments],
        cwd=directory,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if done.returncode:
        raise SetupError(f"uv says:\n{done.stdout.decode(errors='replace').strip()[-4000:]}")
