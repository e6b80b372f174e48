"""The built package works away from the checkout. Its dependencies are this environment's."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.repositories import commit_all, sibling_environment

CHECKOUT = Path(__file__).parents[2]
OFFLINE = "--quiet", "--no-deps", "--no-index", "--no-build-isolation"


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_the_starter_benchmark(farm, route):
    source = farm.root / "source"
    for package in ("metewand_daemon", "metewand_worker"):
        shutil.copytree(CHECKOUT / package, source / package, ignore=lambda *_: ["__pycache__"])
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    if route == "wheel":
        pip = [sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", farm.root, source]
        subprocess.run(pip, check=True)
        (requirement,) = farm.root.glob("*.whl")
    else:
        commit_all(source)
        requirement = f"git+{source.as_uri()}"
    python, packages = sibling_environment(farm.root / "venv")
    pip = [python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", requirement]
    subprocess.run(pip, check=True)
    shutil.rmtree(source)

    metewand = [python.with_name("metewand")]
    farm.cli("init", program=metewand)
    assert farm.json("run", "--repetitions", 1, program=metewand)["state"] == "succeeded"
    farm.cli("report", "--destination", "report.html", program=metewand)
    where = "import metewand_daemon; print(metewand_daemon.__file__)"
    assert farm.cli("-c", where, program=[python]).stdout.startswith(str(packages))
