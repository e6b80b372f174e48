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


SABOTAGE = """
import collections, json, pathlib, subprocess, sys
from benchmarks.soak import audit
from benchmarks.soak.rig import Rig

with Rig(pathlib.Path(sys.argv[1])) as rig:
    (rig.root / "ledger").write_text('{"job": "1", "state": "succeeded"}')
    (rig.root / "starts").write_text("twice\\ntwice\\nonce\\n")
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    audit.run(rig, [], collections.Counter())
print(json.dumps({kind: len(found) for kind, found in rig.findings.items()}))
"""


def test_the_audit_finds_a_lost_job_a_doubled_task_and_a_leftover_process(farm):
    python = [sys.executable, "-c", SABOTAGE]
    done = farm.cli(farm.root / "soak", program=python, cwd=Path(__file__).parents[3])
    assert json.loads(done.stdout) == {"lost": 1, "doubled": 1, "left": 1, "wrong": 0}
