"""Builds a `Manifest` from plain data, and checks the rules that tie one entry to another."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any

from msgspec.structs import replace

from metewand_daemon.planning.commands import BUILT_IN, placeholders
from metewand_daemon.planning.conversion import Spelling, check_canonical, convert, manifest_type
from metewand_daemon.planning.declarations import compose, require_fit, typed_grid, typed_value
from metewand_daemon.planning.expansion import Axes, Selection, measured_slots, selections
from metewand_daemon.planning.faults import Fault, KeyPath, require_key, require_name, spell, wrong
from metewand_daemon.planning.identities import canonical
from metewand_daemon.planning.limits import MAX_MEASURED_SLOTS, MAX_NESTING
from metewand_daemon.planning.manifest import (
    DEFAULT_ENVIRONMENT,
    DEFAULT_EXECUTION_POLICY,
    DEFAULT_OBSERVATION_POLICY,
    Dataset,
    EnvironmentEntry,
    Evaluator,
    ExecutionPolicy,
    Experiment,
    Implementation,
    Manifest,
    ObservationPolicy,
    Override,
    Overrides,
    Parameter,
    Problem,
)
from metewand_daemon.planning.short_form import NO_DATASET, filled_in, is_short
from metewand_worker.values.fields import record_mismatch, show


def build_manifest(
    document: Any, spelling: Spelling | None = None, max_nesting: int = MAX_NESTING
) -> Manifest:
    """Converts and checks a document, without looking at any file. Raises the first `Fault`."""
    check_canonical(document, max_nesting)
    if is_short(document):
        return _build_short(document, spelling, max_nesting)
    manifest: Manifest = convert(document, manifest_type(), (), spelling)
    manifest.environments.setdefault(DEFAULT_ENVIRONMENT, EnvironmentEntry())
    manifest.execution_policies.setdefault(DEFAULT_EXECUTION_POLICY, ExecutionPolicy())
    manifest.observation_policies.setdefault(DEFAULT_OBSERVATION_POLICY, ObservationPolicy())

    for path, entry in code_entries(manifest):
        require_name(
            entry.environment, manifest.environments, (*path, "environment"), "environment"
        )
        if isinstance(entry, Dataset) and not (entry.function or entry.files or NO_DATASET in path):
            raise wrong(path, 'needs "function", "files" or both.')
        if isinstance(entry, Implementation):
            _check_implementation(entry, path)
    for name, problem in manifest.problems.items():
        _check_problem(manifest, problem, ("problems", name))
    for name, environment in manifest.environments.items():
        for key in ("project", "lockfile", "groups", "extras"):
            if getattr(environment, key) and environment.kind != "uv":
                raise wrong(("environments", name, key), "needs `kind: uv` beside it.")
    for name, policy in manifest.execution_policies.items():
        _check_policy(policy, ("execution-policies", name))

    names = [experiment.name for experiment in manifest.experiments]
    _require_distinct(names, ("experiments",), "Give each experiment its own name.")
    if manifest.default_experiment is not None:
        require_name(manifest.default_experiment, names, ("default-experiment",), "experiment")
    for index, experiment in enumerate(manifest.experiments):
        _check_experiment(manifest, experiment, ("experiments", index))
    # Last, because it alone expands anything, and every count is now known to be within bounds.
    for index, experiment in enumerate(manifest.experiments):
        _check_cases_differ(manifest, experiment, ("experiments", index))
    return manifest


def _build_short(document: Any, spelling: Spelling | None, max_nesting: int) -> Manifest:
    """Builds a manifest without `experiments`, whose errors can't point to the one it is given."""

    def spelled(path: KeyPath) -> str:
        return spelling(("name",) if path[0] == "experiments" else path) if spelling else ""

    try:
        return build_manifest(filled_in(document), spelling and spelled, max_nesting)
    except Fault as fault:
        if fault.path[:1] != ("experiments",):
            raise
        text = str(fault).replace("experiments[0]", 'the experiment that "experiments" defaults to')
        raise Fault((), text) from None


def code_entries(
    manifest: Manifest,
) -> Iterator[tuple[KeyPath, Dataset | Evaluator | Implementation]]:
    """Yields every entry that can name a function, sources and an environment."""
    for name, dataset in manifest.datasets.items():
        yield ("datasets", name), dataset
    for name, problem in manifest.problems.items():
        if problem.evaluator:
            yield ("problems", name, "evaluator"), problem.evaluator
    for name, implementation in manifest.implementations.items():
        yield ("implementations", name), implementation


def _require_distinct(names: list[str], path: KeyPath, advice: str) -> None:
    first: dict[str, int] = {}
    for index, name in enumerate(names):
        if first.setdefault(name, index) != index:
            raise Fault((*path, index), f"{spell(path)} has {show(name)} twice. {advice}")


def _check_implementation(entry: Implementation, path: KeyPath) -> None:
    if bool(entry.function) == bool(entry.command):
        raise wrong(path, 'needs either "function" or "command".')
    if entry.function and entry.prepare:
        raise wrong((*path, "prepare"), "is for commands. A class can have a `prepare` method.")
    if entry.command and entry.loops != 1:
        raise wrong((*path, "loops"), "is for functions: a command starts anew every time.")


