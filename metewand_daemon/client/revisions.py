"""Another git revision of the user's code, read without touching the working tree or its index."""

import contextlib
import importlib.metadata
import json
import os
import subprocess
import tempfile
import urllib.parse
from collections.abc import Iterator, Mapping
from pathlib import Path

from metewand_daemon.client.snapshots import Redirect
from metewand_daemon.client.snapshots.interpreters import interpreter_at
from metewand_daemon.client.snapshots.scanning import imported_names
from metewand_daemon.client.snapshots.tree import is_within
from metewand_daemon.errors import SetupError, UsageError
from metewand_daemon.protocol.jobs import Code

_SUBMODULE_MODE = "160000"
_OURS = {"metewand", "metewand_worker", "metewand_daemon"}


@contextlib.contextmanager
def exported(directory: Path, revision: str) -> Iterator[tuple[Redirect, str]]:
    """A view of the repository around `directory` at that revision, and the commit's id."""
    try:
        root = _git(directory, "rev-parse", "--show-toplevel")
    except SetupError as error:
        raise UsageError(f"--against needs the manifest in a git repository. {error}") from None
    try:
        commit = _git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except SetupError:
        raise UsageError(
            f'{root} has no revision "{revision}". In a shallow clone, fetch it first.'
        ) from None
    with tempfile.TemporaryDirectory(prefix="metewand-revision-") as scratch:
        _export(root, commit, f"{scratch}/tree", f"{scratch}/index")
        yield Redirect(root, f"{scratch}/tree"), commit


def _export(root: str, commit: str, destination: str, index: str) -> None:
    # Not `git archive`, which leaves out and rewrites files as .gitattributes says.
    os.makedirs(destination, exist_ok=True)
    settings = "-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false"
    _git(root, *settings, "read-tree", commit, GIT_INDEX_FILE=index)
    _git(root, *settings, "checkout-index", "-af", f"--prefix={destination}/", GIT_INDEX_FILE=index)
    for entry in _git(root, "ls-tree", "-r", "-z", commit).split("\0"):
        description, _, path = entry.partition("\t")
        if description.startswith(_SUBMODULE_MODE) and os.path.exists(f"{root}/{path}/.git"):
            _export(f"{root}/{path}", description.split()[2], f"{destination}/{path}", index)


def files_to_keep(directory: str) -> list[str] | None:
    """What git tracks or would track below a directory; None outside a repository."""
    try:
        listed = _git(directory, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    except SetupError:
        return None
    return [os.path.join(directory, name) for name in listed.split("\0") if name]


def _git(directory: Path | str, *arguments: str, **variables: str) -> str:
    try:
        done = subprocess.run(
            ["git", "-C", directory, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | variables,
        )
    except (OSError, ValueError) as error:
        raise SetupError(f"Can't run git: {error}") from None
    if done.returncode:
        raise SetupError(f"git says: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def refuse_shared_code(
    name: str,
    code: Code,
    words: list[str],
    contents: Mapping[str, bytes | Path],
    python: str,
    view: Redirect,
) -> None:
    """A gate whose two sides run the same build would pass anything."""
    root = os.path.realpath(view.live_root)
    for word in words:
        if os.path.isabs(word) and os.path.isfile(word) and is_within(os.path.realpath(word), root):
            raise SetupError(
                f'"{name}" names {word} by its absolute path, so both sides would use the working '
                "tree's. Write it relative to the manifest."
            )
    imported = {code.function.module} if code.function else set()
    for path, file in code.sources.files.items():
        if path.endswith(".py") and isinstance(source := contents[file.digest], bytes):
            imported.update(imported_names(source))
    wanted = {each.partition(".")[0] for each in imported} - _OURS
    wanted -= {part.removesuffix(".py") for path in code.sources.files for part in path.split("/")}
    for distribution, modules in _installed_from(root, python):
        if wanted & modules:
            raise SetupError(
                f'"{name}" imports {min(wanted & modules)} from an installed copy of '
                f"{distribution}, which both sides would share. Install it with `pip install -e`, "
                "or, if it has compiled code, use an environment of `kind: uv`, which is built "
                "for each revision."
            )
    if not any(is_within(os.path.realpath(path), root) for path in code.sources.files):
        raise SetupError(
            f'No code of "{name}" comes from {root}, so both sides would be the same. List its '
            "files under `sources`, or use an environment of `kind: uv`."
        )


def _installed_from(root: str, python: str) -> Iterator[tuple[str, set[str]]]:
    """The distributions that were built from the repository, with the modules they copied."""
    for distribution in importlib.metadata.distributions(path=list(interpreter_at(python).sites)):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}").get("url", "")
        path = urllib.parse.unquote(origin.removeprefix("file://"))
        if origin.startswith("file://") and is_within(os.path.realpath(path), root):
            files = (file for file in distribution.files or () if file.suffix in (".py", ".so"))
            yield distribution.name, {file.parts[0].partition(".")[0] for file in files}
