"""Has a job's differences profiled in the foreground."""

from metewand_daemon.analysis.blocks import Paragraph
from metewand_daemon.analysis.explanation.results import Explanation
from metewand_daemon.cli import following
from metewand_daemon.cli.markdown_file import MarkdownFile
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.progress import showing_progress
from metewand_daemon.cli.rendering.tables import show_blocks
from metewand_daemon.cli.rendering.terminal import say, tell
from metewand_daemon.client import Client, Job
from metewand_daemon.client.bundle import Bundle
from metewand_daemon.client.explaining import explain
from metewand_daemon.client.surroundings import Env
from metewand_daemon.errors import JobFailed, MetewandError, SetupError
from metewand_daemon.protocol.jobs import RunSpec

_MOST_IN_MARKDOWN = 10  # benchmarks, so that a comment on GitHub can hold it


def explain_job(client: Client, job: Job, env: Env, again: bool = False) -> Explanation:
    def run_profiles(spec: RunSpec) -> Job:
        profiling = following.pinned(client, client.run(Bundle(spec, {}), attached=True, env=env))
        try:
            with showing_progress(profiling):
                for _ in profiling.event_pages(may_lag=True):
                    pass
        except KeyboardInterrupt:
            profiling.cancel()
            raise
        if (failure := profiling.info().failure) and failure.code != "attempts_failed":
            kind = SetupError if failure.code == "setup_failure" else JobFailed
            raise kind(f"Job {job.id} could not be profiled. {failure.message}")
        return profiling

    return explain(client, job, run_profiles, again)


def conclude_with_explanation(
    client: Client, job: Job, env: Env, output: OutputFormat, markdown: MarkdownFile | None
) -> int:
    """Shows an ended run and its explanation, and returns the run's own exit status."""
    info, explanation = job.info(), None
    status = following.conclude(job, info, output) if output.is_human else None  # without delay
    if not info.failure or info.failure.code == "attempts_failed":
        try:
            explanation = explain_job(client, job, env)
            blocks = explanation.blocks(_MOST_IN_MARKDOWN)
        except MetewandError as error:
            tell(f"Not explained: {error}")
            blocks = [Paragraph(str(error), "Not explained.")]
        if markdown:
            markdown.more += blocks
    if status is None:
        extra = {"explanation": explanation and explanation.as_dict()}
        return following.conclude(job, info, output, extra)
    if explanation:
        say()
        show_blocks(explanation.blocks())
    return status
