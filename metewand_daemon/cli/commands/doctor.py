"""`metewand doctor`."""

from collections.abc import Sequence
from typing import Annotated

from typer import Option

from metewand_daemon.analysis.machine import Check, check_machine
from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import say

_HEADINGS = {"ok": "Fine", "unknown": "Can't tell", "warning": "May disturb timings"}
_CALIBRATION_BUDGET = "5 s"


def doctor(
    calibrate: Annotated[
        bool, Option("--calibrate", help="Also measure identical work against itself.")
    ] = False,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Say what on this machine makes timings noisy. Changes nothing."""
    checks = check_machine()
    if output.is_human:
        show_checks(checks)
    output.result({"checks": checks} | ({"calibration": _calibrate(output)} if calibrate else {}))
    return 0


def _calibrate(output: OutputFormat) -> dict[str, object]:
    from metewand_daemon.analysis import units
    from metewand_daemon.analysis.gate import smallest_resolvable
    from metewand_daemon.cli import following
    from metewand_daemon.cli.rendering.job_status import running_time
    from metewand_daemon.client import Client, builtin_runs
    from metewand_daemon.planning.builtin import calibration_manifest
    from metewand_daemon.protocol.run_request import make_request

    with Client() as client:
        request = make_request(budget=_CALIBRATION_BUDGET)
        bundle = builtin_runs.callers_bundle(calibration_manifest(), request, client.connect())
        job = following.pinned(client, client.run(bundle, attached=True))
        info = following.follow_attached(job, output)
        job.result()
        result = job.verdicts()
    (same,) = result.comparisons
    resolution = smallest_resolvable(same)
    if output.is_human:
        sentences = [
            f"Identical work measured {units.format_ratio(same.ratio)} against itself "
            f"({units.format_interval(same.interval)}).",
            f"In {same.blocks} rounds and {running_time(info)}, this machine resolves a difference "
            f"of about {resolution or 0:.1%}. Four times as long would halve that.",
            *(note for note in result.notes if "disturbed" in note),
        ]
        say()
        say(" ".join(sentences), wrap=True)
    return {
        "job": job.id,
        "repetitions": same.blocks,
        "ratio": same.ratio,
        "interval": same.interval,
        "smallest_difference": resolution,
    }


def show_checks(checks: Sequence[Check]) -> None:
    statuses = [status for status in _HEADINGS if any(each.status == status for each in checks)]
    for index, status in enumerate(statuses):
        say("\n" * bool(index) + f"{_HEADINGS[status]}:")
        for check in checks:
            if check.status != status:
                continue
            say(f"  {check.name}: {check.finding}", wrap=True, hang=2)
            if check.fix:
                # A command must survive being copied, so only sentences are folded.
                say(f"    {check.fix}", wrap=check.fix.endswith("."))
