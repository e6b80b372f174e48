"""`metewand run`."""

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
from metewand_daemon.protocol.run_request import RunRequest


@writes_markdown
@takes_request()
def run(
    request: RunRequest,
    markdown: MarkdownOption = None,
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
        return following.conclude(job, following.follow_attached(job, output), output)
