"""Applies a request's choices to a manifest: the part to measure, and until when."""

from collections.abc import Container, Sequence
from decimal import Decimal
from typing import Any, TypeVar

from msgspec.structs import replace

from metewand_daemon.errors import UsageError
from metewand_daemon.planning.declarations import compose
from metewand_daemon.planning.faults import suggestion
from metewand_daemon.planning.manifest import ExecutionPolicy, Experiment, Manifest, Overrides
from metewand_daemon.planning.plan import select_experiments
from metewand_daemon.protocol.run_request import RunRequest
from metewand_worker.values.fields import show

Layer = TypeVar("Layer", bound=Overrides)


def apply_request(
    manifest: Manifest, request: RunRequest, undecided: Container[str] = ()
) -> Manifest:
    """Gives the manifest that the user would have written for this request.

    Against a revision, the `undecided` experiments are measured in paired order until sure.
    """
    selected = {it.name: it for it in select_experiments(manifest, request.experiments)}
    chosen = _narrowed(list(selected.values()), request)
    policies = dict(manifest.execution_policies)
    for name, experiment in chosen.items():
        policy, count = policies[experiment.execution_policy], request.repetitions
        obstacle = _obstacle_to_pairing(policy)
        if count == "auto" and obstacle:
            raise UsageError(
                f"--repetitions auto needs paired order, which can't go with the {obstacle} of "
                f"the experiment {show(name)}. Give a number."
            )
        is_ours_to_design = name in undecided and request.against is not None and not obstacle
        changes: dict[str, Any] = {}
        if count or is_ours_to_design:
            changes["measurement_repetitions"] = count or "auto"
        if (count == "auto" or is_ours_to_design) and policy.run_order != "paired":
            paired = replace(policy, run_order="paired")
            changes["execution_policy"] = _add(policies, experiment.execution_policy, paired)
        if request.precision:
            changes["precision"] = f"{Decimal(repr(request.precision)).scaleb(2):f}%"
        chosen[name] = replace(experiment, **changes)
    is_auto = any(it.measurement_repetitions == "auto" for it in chosen.values())
    for option, value in ("--precision", request.precision), ("--budget", request.budget):
        if value and not is_auto:
            raise UsageError(
                f"{option} says when to stop measuring, but the number of repetitions is fixed. "
                "Use `--repetitions auto`."
            )
    experiments = [
        chosen.get(it.name, it)
        for it in manifest.experiments
        if it.name in chosen or it.name not in selected
    ]
    return replace(manifest, execution_policies=policies, experiments=experiments)


def undecided_experiments(manifest: Manifest, document: dict[str, Any]) -> set[str]:
    """Names the experiments for which a document states no repetitions, and no order but paired."""
    written = (document.get("execution-policies") or {}).values()
    policies = zip(manifest.execution_policies, written, strict=False)  # the default comes last
    ordered = {name for name, it in policies if (it or {}).get("run-order", "paired") != "paired"}
    return {
        experiment.name
        for experiment, stated in zip(
            manifest.experiments, document.get("experiments") or (), strict=False
        )
        if "measurement-repetitions" not in stated and experiment.execution_policy not in ordered
    }


def _narrowed(experiments: list[Experiment], request: RunRequest) -> dict[str, Experiment]:
    """Cuts experiments down to the datasets and implementations asked for, and drops empty ones."""
    datasets = _wanted(request.datasets, [it.datasets for it in experiments], "dataset")
    implementations = _wanted(
        request.implementations, [it.implementations for it in experiments], "implementation"
    )

    def narrow(layer: Layer) -> Layer:
        return replace(
            layer,
            dataset_parameters=_only(datasets, layer.dataset_parameters),
            implementation_parameters=_only(implementations, layer.implementation_parameters),
        )

    parts = {}
    for experiment in experiments:
        part = replace(
            narrow(experiment),
            cases=[*map(narrow, experiment.cases)],
            datasets=[it for it in experiment.datasets if it in datasets],
            implementations=[it for it in experiment.implementations if it in implementations],
        )
        if part.datasets and part.implementations:
            parts[part.name] = part
        elif request.experiments:
            raise UsageError(
                f"--dataset and --implementation leave nothing of the experiment {show(part.name)}."
            )
    if not parts:
        raise UsageError("No experiment has both such a dataset and such an implementation.")
    return parts


def _wanted(names: Sequence[str], lists: list[list[str]], noun: str) -> set[str]:
    known = dict.fromkeys(name for each in lists for name in each)
    names = [name if name in known else compose(name) for name in names]
    for name in names:
        if name not in known:
            raise UsageError(
                f"No experiment of this run has the {noun} {show(name)}. {suggestion(name, known)}"
            )
    return set(names or known)


def _only(names: Container[str], overrides: dict[str, Any]) -> dict[str, Any]:
    return {name: values for name, values in overrides.items() if name in names}


def _obstacle_to_pairing(policy: ExecutionPolicy) -> str | None:
    if policy.max_concurrency > 1:
        return f"`max-concurrency: {policy.max_concurrency}`"
    return "`timing-scope: cold_end_to_end`" if policy.timing_scope == "cold_end_to_end" else None


def _add(policies: dict[str, ExecutionPolicy], name: str, policy: ExecutionPolicy) -> str:
    """Adds a changed policy under a name of its own, since others may still use the original."""
    while policies.setdefault(name, policy) != policy:
        name += " (paired)"
    return name
