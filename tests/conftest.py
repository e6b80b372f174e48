import os
import signal

import pytest

from tests.harness import Farm

# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# And under `make test`, their own `make` would take itself for a sub-make.
os.environ.pop("MAKELEVEL", None)
os.environ.pop("MAKEFLAGS", None)
# The tests' daemons must take their own locks, even if `metewand exec` runs the tests.
os.environ["METEWAND_INSIDE_DAEMON"] = ""


@pytest.fixture(autouse=True)
def no_daemon_but_the_tests_own(monkeypatch, tmp_path_factory):
    for name in os.environ:
        if name.startswith("METEWAND_") and name not in (
            "METEWAND_VECTORS",
            "METEWAND_INSIDE_DAEMON",
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("METEWAND_STATE_DIR", str(tmp_path_factory.getbasetemp() / "unused-state"))


@pytest.fixture
def farm(tmp_path, monkeypatch):
    """The test itself is a user too: it stands in the project, with the farm's variables."""
    farm = Farm(tmp_path)
    for name, value in farm.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(farm.project)
    yield farm
    farm.close()
