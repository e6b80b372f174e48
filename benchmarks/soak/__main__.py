"""Inflicts random faults under a mixed load, audits the store, and then looks for leaks."""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.soak import chaos, endurance
from benchmarks.soak.rig import Rig


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    began = time.monotonic()
    figures = {
        "machine": f"{os.cpu_count()} CPUs, {platform.machine()}",
        "python": platform.python_version(),
        "seed": options.seed,
    }
    with tempfile.TemporaryDirectory(prefix="metewand-soak-") as root:
        with Rig(Path(root, "chaos")) as first:
            figures |= chaos.run(first, options.faults, options.seed)
        with Rig(Path(root, "endurance")) as second:
            figures["endurance"] = endurance.run(second, options.tasks)
    findings = {kind: found + second.findings[kind] for kind, found in first.findings.items()}
    figures["seconds"] = round(time.monotonic() - began)
    figures["findings"] = {kind: len(found) for kind, found in findings.items()}
    figures["first_findings"] = [each for found in findings.values() for each in found[:10]]
    print(json.dumps(figures, indent=2))
    return any(findings.values())


sys.exit(main())
