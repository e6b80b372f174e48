"""Another git revision of the user's code, read without touching the working tree or its index."""

import contextlib
import importlib.metadata
import json
import os
import shutil
import subprocess
import tempfile
import urllib.parse
from collections.abc import Iterator, Mapping
from pathlib import Path

from metewand_daemon.client.snapshots import Redirect, python_behind
from metewand_daemon.client.snapshots.interpreters import interpreter_at
from metewand_daemon.client.snapshots.scanning import imported_names
from metewand_daemon.client.snapshots.tree import is_within
from metewand_daemon.errors import SetupError, UsageError
from metewand_daemon.protocol.jobs import Code

_SUBMODULE_MODE = "160000"
# A git hook has these set for its own repository, and they would overrule `git -C`.
_OF_ONE_REPOSITORY = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"}
_VERSION_FILES = [f":(glob)**/{name}.py" for name in ("_version", "__version__", "version")]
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
        _lend_version_files(root, f"{scratch}/tree")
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


def _lend_version_files(root: str, destination: str) -> None:
    """No revision has the file that setuptools-scm or hatch-vcs writes, yet a package needs it."""
    ignored = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    for name in _git(root, *ignored, "--", *_VERSION_FILES).split("\0"):
        copy = Path(destination, name)
        if name.endswith(".py") and copy.parent.is_dir() and not os.path.lexists(copy):
            shutil.copyfile(Path(root, name), copy)


def checkouts(view: Redirect) -> list[str]:
    """Every working tree of the repository."""
    lines = _git(view.live_root, "worktree", "list", "--porcelain").split("\n")
    others = [line.removeprefix("worktree ") for line in lines if line.startswith("worktree ")]
    return [os.path.realpath(path) for path in (view.live_root, *others)]


def files_to_keep(directory: str) -> list[str] | None:
    """What git tracks or would track below a directory; None outside a repository."""
    try:
        listed = _git(directory, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    except SetupError:
        return None
    return [os.path.join(directory, name) for name in listed.split("\0") if name]


def _git(directory: Path | str, *arguments: str, **variables: str) -> str:
    inherited = {key: value for key, value in os.environ.items() if key not in _OF_ONE_REPOSITORY}
    try:
        done = subprocess.run(
            ["git", "-C", directory, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=inherited | variables,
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
    for path in _not_snapshotted(words):
        if os.path.isfile(path) and is_within(os.path.realpath(path), root):
            raise SetupError(
                f'"{name}" reaches {path} by its absolute path or through PATH, so both sides '
                "would use the working tree's. Write it relative to the manifest."
            )
    trees = checkouts(view)
    for path in map(os.path.realpath, code.sources.files):
        home = max((tree for tree in trees if is_within(path, tree)), key=len, default=root)
        if home != root:
            raise SetupError(
                f'"{name}" imports {path} from another working tree of this repository, so both '
                f"sides would run that. Install the package from {root} with `pip install -e`."
            )
    imported = {code.function.module} if code.function else set()
    for path, file in code.sources.files.items():
        if path.endswith(".py") and isinstance(source := contents[file.digest], bytes):
            imported.update(imported_names(source))
    wanted = {each.partition(".")[0] for each in imported} - _OURS
    wanted -= {part.removesuffix(".py") for path in code.sources.files for part in path.split("/")}
    for distribution, modules, is_editable in _installed_from(trees, python):
        # A command may import anything.
        if shared := modules - _OURS if words and not is_editable else modules & wanted:
            raise SetupError(
                f'"{name}" gets {min(shared)} from an installed copy of '
                f"{distribution}, which both sides would share. Install it with `pip install -e`, "
                "or, if it has compiled code, use an environment of `kind: uv`, which is built "
                "for each revision."
            )
    if not any(is_within(os.path.realpath(path), root) for path in code.sources.files):
        raise SetupError(
            f'No code of "{name}" comes from {root}, so both sides would be the same. List its '
            "files under `sources`, or use an environment of `kind: uv`."
        )


def _not_snapshotted(words: list[str]) -> Iterator[str]:
    """A command's files, but for a virtual environment's Python or scripts, which only import."""
    for index, word in enumerate(words):
        path = shutil.which(word) if index == 0 and "/" not in word else word
        if path and os.path.isabs(path):
            is_installed = Path(path).parent.parent.joinpath("pyvenv.cfg").exists()
            if not (is_installed and python_behind(path, "/")):
                yield path


def _installed_from(trees: list[str], python: str) -> Iterator[tuple[str, set[str], bool]]:
    """The distributions that were built from the repository, with the modules they copied."""
    for distribution in importlib.metadata.distributions(path=list(interpreter_at(python).sites)):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        url = origin.get("url", "")
        path = os.path.realpath(urllib.parse.unquote(url.removeprefix("file://")))
        if url.startswith("file://") and any(is_within(path, tree) for tree in trees):
            files = (file for file in distribution.files or () if file.suffix in (".py", ".so"))
            modules = {file.parts[0].partition(".")[0] for file in files} - {""}
            yield distribution.name, modules, origin.get("dir_info", {}).get("editable", False)
