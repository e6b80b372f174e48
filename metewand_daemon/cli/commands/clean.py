"""`metewand clean`."""

from typing import Annotated

from typer import Option

from metewand_daemon.analysis.units import format_count, format_size
from metewand_daemon.cli.options import AnyUserOption, OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import tell
from metewand_daemon.client import Client
from metewand_daemon.protocol.jobs import SEARCHES
from metewand_daemon.protocol.locations import enclosing_jobs


def clean(
    older_than: Annotated[
        str, Option(metavar="DURATION", help="How long ago they must have ended, such as 30d.")
    ],
    any_user: AnyUserOption = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Delete your old jobs and their results."""
    with Client() as client:
        for info in client.overview().running:
            if info.kind not in ("task", *SEARCHES) and not enclosing_jobs():
                tell(f"Cleaning waits for job {info.job}, while that has the machine to itself.")
        cleaned = client.clean(older_than, any_user, dry_run)
    deleted, freed = format_count(cleaned.jobs, "job"), format_size(cleaned.freed_bytes)
    preview = f"Would delete {deleted}, and free about {freed}."
    output.result(cleaned, preview if dry_run else f"Deleted {deleted}, and freed {freed}.")
    return 0
