"""`doctor`."""

from collections.abc import Sequence

from metewand_daemon.analysis.machine import Check, check_machine
from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.output import Output
from metewand_daemon.cli.terminal import say

_HEADINGS = {"ok": "Fine", "unknown": "Can't tell", "warning": "May disturb timings"}


def doctor(output: OutputOption = Output.human) -> int:
    """Say what on this machine makes timings noisy. Changes nothing."""
    checks = check_machine()
    output.result({"checks": checks})
    if output.is_human:
        show_checks(checks)
    return 0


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
