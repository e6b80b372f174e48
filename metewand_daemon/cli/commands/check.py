"""`metewand check`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from metewand_daemon.analysis.design import design_faults
from metewand_daemon.analysis.units import format_count
from metewand_daemon.cli.options import (
    AfterOption,
    EnvOption,
    ManifestOption,
    OutputOption,
)
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import one_line, say
from metewand_daemon.errors import UsageError
from metewand_daemon.planning.plan import count_slots, manifest_hash
from metewand_daemon.planning.reader import read_manifest
from metewand_daemon.protocol.run_request import DEFAULT_MANIFEST


def check(
    manifest: ManifestOption = DEFAULT_MANIFEST,
    workers: Annotated[
        bool, Option("--workers", help="Also load each function, and run the reference cases.")
    ] = False,
    env: EnvOption = None,
    after: AfterOption = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Validate a manifest."""
    if (after or env) and not workers:
        raise UsageError("--after and --env need --workers, since a plain check queues no job.")
    content = read_manifest(manifest)
    slots = sum(count_slots(content, [experiment.name]) for experiment in content.experiments)
    faults = [fault for it in content.experiments for fault in design_faults(content, [it.name])]
    result = {
        "benchmark": content.name,
        "manifest_hash": manifest_hash(content),
        "experiments": [experiment.name for experiment in content.experiments],
        "measured_slots": slots,
        "warnings": faults,
    }
    counts = format_count(len(content.experiments), "experiment"), format_count(slots, "slot")
    sentence = f"{one_line(str(manifest))} is valid: {' with '.join(counts)} to measure."
    if any(it.measurement_repetitions == "auto" for it in content.experiments):
        sentence = sentence.removesuffix(".") + " at first, and more until sure."
    sentence = "\n".join([sentence, *(f"But {one_line(fault)}" for fault in faults)])
    if workers:
        return _check_workers(manifest, env, after or [], result, sentence, output)
    output.result(result, sentence)
    return 0


def _check_workers(
    manifest: Path,
    env: list[str] | None,
    after: list[str],
    result: dict[str, Any],
    sentence: str,
    output: OutputFormat,
) -> int:
    from metewand_daemon.cli import following
    from metewand_daemon.cli.rendering.progress import showing_progress
    from metewand_daemon.client import Client

    with Client() as client:
        job = following.pinned(client, client.check(manifest, env=env, after=after))
        try:
            with showing_progress(job):
                info = job.wait()
        except KeyboardInterrupt:
            job.cancel()
            raise
        status = following.conclude(job, info, output, result)
    if output.is_human and status == 0:
        say(f"{sentence}\nIts functions load, and no reference case fails.", wrap=True)
    return status
