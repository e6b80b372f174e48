"""Expands a manifest's experiments into candidates. Nothing here depends on built data."""

import itertools
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from metewand_daemon.errors import LimitExceeded, UsageError
from metewand_daemon.planning.configurations import Configurations
from metewand_daemon.planning.declarations import compose
from metewand_daemon.planning.expansion import measured_slots, selections
from metewand_daemon.planning.faults import suggestion
from metewand_daemon.planning.identities import (
    candidate_id,
    canonical,
    identity,
    scheduling_seed,
    seed_record,
)
from metewand_daemon.planning.limits import MAX_MEASURED_SLOTS
from metewand_daemon.planning.manifest import (
    DEFAULT_PRECISION,
    ExecutionPolicy,
    Experiment,
    Manifest,
)
from metewand_daemon.protocol.records import Parameters, Seed
from metewand_daemon.quantities import parse_duration, parse_percent
from metewand_worker.values.fields import show


class Candidate(Struct, frozen=True, gc=False):
    """One implementation on one dataset and problem, with a value for every parameter."""

    id: str
    case: str | None
    dataset: str
    problem: str
    implementation: str
    parameters: Parameters  # its dicts are shared between candidates: read them only
    dataset_configuration: str
    problem_configuration: str
    implementation_configuration: str
    implementation_definition: str
    dataset_seed: Seed


class ExperimentPlan(Struct, frozen=True, kw_only=True):
    name: str
    seed: int
    scheduling_seed: Seed
    policy: ExecutionPolicy
    policy_id: str
    policy_record: dict[str, Any]  # with `id`
    observation_policy: str
    implementation_repetitions: int
    measurement_repetitions: int | Literal["auto"]
    precision: float  # as a share
    budget: float | None  # in seconds
    measured_slots: int  # with `auto`, those of one round
    warmup_slots: int
    candidates: list[Candidate]


class Plan(Struct, frozen=True):
    benchmark: str
    manifest_hash: str
    experiments: list[ExperimentPlan]


class Entries(NamedTuple):
    """The names of some of a manifest's entries."""

    datasets: set[str]
    problems: set[str]
    implementations: set[str]


def entries_used(manifest: Manifest, plan: Plan | None) -> Entries:
    """Gives the entries that a plan uses, or without a plan all of them."""
    if plan is None:
        return Entries({*manifest.datasets}, {*manifest.problems}, {*manifest.implementations})
    used = [each for experiment in plan.experiments for each in experiment.candidates]
    return Entries(
        {each.dataset for each in used},
        {each.problem for each in used},
        {each.implementation for each in used},
    )


def select_experiments(manifest: Manifest, names: Sequence[str] = ()) -> list[Experiment]:
    """Picks the experiments named, else the default one, else all, in the manifest's order."""
    known = [experiment.name for experiment in manifest.experiments]
    names = [name if name in known else compose(name) for name in names]
    for name in names:
        if name not in known:
            raise UsageError(f"unknown experiment {show(name)}. {suggestion(name, known)}")
    wanted = set(names or ([manifest.default_experiment] if manifest.default_experiment else known))
    return [experiment for experiment in manifest.experiments if experiment.name in wanted]


def count_slots(manifest: Manifest, experiments: Sequence[str] = ()) -> int:
    """Counts the measured slots of a run without expanding it, and refuses one past the limit."""
    selected = select_experiments(manifest, experiments)
    count = sum(measured_slots(manifest, experiment) for experiment in selected)
    if count > MAX_MEASURED_SLOTS:
        raise LimitExceeded(
            f"these experiments have {count:,} measured slots, past the limit of "
            f"{MAX_MEASURED_SLOTS:,} in a run. Choose fewer with --experiment."
        )
    return count


def manifest_hash(manifest: Manifest) -> str:
    """Hashes the normal form. The keys of `auto` count only where they are set."""
    document = msgspec.to_builtins(manifest)
    for experiment, key in itertools.product(document["experiments"], ("precision", "budget")):
        if experiment[key] is None:
            del experiment[key]
    return sha256(canonical(document)).hexdigest()


