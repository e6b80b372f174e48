"""`metewand bisect`."""

from typing import Annotated

from typer import Argument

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
def bisect(
    range: Annotated[str, Argument(metavar="GOOD..BAD", help="The commits, as in git.")],
    request: RunRequest,
    threshold: ThresholdOption = "5%",
    markdown: MarkdownOption = None,
    detach: DetachOption = False,
    env: EnvOption = None,
    after: AfterOption = None,
    priority: PriorityOption = 0,
    label: LabelOption = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Find the commits that made benchmarks slower or faster.

    Ctrl-C stops it, and `resume` continues it.
    """
    with Client() as client:
        job = client.bisect(
            range,
            request,
            threshold=threshold,
            env=env,
            after=after or (),
            priority=priority,
            label=label,
        )
        return following.follow_new_search(client, job, output, detach, markdown)
