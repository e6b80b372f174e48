"""Git repositories and interpreters for tests, made without reaching any package index."""

import site
import subprocess
import sys
import venv
from pathlib import Path


def git(directory, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", directory, *identity, "-c", "commit.gpgsign=false", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def commit_all(directory):
    if not (directory / ".git").exists():
        git(directory, "init", "--quiet")
    git(directory, "add", "--all")
    git(directory, "commit", "--quiet", "--message", "A change")


def sibling_environment(directory):
    """A new virtual environment that sees this one's packages. Gives its Python and its site."""
    venv.create(directory, symlinks=True)
    packages = directory / "lib" / f"python3.{sys.version_info.minor}" / "site-packages"
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()) + "\n")
    return Path(directory, "bin", "python"), packages
