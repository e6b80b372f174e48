"""A small benchmark for the planning tests, as text and as data."""

import json

from metewand_daemon.planning.document import parse
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.planning.identities import artifact_id, dataset_instance_id
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.planning.reader import read_manifest
from metewand_daemon.planning.schedule import schedule

TEXT = """\
version: 1
name: search
datasets:
  words:
    function: bench.py:generate
    parameters:
      count: {type: integer, minimum: 1, grid: [10, 20]}
problems:
  find:
    parameters:
      share: {type: number, default: 0.5}
    result: {places: {type: array, items: integer}}
    metrics: {missed: integer}
    evaluator: {function: bench.py:evaluate}
implementations:
  scan: {function: bench.py:scan}
  index:
    function: bench.py:Index
    parameters:
      width: {type: integer, default: 4}
execution-policies:
  quiet:
    run-order: randomized
    warmup-runs: 2
experiments:
  - name: main
    problem: find
    datasets: [words]
    implementations: [scan, index]
    implementation-parameters: {index: {width: {grid: [2, 8]}}}
    execution-policy: quiet
    measurement-repetitions: 3
    seed: 11
"""

REMOVE = object()


def edited(old, new, text=TEXT):
    assert text.count(old) == 1
    return text.replace(old, new)


def read(directory, content=TEXT):
    (directory / "bench.py").touch()
    path = directory / "metewand.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_manifest(path)


def document(changes=None):
    """The benchmark as data. A change's key is a dotted path, where `main` is the experiment."""
    root = parse(TEXT.encode()).value
    for path, value in (changes or {}).items():
        *parents, last = path.split(".")
        target = root
        for key in parents:
            target = root["experiments"][0] if key == "main" else target.setdefault(key, {})
        if value is REMOVE:
            del target[last]
        else:
            target[last] = value
    return root


def manifest(changes=None):
    return decode_manifest(json.dumps(document(changes)).encode())


def experiment(changes=None):
    return next(each for each in make_plan(manifest(changes)).experiments if each.name == "main")


def slots(changes=None, data="00"):
    planned = experiment(changes)
    configurations = {candidate.dataset_configuration for candidate in planned.candidates}
    artifact = artifact_id(data, {})
    return schedule(planned, {key: dataset_instance_id(artifact, key) for key in configurations})
