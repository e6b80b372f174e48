import json
import sys
from pathlib import Path


def test_a_short_soak_finds_no_fault(farm):
    soak = [sys.executable, "-m", "benchmarks.soak"]
    done = farm.cli("--kills", 8, "--tasks", 400, program=soak, cwd=Path(__file__).parents[3])
    figures = json.loads(done.stdout)
    assert figures["faults"] == []
    assert set(figures["kills"]) == {"daemon", "worker", "client"}
    assert figures["acknowledgements"] > 0
