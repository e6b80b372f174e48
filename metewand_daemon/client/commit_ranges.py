"""Reads a range of commits from git, or says what is wrong with it."""

import os
from collections import defaultdict
from pathlib import Path

from metewand_daemon.analysis.search.graph import CommitGraph, CommitNode
from metewand_daemon.analysis.search.wording import short
from metewand_daemon.client import revisions
from metewand_daemon.client.git import git
from metewand_daemon.errors import UsageError

_DEEPEN = "This is a shallow clone, which lacks some of {}. Fetch it with `git fetch --unshallow`."


def read_range(root: str, text: str, may_be_open: bool) -> tuple[CommitGraph, list[str]]:
    """Gives the commits of `OLD..NEW`, and what the user should know about them.

    If it `may_be_open`, a revision alone stands for all of its history.
    """
    old, dots, new = text.partition("..")
    if not (old and (dots or may_be_open)) or new.startswith("."):
        raise UsageError(f'"{text}" is not a range of commits. Write one such as v1.4..main.')
    cuts = Path(root, git(root, "rev-parse", "--git-path", "shallow"))
    cut_off = cuts.read_text().split() if cuts.exists() else []
    try:
        first, end = revisions.resolve(root, old), revisions.resolve(root, new or "HEAD")
    except UsageError as error:
        is_missing = cut_off and "ambiguous" not in str(error)
        raise UsageError(_DEEPEN.format(text)) if is_missing else error from None
    if not dots:
        first, end = git(root, "rev-list", "--first-parent", "--max-parents=0", first), first
    start = git(root, "merge-base", first, end)
    if not start:
        unrelated = f"{old} and {new or 'HEAD'} have no commit in common."
        raise UsageError(_DEEPEN.format(text) if cut_off else unrelated)
    commits = _commits(root, start, end)
    if any(it in commits and (it != start or not dots) for it in cut_off):
        raise UsageError(_DEEPEN.format(text))
    if start == end:
        advice = "" if first == end else f" The older one goes first: {new or 'HEAD'}..{old}."
        raise UsageError(f"{text} has no commits to compare.{advice}")
    note = f"{old} is on another branch, so the range starts at {short(start)}, where that forks."
    return CommitGraph(start, end, commits), [note] * (start != first)


def _commits(root: str, start: str, end: str) -> dict[str, CommitNode]:
    tags = defaultdict(list)
    layout = "--format=%(refname:lstrip=2) %(objectname) %(*objectname)"
    for line in _text(git(root, "for-each-ref", layout, "refs/tags")).splitlines():
        name, *_, commit = line.split()
        tags[commit].append(name)
    listing = (
        "rev-list",
        "--reverse",
        "--topo-order",
        "--encoding=UTF-8",
        "--format=%H%x00%P%x00%cs%x00%s",
    )
    lines = [git(root, *listing, *which, "--") for which in (("-1", start), (end, f"^{start}"))]
    rows = (line.split("\0", 3) for line in _text("\n".join(lines)).split("\n") if "\0" in line)
    return {
        name: CommitNode(parents.split(), subject, date, tags[name])
        for name, parents, date, subject in rows
    }


def _text(printed: str) -> str:
    return os.fsencode(printed).decode(errors="replace")