def make_plan(manifest: Manifest, experiments: Sequence[str] = ()) -> Plan:
    count_slots(manifest, experiments)
    configurations = Configurations(manifest)
    planned = [
        _plan_experiment(manifest, experiment, configurations)
        for experiment in select_experiments(manifest, experiments)
    ]
    return Plan(manifest.name, manifest_hash(manifest), planned)


def describe(plan: Plan) -> dict[str, Any]:
    """Gives the result of the `plan` command, as plain data."""
    experiments = [
        {
            "name": experiment.name,
            "scheduling_seed": seed_record(experiment.scheduling_seed),
            "execution_policy": experiment.policy_record,
            "observation_policy": experiment.observation_policy,
            "implementation_repetitions": experiment.implementation_repetitions,
            "measurement_repetitions": experiment.measurement_repetitions,
            "measured_slots": experiment.measured_slots,
            "warmup_slots": experiment.warmup_slots,
            "candidates": msgspec.to_builtins(experiment.candidates),
        }
        for experiment in plan.experiments
    ]
    return {
        "benchmark": plan.benchmark,
        "manifest_hash": plan.manifest_hash,
        "experiments": experiments,
    }


def _plan_experiment(
    manifest: Manifest, experiment: Experiment, configurations: Configurations
) -> ExperimentPlan:
    policy = manifest.execution_policies[experiment.execution_policy]
    policy_record = {"name": experiment.execution_policy, **msgspec.structs.asdict(policy)}
    policy_id = identity("execution-policy", policy_record)
    observation = manifest.observation_policies[experiment.observation_policy]
    observation_id = identity(
        "observation-policy", {"kind": observation.kind, "name": experiment.observation_policy}
    )
    candidates = list(_candidates(manifest, experiment, configurations, policy_id, observation_id))
    specifications = len(candidates) * experiment.implementation_repetitions
    return ExperimentPlan(
        name=experiment.name,
        seed=experiment.seed,
        scheduling_seed=scheduling_seed(manifest.name, experiment.name, experiment.seed),
        policy=policy,
        policy_id=policy_id,
        policy_record={"id": policy_id, **policy_record},
        observation_policy=observation_id,
        implementation_repetitions=experiment.implementation_repetitions,
        measurement_repetitions=experiment.measurement_repetitions,
        precision=parse_percent(experiment.precision or DEFAULT_PRECISION),
        budget=parse_duration(experiment.budget) if experiment.budget else None,
        measured_slots=measured_slots(manifest, experiment),
        warmup_slots=specifications * policy.warmup_runs,
        candidates=candidates,
    )


def _candidates(
    manifest: Manifest,
    experiment: Experiment,
    configurations: Configurations,
    policy_id: str,
    observation_id: str,
) -> Iterator[Candidate]:
    for selection in selections(manifest, experiment):
        datasets = [
            configuration
            for name, axes in selection.datasets.items()
            for configuration in configurations.of_dataset(name, axes, experiment.seed)
        ]
        problems = configurations.of_problem(experiment.problem, selection.problem)
        implementations = [
            configuration
            for name, axes in selection.implementations.items()
            for configuration in configurations.of_implementation(name, axes)
        ]
        for dataset, problem, code in itertools.product(datasets, problems, implementations):
            yield Candidate(
                id=candidate_id(dataset.id, problem.id, code.id, policy_id, observation_id),
                case=selection.case,
                dataset=dataset.name,
                problem=problem.name,
                implementation=code.name,
                parameters=Parameters(dataset.parameters, problem.parameters, code.parameters),
                dataset_configuration=dataset.id,
                problem_configuration=problem.id,
                implementation_configuration=code.id,
                implementation_definition=code.definition,
                dataset_seed=dataset.seed,
            )
