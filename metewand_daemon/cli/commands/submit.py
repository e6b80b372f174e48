"""`metewand submit`."""

import sys
from typing import Annotated

from typer import Argument, Option

from metewand_daemon.cli import following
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
from metewand_daemon.cli.rendering.task_values import parse_argument
from metewand_daemon.client import Client


def submit(
    function: Annotated[str, Argument(metavar="FILE.py:FUNCTION", help="What to call.")],
    arguments: Annotated[
        list[str] | None, Argument(metavar="JSON_ARG", help="Its arguments, each as JSON.")
    ] = None,
    pool: Annotated[str, Option(metavar="NAME", help="The pool to run it in.")] = "default",
    timeout: TimeoutOption = None,
    retries: Annotated[
        int, Option(metavar="N", min=0, help="Further tries, if it fails or is cut off.")
    ] = 0,
    env: EnvOption = None,
    after: AfterOption = None,
    priority: PriorityOption = 0,
    label: LabelOption = None,
    wait: WaitOption = False,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Queue a call of a Python function.

    Prints the job's id, or with --wait the function's value.
    """
    if function.startswith("--"):
        parse_argument(function)  # an unknown option lands here, and this says so
    values = [parse_argument(word) for word in arguments or ()]
    sys.argv = [function.rpartition(":")[0]]  # for the task, which must not parse our options
    with Client() as client:
        if wait:
            client.connect().refuse_to_wait_from_inside()
        job = client.submit(
            function,
            *values,
            pool=pool,
            timeout=timeout,
            retries=retries,
            env=env,
            after=after or (),
            priority=priority,
            label=label,
        )
        return following.wait_for(client, job, output) if wait else following.announce(job, output)
