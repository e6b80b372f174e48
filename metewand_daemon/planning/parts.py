"""Makes a part of a run: some blocks or rounds, which are measured as a run of their own."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from metewand_daemon.errors import UsageError
from metewand_daemon.planning.identities import artifact_id, dataset_instance_id
from metewand_daemon.planning.plan import ExperimentPlan, Plan
from metewand_daemon.protocol.jobs import BuiltDataset, Part, RunSetup, RunSpec
from metewand_daemon.protocol.records import Block

_PORTABLE_VARIABLES = ("_NUM_THREADS", "PYTHONHASHSEED")


def artifact_of(built: BuiltDataset) -> str:
    return artifact_id(built.data, {path: file.digest for path, file in built.files.items()})


def instances_of(setup: RunSetup | Part) -> dict[str, str]:
    """Maps each dataset configuration to the instance that was built for it."""
    return {
        configuration: dataset_instance_id(artifact_of(built), configuration)
        for configuration, built in setup.datasets.items()
    }


def require_blocks(plan: Plan) -> None:
    for experiment in plan.experiments:
        if experiment.policy.run_order == "sequential":
            raise UsageError(
                f'The experiment "{experiment.name}" runs in sequential order, one implementation '
                "after another. On a cluster that would compare machines, not implementations. "
                "Give it `run-order: randomized` or `paired`, which keep them together."
            )


def spec_for_part(
    spec: RunSpec,
    setup: RunSetup,
    experiments: Sequence[ExperimentPlan],
    blocks: Sequence[Block],
    rounds: Mapping[int, list[str]],
) -> RunSpec:
    """Cuts a spec down to what these blocks or rounds of the `experiments` need."""
    candidates = [candidate for each in experiments for candidate in each.candidates]
    if rounds:
        configurations = {candidate.dataset_configuration for candidate in candidates}
    else:
        wanted = {block.dataset_instance for block in blocks}
        configurations = {key for key, it in instances_of(setup).items() if it in wanted}
    datasets = {key: setup.datasets[key] for key in sorted(configurations)}
    used = {it.dataset for it in candidates if it.dataset_configuration in configurations}
    names = {candidate.implementation for candidate in candidates}
    problems = {candidate.problem for candidate in candidates}
    return replace(
        spec,
        cluster=None,
        part=Part(blocks=list(blocks), rounds=dict(rounds), datasets=datasets, loops=setup.loops),
        experiments=[each.name for each in experiments],
        generators={},
        dataset_files={name: it for name, it in spec.dataset_files.items() if name in used},
        implementations={name: spec.implementations[name] for name in sorted(names)},
        evaluators={name: code for name, code in spec.evaluators.items() if name in problems},
    )


def portable(spec: RunSpec) -> RunSpec:
    """Leaves this machine's own settings out of a spec that another is to run."""
    return replace(
        spec,
        interpreters={
            name: replace(each, python=each.python if each.is_named else None)
            for name, each in spec.interpreters.items()
        },
        variables={
            name: value
            for name, value in spec.variables.items()
            if name.endswith(_PORTABLE_VARIABLES)
        },
    )