def _check_commands(manifest: Manifest, experiment: Experiment) -> None:
    """Checks that each placeholder means one thing, on each of the experiment's datasets."""
    problem = manifest.problems[experiment.problem]
    for name, dataset in itertools.product(experiment.implementations, experiment.datasets):
        entry = manifest.implementations[name]
        known = [*BUILT_IN, *entry.parameters, *problem.parameters]
        known += manifest.datasets[dataset].parameters
        if entry.command and problem.result is not None:
            raise wrong(
                ("problems", experiment.problem, "result"),
                f"can't describe the command {show(name)}, whose result is always its exit "
                "status and output. Remove it.",
            )
        for key, words in ("command", entry.command), ("prepare", entry.prepare):
            for index, word in enumerate(words or ()):
                here = ("implementations", name, key, index)
                for placeholder in placeholders(word):
                    require_name(placeholder, known, here, "placeholder")
                    if known.count(placeholder) > 1:
                        raise wrong(here, f"has {{{placeholder}}}, which names two things here.")


def _check_problem(manifest: Manifest, problem: Problem, path: KeyPath) -> None:
    for key, present in ("metrics", problem.metrics), ("reference-cases", problem.reference_cases):
        if present and not problem.evaluator:
            raise wrong((*path, key), 'needs an "evaluator" beside it, to compute the metrics.')
    for index, case in enumerate(problem.reference_cases):
        here = (*path, "reference-cases", index)
        if isinstance(case.dataset, str) and compose(case.dataset) in manifest.datasets:
            case = problem.reference_cases[index] = replace(case, dataset=compose(case.dataset))
        if problem.result is not None and case.expected_verdict != "invalid":
            place = (*here, "result")
            if sentence := record_mismatch(case.result, problem.result, spell(place)):
                raise Fault(place, f"{sentence}.")
        if problem.metrics is not None:
            for name, value in case.expected_metrics.items():
                require_key(name, problem.metrics, (*here, "expected-metrics"), "metric")
                require_fit(value, problem.metrics[name], (*here, "expected-metrics", name))
        if isinstance(case.dataset, str) and case.dataset in manifest.datasets:
            for name, parameter in manifest.datasets[case.dataset].parameters.items():
                if not parameter.keys() & {"default", "grid", "optional"}:
                    raise wrong(
                        (*here, "dataset"),
                        f"names a dataset whose parameter {show(name)} has no default or grid. "
                        "Give it one, or write the data here.",
                    )


def _check_policy(policy: ExecutionPolicy, path: KeyPath) -> None:
    is_paired = policy.run_order == "paired"
    if is_paired and policy.max_concurrency > 1:
        raise wrong(
            (*path, "max-concurrency"),
            "can't go with paired order, in which only one process runs at a time. Remove it, or "
            "choose `run-order: randomized`.",
        )
    if policy.timing_scope != "cold_end_to_end":
        return
    if is_paired:
        raise wrong(
            (*path, "run-order"),
            "is paired, whose processes stay alive, but the timing scope cold_end_to_end times a "
            "new process from its start. Choose `run-order: randomized`.",
        )
    for key, warm in ("worker-reuse", policy.worker_reuse), ("warmup-runs", policy.warmup_runs):
        if warm:
            raise wrong(
                (*path, key),
                "can't go with the timing scope cold_end_to_end, which times a new process from "
                "its start. Remove it, or choose another scope.",
            )


def _check_experiment(manifest: Manifest, experiment: Experiment, path: KeyPath) -> None:
    _check_references(manifest, experiment, path)
    _check_timing_scope(manifest, experiment, path)
    _check_stopping(manifest, experiment, path)
    _check_commands(manifest, experiment)
    cases = experiment.cases
    _require_distinct([case.name for case in cases], (*path, "cases"), "Rename one of the cases.")
    _check_overrides(manifest, experiment, experiment, path)
    for index, case in enumerate(cases):
        _check_overrides(manifest, experiment, case, (*path, "cases", index))

    if (count := measured_slots(manifest, experiment)) > MAX_MEASURED_SLOTS:
        spelled = f"{count:,}" if count < 10**18 else "more than 10^18"
        raise wrong(
            path,
            f"has {spelled} measured slots, past the limit of {MAX_MEASURED_SLOTS:,} in a run. "
            "Narrow its grids or lower its repetitions.",
        )
    for index, selection in enumerate(selections(manifest, experiment)):
        _check_complete(manifest, experiment, selection, (*path, "cases", index) if cases else path)


def _check_references(manifest: Manifest, experiment: Experiment, path: KeyPath) -> None:
    single: list[tuple[str, str, Collection[str]]] = [
        ("problem", experiment.problem, manifest.problems),
        ("execution-policy", experiment.execution_policy, manifest.execution_policies),
        ("observation-policy", experiment.observation_policy, manifest.observation_policies),
    ]
    for key, name, known in single:
        require_name(name, known, (*path, key), key.replace("-", " "))
    listed: list[tuple[str, list[str], Collection[str]]] = [
        ("datasets", experiment.datasets, manifest.datasets),
        ("implementations", experiment.implementations, manifest.implementations),
    ]
    for key, names, known in listed:
        for index, name in enumerate(names):
            require_name(name, known, (*path, key, index), key.removesuffix("s"))
        _require_distinct(names, (*path, key), "That would give identical candidates.")


