"""Runs git."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from metewand_daemon.client import forks
from metewand_daemon.errors import SetupError

# A git hook has these set for its own repository, and they would overrule `git -C`.
_OF_ONE_REPOSITORY = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"}


def git(directory: Path | str, *arguments: str, stdin: str = "", **variables: str) -> str:
    """Returns what a git command prints, or raises `SetupError` with what it complains of."""
    try:
        with forks.no_fork:
            done = subprocess.run(
                ["git", "-C", directory, *arguments],
                input=os.fsencode(stdin),
                capture_output=True,
                env=without_repository() | variables,
            )
    except (OSError, ValueError) as error:
        raise SetupError(f"Can't run git: {error}") from None
    if done.returncode and (done.stderr or done.returncode != 1):  # a silent 1 is "found nothing"
        raise SetupError(f"git says: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def without_repository() -> dict[str, str]:
    """Returns this process's variables, less those that tie git to one repository."""
    return {key: value for key, value in os.environ.items() if key not in _OF_ONE_REPOSITORY}


def repository_around(directory: str) -> str | None:
    """Returns the top of the working tree that holds `directory`, with links left as they are."""
    above = (directory, *map(str, Path(directory).parents))
    return next((top for top in above if os.path.exists(f"{top}/.git")), None)


def ignored(repository: str, files: Iterable[str], directories: Iterable[str]) -> set[str]:
    """Returns those of these paths that the repository's ignore rules match."""
    # git refuses a path that leads through a link.
    paths = [*files, *(it if os.path.islink(it) else f"{it}/" for it in directories)]
    names = "".join(f"./{path[len(repository) :]}\0" for path in paths)
    found = names and git(repository, "check-ignore", "--no-index", "--stdin", "-z", stdin=names)
    return {os.path.normpath(f"{repository}/{name}") for name in found.split("\0") if name}
