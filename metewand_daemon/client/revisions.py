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
_VERSION_FILES = ("_version.py", "__version__.py", "version.py")
_PLAIN_CHECKOUT = [f"core.{name}=false" for name in ("sparseCheckout", "splitIndex", "fsmonitor")]


@contextlib.contextmanager
def exported(root: str, commit: str) -> Iterator[RevisionView]:
    """Gives a view of the repository at that commit."""
    with tempfile.TemporaryDirectory(prefix="metewand-revision-") as scratch:
        view = RevisionView(root, os.path.realpath(f"{scratch}/tree"))
        _export(root, commit, view.copy, f"{scratch}/index")
        lend_version_files(view)
        yield view


def resolve(root: str, revision: str, head: str = "HEAD") -> str:
    """Returns the commit that a revision means. `A...B` is a merge base, with `head` by default."""
    if "..." not in revision:
        if ".." in revision:
            raise UsageError(
                f'"{revision}" is a range. Name one revision, or the merge base with three dots.'
            )
        return _one_commit(root, revision)
    names = [name or head for name in revision.split("...", 1)]
    ends = [_one_commit(root, name, depth="--unshallow") for name in names]
    if base := git(root, "merge-base", *ends):
        return base
    if _is_shallow(root):
        raise UsageError(
            f'This clone is too shallow to have the merge base of "{revision}". Fetch the history '
            f"with `git fetch --unshallow {_remote_and_branch(root, names[0])[0]}`."
        )
    raise UsageError(f"{' and '.join(names)} have no commit in common.")


def is_version_file(path: str) -> bool:
    return os.path.basename(path) in _VERSION_FILES


def lend_version_files(view: RevisionView) -> set[str]:
    """Copies and lists the files that setuptools-scm or hatch-vcs wrote, which no revision has."""
    ignored = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    patterns = [f":(glob)**/{name}" for name in _VERSION_FILES]
    lent = set()
    for name in filter(is_version_file, git(view.root, *ignored, "--", *patterns).split("\0")):
        copy = Path(view.copy, name)
        if copy.parent.is_dir() and not os.path.lexists(copy):
            shutil.copyfile(Path(view.root, name), copy)
            lent.add(os.path.join(view.root, name))
    return lent


def _one_commit(root: str, revision: str, depth: str = "--depth=1") -> str:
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
        advice = _how_to_fetch(root, name, "--unshallow" if steps else depth)
        raise UsageError(f'{root} has no revision "{revision}".{advice}')
    return commit


def _how_to_fetch(root: str, name: str, depth: str) -> str:
    """Spells the command that brings a name, which a clone of one branch doesn't do by itself."""
    remote, branch = _remote_and_branch(root, name)
    is_known = _commit_of(root, name) or _commit_of(root, f"{remote}/{branch}")
    if not remote or (is_known and not _is_shallow(root)):
        return ""
    fetch = ["git", "fetch", *[depth] * _is_shallow(root), remote]
    if is_known or re.fullmatch("[0-9a-f]{40}", name):
        return f" Fetch it with `{shlex.join(fetch if is_known else [*fetch, name])}`."
    as_branch = shlex.join([*fetch, f"{branch}:refs/remotes/{remote}/{branch}"])
    as_tag = f", or if it is a tag, with `{shlex.join([*fetch, 'tag', name])}`" * (branch == name)
    return f" Fetch it with `{as_branch}`{as_tag}."


def _remote_and_branch(root: str, name: str) -> tuple[str, str]:
    remotes, (first, _, rest) = git(root, "remote").split("\n"), name.partition("/")
    if rest and first in remotes:
        return first, rest
    return "origin" if "origin" in remotes else remotes[0], name


def _is_shallow(root: str) -> bool:
    return git(root, "rev-parse", "--is-shallow-repository") == "true"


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
