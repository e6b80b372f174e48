"""`metewand exec`."""

import os
import shlex
import shutil
from typing import Annotated

from typer import Argument

from metewand_daemon.cli import following, late_input, standard_input
from metewand_daemon.cli.options import (
    AfterOption,
    EnvOption,
    LabelOption,
    OutputOption,
    PriorityOption,
    TimeoutOption,
    WaitOption,
)
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import STDERR, STDOUT
from metewand_daemon.client import Client
from metewand_daemon.errors import UsageError


def exec(
    command: Annotated[
        list[str],
        Argument(metavar="COMMAND", help="A program and its arguments. No shell reads them."),
    ],
    timeout: TimeoutOption = None,
    env: EnvOption = None,
    after: AfterOption = None,
    priority: PriorityOption = 0,
    label: LabelOption = None,
    wait: WaitOption = False,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Queue a command, which gets the whole machine.

    Prints the job's id, or with --wait the command's output. Input that is piped or
    redirected goes to the command.
    """
    with Client() as client:
        if not client.address.is_remote:
            _refuse_a_shell_line(command)
        if wait:
            client.connect().refuse_to_wait_from_inside()
        stdin = standard_input.read()
        job = client.exec(
            command,
            input=stdin,
            awaits_input=stdin is None,
            merge_output=wait and output.is_human and _outputs_are_one(),
            timeout=timeout,
            env=env,
            after=after or (),
            priority=priority,
            label=label,
        )
        if stdin is None:
            late_input.pass_on(job.id, outlives_this_process=not wait)
        if wait:
            return following.wait_for(client, job, output, with_output=True)
        return following.announce(job, output)


def _outputs_are_one() -> bool:
    """Says whether stdout and stderr lead to the same place, as on a terminal or after `2>&1`."""
    stdout = os.fstat(STDOUT)
    is_discarded = os.path.samestat(stdout, os.stat(os.devnull))
    return os.path.samestat(stdout, os.fstat(STDERR)) and not is_discarded


def _refuse_a_shell_line(command: list[str]) -> None:
    """Refuses a whole command line given as one word, which would fail only when its turn came."""
    if len(command) == 1 and " " in command[0] and not shutil.which(command[0]):
        line = shlex.quote(command[0])
        raise UsageError(
            f"There is no program {line}. Leave out the quotes, or ask for a shell: "
            f"`metewand exec -- sh -c {line}`."
        )
