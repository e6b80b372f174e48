import json
import sys
from pathlib import Path


def test_a_short_soak_with_every_kind_of_fault_finds_nothing(farm):
    soak = [sys.executable, "-m", "benchmarks.soak"]
    done = farm.cli("--faults", 12, "--tasks", 400, program=soak, cwd=Path(__file__).parents[3])
    figures = json.loads(done.stdout)
    assert figures["findings"] == {"lost": 0, "doubled": 0, "left": 0, "wrong": 0}
    assert set(figures["faults"]) == {
        *("total", "kill_daemon", "kill_worker", "kill_client", "suspend_daemon"),
        *("delete_locks", "delete_machine_lock", "delete_sockets", "delete_scratch"),
    }
    assert figures["acknowledgements"] > 0
