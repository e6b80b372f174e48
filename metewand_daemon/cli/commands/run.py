"""`metewand run`."""

from typing import Annotated

from typer import Option

from metewand_daemon.cli import following
from metewand_daemon.cli.options import (
    DEFAULT_MANIFEST,
    AfterOption,
    DetachOption,
    EnvOption,
    ExperimentsOption,
    LabelOption,
    ManifestOption,
    OutputOption,
    PriorityOption,
)
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.client import Client
from metewand_daemon.errors import UsageError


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
    env: EnvOption = None,
    after: AfterOption = None,
    priority: PriorityOption = 0,
    label: LabelOption = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Measure a benchmark, and say which implementation is faster.

    Ctrl-C stops it, and `resume` continues it.
    """
    if fail_if_slower is not None and against is None:
        raise UsageError("--fail-if-slower needs --against, the revision to compare with.")
    with Client() as client:
        job = client.run(
            manifest,
            experiments=experiments or (),
            against=against,
            fail_if_slower=fail_if_slower,
            cluster=cluster,
            attached=not detach,
            env=env,
            after=after or (),
            priority=priority,
            label=label,
        )
        if detach:
            return following.announce(job, output)
        job = following.pinned(client, job)
        return following.conclude(job, following.follow_attached(job, output), output)
