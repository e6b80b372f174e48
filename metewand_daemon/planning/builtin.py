"""Writes the manifests behind `time`, `timeit`, `compare()` and `doctor --calibrate`."""

import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from metewand_daemon.planning.commands import escape
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.planning.manifest import Manifest
from metewand_daemon.planning.short_form import NO_DATASET, NO_PROBLEM, filled_in

STDIN_FILE = "stdin"
CALLER = "operator:call"  # stands in a manifest for the work that its run's `Code.call` gives

_WORKLOADS = "metewand_worker.measuring.workloads"
_RUNS_APART = 20


def distinct_names(texts: Iterable[str]) -> list[str]:
    """Makes a manifest's name of each text: one printable line in NFC, numbered if it repeats."""
    names: dict[str, None] = {}
    for number, text in enumerate(texts, 1):
        line = " ".join(unicodedata.normalize("NFC", text).split())
        name = "".join(it if it.isprintable() else ascii(it)[1:-1] for it in line)
        while not name or name in names:
            name = f"{name} #{number}".lstrip()
        names[name] = None
    return list(names)


def commands_manifest(
    sets: Sequence[Mapping[str, tuple[Sequence[str], Sequence[str]]]],
    has_stdin: bool,
    runs: int | None,
    warmup_runs: int,
) -> Manifest:
    """Describes a comparison of commands, which are given by name with their `prepare`.

    The commands of a set share their set-up. Sets can't take turns, since one's set-up may undo
    another's, so they follow each other with a fixed number of runs.
    """

    def spell(words: Sequence[str]) -> list[str] | None:
        return [escape(it.encode(errors="backslashreplace").decode()) for it in words] or None

    implementations = {
        name: {"command": spell(words), "prepare": spell(prepare)}
        for commands in sets
        for name, (words, prepare) in commands.items()
    }
    document = _document("time", implementations, [STDIN_FILE] * has_stdin)
    (policy,), (experiment,) = document["execution-policies"].values(), document["experiments"]
    policy["warmup-runs"] = warmup_runs
    experiment["measurement-repetitions"] = runs or ("auto" if len(sets) == 1 else _RUNS_APART)
    if len(sets) == len(implementations) > 1:
        policy["run-order"] = "sequential"
    elif len(sets) > 1:
        policy["run-order"] = "randomized"
        document["experiments"] = [
            experiment | {"name": f"set-up {number}", "implementations": list(commands)}
            for number, commands in enumerate(sets, 1)
        ]
    return _built(document)


def calls_manifest(
    title: str, names: Sequence[str], files: Sequence[str] = (), semantics: Any = None
) -> Manifest:
    """Describes a comparison of statements, or of functions whose arguments are in `files`."""
    document = _document(title, {name: {"function": CALLER} for name in names}, files)
    return _built(document | {"problems": {NO_PROBLEM: {"semantics": semantics}}})


def calibration_manifest() -> Manifest:
    same = {"function": f"{_WORKLOADS}:fixed_work"}
    return _built(_document("calibration", {"work": same, "the same work": same}, []))


def is_builtin(manifest: Manifest) -> bool:
    return manifest.name in ("time", "calibration") and NO_DATASET in manifest.datasets


def _document(name: str, implementations: dict[str, Any], files: Sequence[str]) -> dict[str, Any]:
    datasets = {NO_DATASET: {"files": files}}
    return filled_in(
        {"version": 1, "name": name, "datasets": datasets, "implementations": implementations}
    )


def _built(document: dict[str, Any]) -> Manifest:
    return decode_manifest(json.dumps(document).encode())
