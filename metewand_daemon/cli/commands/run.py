"""`metewand run`."""

from typing import Annotated

from typer import Option

from metewand_daemon.cli import following
from metewand_daemon.cli.markdown_file import MarkdownOption, writes_markdown
from metewand_daemon.cli.options import (
    AfterOption,
    DetachOption,
    EnvOption,
    LabelOption,
    OutputOption,
    PriorityOption,
)
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.run_options import takes_request
from metewand_daemon.client import Client
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.run_request import RunRequest


@writes_markdown
@takes_request()
def run(
    request: RunRequest,
    explain: Annotated[
        bool, Option("--explain", help="Then list the functions behind each difference.")
    ] = False,
    markdown: MarkdownOption = None,
    detach: DetachOption = False,
    env: EnvOption = None,
    after: AfterOption = None,
    priority: PriorityOption = 0,
    label: LabelOption = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Measure a suite or a manifest, or compare it with a revision.

    Ctrl-C stops it, and `resume` continues it.
    """
    if explain and detach:
        raise UsageError("--explain needs the run's end. Use `metewand explain` later.")
    with Client() as client:
        job = client.run(
            request,
            attached=not detach,
            env=env,
            after=after or (),
            priority=priority,
            label=label,
        )
        if detach:
            return following.announce(job, output)
        job = following.pinned(client, job)
        if markdown:
            markdown.job = job.id
        info = following.follow_attached(job, output)
        if not explain:
            return following.conclude(job, info, output)
        from metewand_daemon.cli.explaining import conclude_with_explanation

        return conclude_with_explanation(client, job, env, output, markdown)
