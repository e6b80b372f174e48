"""`metewand history`."""

from typing import Annotated

from typer import Argument, Option

from metewand_daemon.cli import following
from metewand_daemon.cli.markdown_file import MarkdownOption, writes_markdown
from metewand_daemon.cli.options import (
    AfterOption,
    DetachOption,
    EnvOption,
    LabelOption,
    OutputOption,
    PriorityOption,
    ThresholdOption,
)
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.run_options import OF_THE_GATE, takes_request
from metewand_daemon.client import Client
from metewand_daemon.protocol.run_request import RunRequest


@writes_markdown
@takes_request(*OF_THE_GATE)
def history(
    range: Annotated[str, Argument(metavar="RANGE", help="The commits, such as v1.0..main.")],
    request: RunRequest,
    tags: Annotated[bool, Option("--tags", help="Only the tagged commits.")] = False,
    points: Annotated[
        int | None, Option(metavar="N", min=2, help="Only so many, evenly spread.")
    ] = None,
    threshold: ThresholdOption = "5%",
    markdown: MarkdownOption = None,
    detach: DetachOption = False,
    env: EnvOption = None,
    after: AfterOption = None,
    priority: PriorityOption = 0,
    label: LabelOption = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Show how today's benchmarks fared over a range of commits.

    Ctrl-C stops it, and `resume` continues it.
    """
    with Client() as client:
        job = client.history(
            range,
            request,
            tags=tags,
            points=points,
            threshold=threshold,
            env=env,
            after=after or (),
            priority=priority,
            label=label,
        )
        return following.follow_new_search(client, job, output, detach, markdown)