def _check_stopping(manifest: Manifest, experiment: Experiment, path: KeyPath) -> None:
    policy = manifest.execution_policies[experiment.execution_policy]
    if experiment.measurement_repetitions == "auto" and policy.run_order != "paired":
        raise wrong(
            (*path, "measurement-repetitions"),
            "is auto, which adds rounds of paired order. Give the execution policy "
            f"{show(experiment.execution_policy)} `run-order: paired`, or write a number.",
        )


def _check_timing_scope(manifest: Manifest, experiment: Experiment, path: KeyPath) -> None:
    scope = manifest.execution_policies[experiment.execution_policy].timing_scope
    allowed = manifest.problems[experiment.problem].allowed_timing_scopes
    if scope not in allowed:
        key = spell(("problems", experiment.problem, "allowed-timing-scopes"))
        raise Fault(
            (*path, "execution-policy"),
            f"{spell(path)} has the timing scope {scope}, but its problem allows only "
            f"{', '.join(allowed)}. Add the scope to {key}, or choose another.",
        )


def _check_overrides(
    manifest: Manifest, experiment: Experiment, layer: Overrides, path: KeyPath
) -> None:
    """Checks each override against its declaration, and gives its values their declared types."""
    problem = manifest.problems[experiment.problem]
    _check_values(layer.problem_parameters, problem.parameters, (*path, "problem-parameters"))
    for name, overrides in layer.dataset_parameters.items():
        here = (*path, "dataset-parameters")
        _require_selected(name, experiment.datasets, manifest.datasets, here, "dataset")
        _check_values(overrides, manifest.datasets[name].parameters, (*here, name))
    for name, overrides in layer.implementation_parameters.items():
        here = (*path, "implementation-parameters")
        declared = manifest.implementations
        _require_selected(name, experiment.implementations, declared, here, "implementation")
        _check_values(overrides, declared[name].parameters, (*here, name))


def _require_selected(
    name: str, selected: list[str], declared: Collection[str], path: KeyPath, noun: str
) -> None:
    if name in declared and name not in selected:
        raise wrong(
            (*path, name),
            f'would have no effect: {show(name)} is not among the experiment\'s "{noun}s". '
            "Add it there, or remove this.",
        )
    require_key(name, selected, path, noun)


def _check_values(
    overrides: dict[str, Override], declared: dict[str, Parameter], path: KeyPath
) -> None:
    for name, override in overrides.items():
        require_key(name, declared, path, "parameter")
        if "grid" in override:
            override["grid"] = typed_grid(override["grid"], declared[name], (*path, name, "grid"))
        else:
            override["value"] = typed_value(override["value"], declared[name], (*path, name))


def _check_complete(
    manifest: Manifest, experiment: Experiment, selection: Selection, path: KeyPath
) -> None:
    def require_values(axes: Axes, declared: dict[str, Parameter], *override: str) -> None:
        for name, parameter in declared.items():
            if name not in axes and not parameter.get("optional"):
                raise wrong(
                    path,
                    f"has no value for the parameter {show(name)}. Set "
                    f'{spell((*override, name))}, or declare a "default" or a "grid".',
                )

    for name, axes in selection.datasets.items():
        require_values(axes, manifest.datasets[name].parameters, "dataset-parameters", name)
    problem = manifest.problems[experiment.problem]
    require_values(selection.problem, problem.parameters, "problem-parameters")
    for name, axes in selection.implementations.items():
        declared = manifest.implementations[name].parameters
        require_values(axes, declared, "implementation-parameters", name)


def _check_cases_differ(manifest: Manifest, experiment: Experiment, path: KeyPath) -> None:
    """Refuses two cases that hold the same candidate. Lists and grids have no repeats."""
    if len(experiment.cases) < 2:
        return
    owners: dict[tuple[Any, ...], int] = {}
    for index, selection in enumerate(selections(manifest, experiment)):
        for candidate in itertools.product(
            _choices(selection.datasets),
            _choices({experiment.problem: selection.problem}),
            _choices(selection.implementations),
        ):
            if (owner := owners.setdefault(candidate, index)) != index:
                dataset, _, implementation = candidate
                raise Fault(
                    (*path, "cases", index),
                    f"the cases {show(experiment.cases[owner].name)} and {show(selection.case)} of "
                    f"{spell(path)} have an identical candidate: {show(implementation[0])} on "
                    f"{show(dataset[0])}, with the same parameters. Make the cases differ for "
                    "it, or use a grid in place of cases.",
                )


def _choices(entries: dict[str, Axes]) -> Iterator[tuple[Any, ...]]:
    """Yields each configuration as a hashable key that starts with its entry's name."""
    for name, axes in entries.items():
        settings = ([(key, canonical(value)) for value in values] for key, values in axes.items())
        yield from itertools.product([name], *settings)
