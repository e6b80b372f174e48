"""`metewand run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from metewand_daemon.analysis import gate
from metewand_daemon.cli import following
from metewand_daemon.cli.options import (
    DEFAULT_MANIFEST,
    DetachOption,
    ExperimentsOption,
    LabelOption,
    ManifestOption,
    OutputOption,
    PriorityOption,
)
from metewand_daemon.cli.rendering.output import Output
from metewand_daemon.client import Client, runs
from metewand_daemon.errors import ManifestError, UsageError
from metewand_daemon.planning.plan import select_experiments
from metewand_daemon.planning.reader import read_manifest


def run(
    manifest: ManifestOption = DEFAULT_MANIFEST,
    experiments: ExperimentsOption = None,
    against: Annotated[
        str | None,
        Option(metavar="GIT_REV", help="Compare each implementation with itself at this revision."),
    ] = None,
    fail_if_slower: Annotated[
        str | None,
        Option(
            metavar="PERCENT", help="With --against: fail on a slowdown above this, such as 5%."
        ),
    ] = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Measure on this Dask scheduler's machines.")
    ] = None,
    detach: DetachOption = False,
    priority: PriorityOption = 0,
    label: LabelOption = None,
    output: OutputOption = Output.human,
) -> int:
    """Measure a benchmark, and say which implementation is faster.

    Ctrl-C stops it, and `resume` continues it.
    """
    if fail_if_slower is not None and against is None:
        raise UsageError("--fail-if-slower needs --against, the revision to compare with.")
    threshold = None if fail_if_slower is None else gate.parse_threshold(fail_if_slower)
    chosen = experiments or ()
    if against is not None:
        _refuse_hopeless_design(manifest, chosen)
    with Client() as client:
        bundle = runs.bundle_file(
            manifest, chosen, client.connect, against=against, threshold=threshold, cluster=cluster
        )
        job = client.run(bundle, attached=not detach, priority=priority, label=label)
        if detach:
            return following.announce(job, output)
        job = following.pinned(client, job)
        return following.conclude(job, following.follow_attached(job, output), output)


def _refuse_hopeless_design(path: Path, chosen: Sequence[str]) -> None:
    manifest = read_manifest(path)
    for experiment in select_experiments(manifest, chosen):
        policy = manifest.execution_policies[experiment.execution_policy]
        repetitions = experiment.measurement_repetitions, experiment.implementation_repetitions
        if problem := gate.design_problem(policy.run_order, policy.worker_reuse, *repetitions):
            raise ManifestError(
                f'{path}: the experiment "{experiment.name}" could give no verdict: {problem}.'
            )
