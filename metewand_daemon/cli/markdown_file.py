"""Writes the summary of `run --markdown FILE`, however the command ends."""

import functools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from metewand_daemon.analysis.blocks import Block, Bullets, Paragraph, first_few
from metewand_daemon.analysis.search.wording import blocks_of
from metewand_daemon.cli.files import replacing
from metewand_daemon.cli.rendering.job_status import distinct_failures
from metewand_daemon.client import Client
from metewand_daemon.errors import MetewandError, UsageError
from metewand_daemon.protocol.jobs import SEARCHES

_MESSAGE_CHARACTERS = 300  # of an attempt's failure


class MarkdownFile:
    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.job: str | None = None  # the id of the run whose result it gets
        self.more: list[Block] = []  # to follow that result

    def write(self, blocks: list[Block]) -> None:
        from metewand_daemon.analysis.markdown import join_blocks

        with replacing(self.path) as file:
            file.write(join_blocks([*blocks, *self.more]).encode())


MarkdownOption = Annotated[
    MarkdownFile | None,
    Option(metavar="FILE", parser=MarkdownFile, help="Write a summary, whatever the outcome."),
]


def writes_markdown(command: Callable[..., int]) -> Callable[..., int]:
    """Has a command's `markdown` file written at its end, with the error if there is one."""

    @functools.wraps(command)
    def summarize(**given: Any) -> int:
        if not (file := given["markdown"]):
            return command(**given)
        if given["detach"]:
            raise UsageError(
                "--markdown needs the job's end. Use `compare --format markdown` later."
            )
        if not (file.path.is_fifo() or file.path.is_char_device()):
            # A bad path fails before the measuring, and SIGKILL leaves no earlier run's summary.
            file.write([Paragraph("The run did not finish.", "No result.")])
        try:
            status = command(**given)
        except BaseException as error:
            blocks: list[Block] = [Paragraph(str(error) or repr(error), "Error.")]
            if isinstance(error, KeyboardInterrupt):
                blocks = [Paragraph("The run did not finish.", "Interrupted.")]
            with suppress(MetewandError):  # the daemon may be what failed
                blocks += _result_of(file.job) if file.job else []
            file.write(blocks)
            raise
        file.write(_result_of(file.job))
        return status

    return summarize


def _result_of(id: str) -> list[Block]:
    with Client(start=False) as client:
        info = (job := client.job(id)).info()
        distinct = distinct_failures(job, info)
        if info.kind in SEARCHES:
            blocks = blocks_of(findings) if (findings := job.findings(wait=False)) else []
        else:
            verdicts = job.verdicts(wait=False)
            blocks = [*verdicts.conclusion(), *verdicts.body()]
    if info.failure and info.failure.code != "attempts_failed":
        blocks.insert(0, Paragraph(info.failure.message, f"Job {info.job} {info.state}."))
    failures = [
        f"{', '.join(first_few([*it.implementations]))}: {it.message[:_MESSAGE_CHARACTERS]}"
        for it in distinct
    ]
    return blocks + [Paragraph("", "Failures"), Bullets(first_few(failures))] * bool(failures)
