"""Which commit `--against` means, and how it is read from clones that lack parts."""

import shlex
import subprocess
from pathlib import Path

import pytest

from metewand_daemon.client.revisions import exported, resolve
from metewand_daemon.errors import SetupError, UsageError
from tests.repositories import commit_all, git
from tests.worker.snapshot_runner import write


@pytest.fixture
def origin(tmp_path):
    """Its branch `main` has five files that say "old", and `topic`, checked out, says "new"."""
    origin = tmp_path / "origin"
    for version, branch in ("old", ["branch", "-M", "main"]), ("new", None):
        commit_all(write(origin, {f"{n}.py": f"{version} {n}" for n in range(5)}))
        if branch:
            git(origin, *branch)
            git(origin, "checkout", "-b", "topic")
    git(origin, "config", "uploadpack.allowFilter", "true")
    return origin


def text_at(repository, revision, file="0.py"):
    with exported(str(repository), resolve(str(repository), revision)) as view:
        return Path(view.locate(f"{repository}/{file}")).read_text()


def test_a_blobless_clone_without_the_branch_finds_it_and_fetches_once(origin, tmp_path):
    git(tmp_path, "clone", "--filter=blob:none", origin.as_uri(), "clone")
    packs = tmp_path / "clone/.git/objects/pack"
    before = len(list(packs.glob("*.pack")))
    assert text_at(tmp_path / "clone", "main") == text_at(tmp_path / "clone", "main~0") == "old 0"
    assert len(list(packs.glob("*.pack"))) == before + 1
    assert git(tmp_path / "clone", "status", "--porcelain") == ""


def test_a_name_that_is_a_tag_and_a_branch_is_refused_with_both_spellings(origin):
    git(origin, "tag", "main", "topic")
    with pytest.raises(UsageError, match="Write refs/tags/main or refs/heads/main"):
        text_at(origin, "main")
    with pytest.raises(UsageError, match="ambiguous"):
        text_at(origin, "main^0")
    assert text_at(origin, "refs/heads/main") == "old 0"
    assert text_at(origin, "refs/tags/main") == "new 0"


def test_a_shallow_submodule_is_named_with_the_command_that_completes_it(origin, tmp_path):
    outer = write(tmp_path / "outer", {"a.py": ""})
    commit_all(outer)
    git(outer, "clone", "--depth=1", origin.as_uri(), "vendor")
    old = git(origin, "rev-parse", "main").strip()
    git(outer, "update-index", "--add", "--cacheinfo", f"160000,{old},vendor")
    git(outer, "commit", "--message", "Pin the old version")
    with pytest.raises(SetupError, match="The submodule vendor") as refusal:
        text_at(outer, "HEAD", "vendor/0.py")
    subprocess.run(shlex.split(str(refusal.value).split("`")[1]), check=True, capture_output=True)
    assert text_at(outer, "HEAD", "vendor/0.py") == "old 0"


def test_a_shallow_detached_clone_is_told_what_to_fetch_for_a_merge_base(origin, tmp_path):
    git(origin, "checkout", "main")
    commit_all(write(origin, {"0.py": "later"}))
    git(tmp_path, "clone", "--depth=1", "--branch=topic", origin.as_uri(), "clone")
    clone = tmp_path / "clone"
    git(clone, "checkout", "--detach")

    def follow_advice(revision, problem):
        with pytest.raises(UsageError, match=problem) as refusal:
            text_at(clone, revision)
        git(clone, *shlex.split(str(refusal.value).split("`")[1])[1:])

    follow_advice("main", 'no revision "main"')
    assert text_at(clone, "main") == "later"
    follow_advice("main...", "too shallow")
    assert text_at(clone, "main...") == text_at(clone, "HEAD...origin/main") == "old 0"
    with pytest.raises(UsageError, match="is a range"):
        text_at(clone, "main..")
