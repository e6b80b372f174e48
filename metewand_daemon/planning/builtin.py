"""Writes the manifests behind the commands that need none: `time` and `doctor --calibrate`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from metewand_daemon.planning.commands import escape
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.planning.manifest import Manifest

DATASET, STDIN_FILE = "this machine", "stdin"

_WORKLOADS = "metewand_worker.measuring.workloads"


def commands_manifest(
    commands: Mapping[str, Sequence[str]],
    prepare: Sequence[str] | None,
    has_stdin: bool,
    runs: int,
    warmup_runs: int,
) -> Manifest:
    """Describes a comparison of commands. What they read is its dataset's one file."""

    def spell(words: Sequence[str]) -> list[str]:
        return [escape(word.encode(errors="backslashreplace").decode()) for word in words]

    implementations = {
        name: {"command": spell(words), "prepare": prepare and spell(prepare)}
        for name, words in commands.items()
    }
    return _comparison("time", implementations, runs, warmup_runs, [STDIN_FILE] * has_stdin)


def calibration_manifest(runs: int) -> Manifest:
    same = {"function": f"{_WORKLOADS}:fixed_work"}
    return _comparison("calibration", {"work": same, "the same work": same}, runs, 1, [])


def is_builtin(manifest: Manifest) -> bool:
    return manifest.name in ("time", "calibration") and DATASET in manifest.datasets


def _comparison(
    name: str, implementations: dict[str, Any], runs: int, warmup_runs: int, files: list[str]
) -> Manifest:
    experiment = {
        "name": name,
        "problem": "run",
        "datasets": [DATASET],
        "implementations": list(implementations),
        "measurement-repetitions": runs,
    }
    document = {
        "version": 1,
        "name": name,
        "datasets": {DATASET: {"function": f"{_WORKLOADS}:no_data", "files": files}},
        "problems": {"run": {}},
        "implementations": implementations,
        "execution-policies": {"default": {"run-order": "randomized", "warmup-runs": warmup_runs}},
        "experiments": [experiment],
    }
    return decode_manifest(json.dumps(document).encode())
