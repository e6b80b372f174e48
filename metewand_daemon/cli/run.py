"""`run` and `resume`."""

from metewand_daemon.cli import following
from metewand_daemon.cli.options import (
    DEFAULT_MANIFEST,
    DetachOption,
    ExperimentsOption,
    JobArgument,
    LabelOption,
    ManifestOption,
    OutputOption,
    PriorityOption,
)
from metewand_daemon.cli.output import Output
from metewand_daemon.client import Client


def run(
    manifest: ManifestOption = DEFAULT_MANIFEST,
    experiments: ExperimentsOption = None,
    detach: DetachOption = False,
    priority: PriorityOption = 0,
    label: LabelOption = None,
    output: OutputOption = Output.human,
) -> int:
    """Measure a benchmark, and say which implementation is faster.

    Ctrl-C stops it, and `resume` continues it.
    """
    with Client() as client:
        job = client.run(
            manifest,
            experiments=experiments or (),
            attached=not detach,
            priority=priority,
            label=label,
        )
        if detach:
            return following.announce(job, output)
        job = following.pinned(client, job)
        return following.conclude(job, following.follow_attached(job, output), output)


def resume(
    id: JobArgument, detach: DetachOption = False, output: OutputOption = Output.human
) -> int:
    """Continue an interrupted run, with the code that it began with."""
    with Client() as client:
        job = following.pinned(client, client.job(id))
        progress = job.resume(attached=not detach).progress
        if detach:
            return following.announce(job, output)
        cursor = 2 * progress.finished if progress else 0
        return following.conclude(job, following.follow_attached(job, output, cursor), output)
