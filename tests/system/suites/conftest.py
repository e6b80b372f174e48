import json
from collections import defaultdict

import pytest


@pytest.fixture
def measure(farm):
    """Runs some rounds, and gives each benchmark's attempts."""

    def run(*words, status=0, rounds=2):
        done = farm.cli("run", "--output=json", f"--repetitions={rounds}", *words, status=status)
        attempts = defaultdict(list)
        for attempt in farm.client().job(json.loads(done.stdout)["data"]["job"]).attempts():
            attempts[attempt.implementation].append(attempt)
        return dict(attempts)

    return run


@pytest.fixture
def log(farm):
    """A file for a suite's notes, which it finds by a variable of its caller's."""
    farm.variables["SUITE_LOG"] = str(path := farm.root / "log")
    farm.write(
        "notes.py",
        """
        import os

        def note(text):
            with open(os.environ["SUITE_LOG"], "a") as file:
                print(text, file=file)
        """,
    )
    return lambda: path.read_text().splitlines()
