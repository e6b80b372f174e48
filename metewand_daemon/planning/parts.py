"""Makes a part of a run: some blocks, which another machine measures as a run of its own."""

from collections.abc import Sequence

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
                "Give it `run-order: randomized`, whose blocks keep them together."
            )


def spec_for_part(
    spec: RunSpec, setup: RunSetup, experiment: ExperimentPlan, blocks: Sequence[Block]
) -> RunSpec:
    """Cuts a spec down to what these blocks need, and leaves out this machine's own settings."""
    wanted = {block.dataset_instance for block in blocks}
    datasets = {
        configuration: setup.datasets[configuration]
        for configuration, instance in instances_of(setup).items()
        if instance in wanted
    }
    names = {candidate.implementation for candidate in experiment.candidates}
    problem = experiment.candidates[0].problem
    return replace(
        spec,
        cluster=None,
        gate=None,
        part=Part(blocks=list(blocks), datasets=datasets, loops=setup.loops),
        experiments=[experiment.name],
        generators={},
        dataset_files={},
        implementations={name: spec.implementations[name] for name in sorted(names)},
        evaluators={name: code for name, code in spec.evaluators.items() if name == problem},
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
