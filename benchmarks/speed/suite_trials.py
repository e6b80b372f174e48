"""A gate on a real suite, beside the suite's own tool on both revisions."""

import os
import sys
import tarfile
from pathlib import Path

from benchmarks.speed.rig import BIN, command_seconds, metewand_seconds, own_daemon

_RELEASE = "cattrs==26.1.0"
_SELECTION = "bench/test_attrs_collections.py", "bench/test_primitives.py"


def gate():
    with own_daemon() as client:
        python = _check_out_cattrs()
        client.stop_daemon()  # as in CI, the gate has to start one
        options = "--against", "main", "--fail-if-slower", "5%", "--python", python
        ours = metewand_seconds("run", *_SELECTION, *options)
        theirs = sum(command_seconds(python, "-m", "pytest", *_SELECTION) for _ in range(2))
    return {"metewand": {"gate": ours}, "pytest-benchmark": {"gate": theirs}}


def _check_out_cattrs():
    """Enters a repository made from the source distribution, and returns its interpreter."""
    download = "download", "--no-deps", "--no-binary=cattrs", _RELEASE
    command_seconds(sys.executable, "-m", "pip", *download)
    [archive] = Path().glob("cattrs-*.tar.gz")
    with tarfile.open(archive) as sources:
        sources.extractall(filter="data")
    python = Path("venv/bin/python").absolute()
    command_seconds(BIN / "uv", "venv", "--python", sys.executable, "venv")
    os.chdir(archive.name.removesuffix(".tar.gz"))
    install = "install", "--compile-bytecode", "--python", python, "-e", ".", "pytest-benchmark"
    command_seconds(BIN / "uv", "pip", *install)
    git = "git", "-c", "user.name=metewand", "-c", "user.email=metewand@localhost"
    for step in (
        ("init", "-b", "main"),
        ("add", "--all"),
        ("commit", "--no-gpg-sign", "-m", _RELEASE),
    ):
        command_seconds(*git, *step)
    return python
