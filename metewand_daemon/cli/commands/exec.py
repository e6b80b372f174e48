"""`metewand exec`."""

import shlex
import shutil
from typing import Annotated

from typer import Argument

from metewand_daemon.cli import following
from metewand_daemon.cli.options import (
    AfterOption,
    LabelOption,
    OutputOption,
    PriorityOption,
    TimeoutOption,
    WaitOption,
)
from metewand_daemon.cli.rendering.output import Output
from metewand_daemon.client import Client
from metewand_daemon.errors import UsageError


def exec(
    command: Annotated[list[str], Argument(metavar="COMMAND", help="Run without a shell.")],
    timeout: TimeoutOption = None,
    after: AfterOption = None,
    priority: PriorityOption = 0,
    label: LabelOption = None,
    wait: WaitOption = False,
    output: OutputOption = Output.human,
) -> int:
    """Queue a command, which gets the whole machine.

    Prints the job's id, or with --wait the command's output.
    """
    with Client() as client:
        if not client.address.is_remote:
            _refuse_a_shell_line(command)
        if wait:
            client.connect().refuse_to_wait_from_inside()
        job = client.exec(
            command, timeout=timeout, after=after or (), priority=priority, label=label
        )
        if wait:
            return following.wait_for(client, job, output, with_output=True)
        return following.announce(job, output)


def _refuse_a_shell_line(command: list[str]) -> None:
    """Refuses a whole command line given as one word, which would fail only when its turn came."""
    if len(command) == 1 and " " in command[0] and not shutil.which(command[0]):
        line = shlex.quote(command[0])
        raise UsageError(
            f"There is no program {line}. Leave out the quotes, or ask for a shell: "
            f"`metewand exec -- sh -c {line}`."
        )
