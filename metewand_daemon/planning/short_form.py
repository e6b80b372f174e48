"""Fills in what a manifest without `experiments` leaves out."""

from typing import Any

from metewand_daemon.planning.faults import wrong
from metewand_daemon.planning.manifest import DEFAULT_EXECUTION_POLICY

# The one dataset that may have neither a function nor files, and the problem that goes with it.
NO_DATASET, NO_PROBLEM = "this machine", "run"


def is_short(document: Any) -> bool:
    return isinstance(document, dict) and document.get("experiments") is None


def filled_in(document: dict[str, Any]) -> dict[str, Any]:
    """Adds an experiment that compares all implementations on all datasets, paired until sure.

    A section of the wrong shape is left as it is, for the conversion to refuse.
    """
    filled = dict(document)
    for key, name in (
        ("datasets", NO_DATASET),
        ("problems", NO_PROBLEM),
        ("execution-policies", DEFAULT_EXECUTION_POLICY),
    ):
        if filled.get(key) in (None, {}):
            filled[key] = {name: {}}
    if filled.get("implementations", ...) in (None, {}):
        raise wrong(("implementations",), "is empty. Add one, such as {function: bench.py:fast}.")

    def names(key: str) -> list[str]:
        return list(section) if isinstance(section := filled.get(key), dict) else [""]

    for key in ("problems", "execution-policies"):
        if len(names(key)) > 1:
            raise wrong((key,), 'has several entries. Add "experiments" to say where each is used.')
    (problem,), (policy,) = names("problems"), names("execution-policies")
    if policy and isinstance(stated := filled["execution-policies"][policy] or {}, dict):
        if stated.get("run-order") in ("sequential", "randomized"):
            raise wrong(
                ("execution-policies", policy, "run-order"),
                'needs "experiments" with their repetitions. Without them the order is paired.',
            )
        filled["execution-policies"] = {policy: {"run-order": "paired"} | stated}
    experiment = {
        "name": document.get("name"),
        "problem": problem,
        "datasets": names("datasets"),
        "implementations": names("implementations"),
        "execution-policy": policy,
        "measurement-repetitions": "auto",
    }
    return filled | {"experiments": [experiment]}
