"""Exports another git revision, without touching the working tree or its index."""

import contextlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from metewand_daemon.client.git import git
from metewand_daemon.client.snapshots.reader import RevisionView
from metewand_daemon.errors import SetupError, UsageError

_SUBMODULE_MODE = "160000"
_VERSION_FILES = [f":(glob)**/{name}.py" for name in ("_version", "__version__", "version")]
_PLAIN_CHECKOUT = [f"core.{name}=false" for name in ("sparseCheckout", "splitIndex", "fsmonitor")]


@contextlib.contextmanager
def exported(directory: Path, revision: str) -> Iterator[tuple[RevisionView, str]]:
    """Gives a view of the repository around `directory` at that revision, and the commit's id."""
    try:
        root = os.path.realpath(git(directory, "rev-parse", "--show-toplevel"))
    except SetupError as error:
        raise UsageError(f"--against needs the manifest in a git repository. {error}") from None
    commit = _resolve(root, revision)
    with tempfile.TemporaryDirectory(prefix="metewand-revision-") as scratch:
        copy = os.path.realpath(f"{scratch}/tree")
        _export(root, commit, copy, f"{scratch}/index")
        _lend_version_files(root, copy)
        yield RevisionView(root, copy), commit


def _resolve(root: str, revision: str) -> str:
    """Returns the one commit that `revision` can mean. A remote's branch stands in for a local."""
    name, steps = re.split(r"(?=[~^]|@\{|$)", revision, maxsplit=1)
    refs = git(root, "for-each-ref", "--format=%(refname)").split("\n")
    branches = [ref for ref in refs if ref in (f"refs/heads/{name}", f"refs/remotes/{name}")]
    if not branches and name != "HEAD":
        remote = (f"refs/remotes/{each}/{name}" for each in git(root, "remote").split("\n"))
        branches = [ref for ref in remote if ref in refs]
    meanings = [ref + steps for ref in (f"refs/tags/{name}", *branches) if ref in refs]
    commits = {_commit_of(root, meaning) for meaning in meanings or [revision]}
    if len(commits) > 1:
        raise UsageError(f'"{revision}" is ambiguous. Write {" or ".join(meanings)}.')
    if not (commit := commits.pop()):
        raise UsageError(
            f'{root} has no revision "{revision}". In a shallow clone, fetch it first.'
        )
    return commit


def _commit_of(root: str, revision: str) -> str | None:
    with contextlib.suppress(SetupError):
        return git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    return None


def _export(root: str, commit: str, destination: str, index: str) -> None:
    # Not `git archive`, which leaves out and rewrites files as .gitattributes says, and not
    # `checkout-index`, which fetches a partial clone's files one at a time.
    os.makedirs(destination, exist_ok=True)
    settings = [word for setting in _PLAIN_CHECKOUT for word in ("-c", setting)]
    checkout = "read-tree", "--reset", "-u", "--no-recurse-submodules", commit
    git(root, *settings, f"--work-tree={destination}", *checkout, GIT_INDEX_FILE=index)
    os.unlink(index)
    for entry in git(root, "ls-tree", "-r", "-z", commit).split("\0"):
        description, _, path = entry.partition("\t")
        if description.startswith(_SUBMODULE_MODE) and os.path.exists(f"{root}/{path}/.git"):
            submodule, pinned = f"{root}/{path}", description.split()[2]
            if not _commit_of(submodule, pinned):
                raise SetupError(
                    f"The submodule {path} lacks the commit that the other revision uses. Fetch "
                    f"it with `git -C {shlex.quote(submodule)} fetch origin {pinned}`."
                )
            _export(submodule, pinned, f"{destination}/{path}", index)


def _lend_version_files(root: str, destination: str) -> None:
    """Copies the files that setuptools-scm or hatch-vcs wrote, which no revision has."""
    ignored = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    for name in git(root, *ignored, "--", *_VERSION_FILES).split("\0"):
        copy = Path(destination, name)
        if name.endswith(".py") and copy.parent.is_dir() and not os.path.lexists(copy):
            shutil.copyfile(Path(root, name), copy)
