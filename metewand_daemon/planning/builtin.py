"""The manifests behind the commands that need none: `time` and `doctor --calibrate`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from metewand_daemon.planning.commands import escape
from metewand_daemon.planning.manifest import Manifest, decode_manifest

_YARDSTICK = "metewand_worker.yardstick"


def commands_manifest(
    commands: Mapping[str, Sequence[str]],
    prepare: Sequence[str] | None,
    runs: int,
    warmup_runs: int,
    variables: Mapping[str, str],
) -> Manifest:
    implementations = {
        name: {"command": [*map(escape, words)], "prepare": prepare and [*map(escape, prepare)]}
        for name, words in commands.items()
    }
    environments = {"default": {"environment-variables": dict(variables)}}
    return _comparison("time", implementations, runs, warmup_runs, environments=environments)


def calibration_manifest(runs: int) -> Manifest:
    same = {"function": f"{_YARDSTICK}:fixed_work"}
    return _comparison("calibration", {"work": same, "the same work": same}, runs, 1)


def _comparison(
    name: str, implementations: dict[str, Any], runs: int, warmup_runs: int, **rest: Any
) -> Manifest:
    experiment = {
        "name": name,
        "problem": "run",
        "datasets": ["this machine"],
        "implementations": list(implementations),
        "measurement-repetitions": runs,
    }
    document = {
        "version": 1,
        "name": name,
        "datasets": {"this machine": {"function": f"{_YARDSTICK}:no_data"}},
        "problems": {"run": {}},
        "implementations": implementations,
        "execution-policies": {"default": {"run-order": "randomized", "warmup-runs": warmup_runs}},
        "experiments": [experiment],
    }
    return decode_manifest(json.dumps(document | rest).encode())
