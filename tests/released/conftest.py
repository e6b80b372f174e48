"""The last release, taken from git's history."""

import os
import subprocess
from pathlib import Path

import pytest

RELEASE = "9a710c14b6b2a823e9cf8c1dc47cf42c98351428"
CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A directory with the release's files."""
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"This checkout lacks the release, {RELEASE}: run `git fetch --unshallow`.")
    directory = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory
