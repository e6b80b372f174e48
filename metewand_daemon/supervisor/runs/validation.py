"""Everything about a submitted run that can be refused before it is queued."""

import sys
from importlib.util import find_spec

from metewand_daemon.errors import SetupError, UsageError
from metewand_daemon.planning.parts import require_blocks
from metewand_daemon.planning.short_form import NO_DATASET
from metewand_daemon.protocol.jobs import RunSpec, blobs_of
from metewand_daemon.store.blobs import Blobs, Pins
from metewand_daemon.supervisor import path_checks
from metewand_daemon.supervisor.checkouts import check_paths
from metewand_daemon.supervisor.pools.runtimes import check_sources, require_blobs
from metewand_daemon.supervisor.runs.planned_run import plan_run
from metewand_worker.link.messages import TaskCall
from metewand_worker.loading.sources import File


def validate_run(
    spec: RunSpec, max_snapshot_bytes: int, blobs: Blobs, pins: Pins
) -> tuple[str, int | None, bool]:
    """Checks a run, and gives its name, its count of slots and whether that may grow. It blocks."""
    run = plan_run(spec)
    manifest = run.manifest
    datasets, problems, implementations = run.entries
    generated = {name for name in datasets if manifest.datasets[name].function}
    evaluated = {name for name in problems if manifest.problems[name].evaluator}
    with_files = {name for name in datasets if manifest.datasets[name].files}
    for needed, given, what in (
        (generated, spec.generators, "generators"),
        (evaluated, spec.evaluators, "evaluators"),
        (implementations, spec.implementations, "implementations"),
        (with_files, spec.dataset_files, "dataset_files"),
    ):
        if lacking := needed - set(given):
            raise UsageError(f'The run\'s `{what}` lacks "{min(lacking)}".')

    for codes in (spec.generators, spec.evaluators, spec.implementations):
        for code in codes.values():
            check_sources(code.sources, max_snapshot_bytes, blobs, pins)
    for sources in spec.snapshots.values():
        check_sources(sources, max_snapshot_bytes, blobs, pins)
    for name, code in spec.implementations.items():
        files = spec.dataset_files.get(NO_DATASET, {})
        if isinstance(code.call, TaskCall) and code.call.file not in files:
            raise UsageError(f'The run\'s `dataset_files` lacks the arguments of "{name}".')
    for files in spec.dataset_files.values():
        check_paths(files, are_absolute=False)
    for interpreter in spec.interpreters.values():
        if project := interpreter.project:
            inside = {} if project.directory == "." else {project.directory: File("")}
            check_paths(project.files | inside, are_absolute=False)
        else:
            path_checks.usable_interpreter(interpreter.python)
    for dataset in spec.part.datasets.values() if spec.part else ():
        check_paths(dataset.files, are_absolute=False)
    require_blobs(list(blobs_of(spec)), blobs, pins)
    path_checks.check_variables(spec.variables)
    path_checks.check_directory(spec.command_directory)
    if spec.check_only:
        return manifest.name, None, False
    experiments = run.plan.experiments
    if spec.cluster:
        require_blocks(run.plan)
        path_checks.check_variables(spec.cluster.variables)
        if find_spec("distributed") is None:
            raise SetupError(
                f"The daemon's environment, {sys.prefix}, has no Dask. Install metewand-daemon "
                "there with its extra `cluster`."
            )
    else:
        for name, controls in run.controls.items():
            controls.refuse_if_required(name)
    if spec.part:
        slots = [*(stage.slots for stage in run.stages(spec.part)), *spec.part.rounds.values()]
        return manifest.name, sum(map(len, slots)), False
    until_sure = any(each.measurement_repetitions == "auto" for each in experiments)
    return manifest.name, sum(each.measured_slots for each in experiments), until_sure
