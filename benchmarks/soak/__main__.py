"""Kills processes at random under a mixed load, audits the store, and then looks for leaks."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.soak import chaos, endurance
from benchmarks.soak.rig import Rig


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="metewand-soak-") as root:
        with Rig(Path(root, "chaos")) as first:
            figures = chaos.run(first, options.kills, options.seed)
        with Rig(Path(root, "endurance")) as second:
            figures |= endurance.run(second, options.tasks)
    faults = first.faults + second.faults
    print(json.dumps(figures | {"faults": faults}, indent=2))
    return bool(faults)


sys.exit(main())
