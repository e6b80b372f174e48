"""`metewand timeit`."""

from typing import Annotated

from typer import Argument, Option

from metewand_daemon.cli import following
from metewand_daemon.cli.options import AfterOption, EnvOption, OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.run_options import takes_request
from metewand_daemon.cli.snippets import read_statements
from metewand_daemon.client import Client
from metewand_daemon.client.statement_runs import bundle_statements
from metewand_daemon.protocol.run_request import RunRequest

_GATE = "against", "keep", "fail_if_slower", "fail_if_bigger"


@takes_request(only=(*_GATE, "python", "repetitions", "precision", "budget"))
def timeit(
    request: RunRequest,
    statements: Annotated[
        list[str] | None,
        Argument(metavar="'STATEMENT'", help="Each in quotes. The first is the baseline."),
    ] = None,
    setup: Annotated[
        list[str] | None,
        Option("--setup", "-s", metavar="'CODE'", help="A line to run first. May be repeated."),
    ] = None,
    setup_once: Annotated[
        bool,
        Option(
            "--setup-once", help="Don't repeat the set-up for a statement that changes its data."
        ),
    ] = False,
    env: EnvOption = None,
    after: AfterOption = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Say which Python statement is faster, or how long one takes."""
    read = read_statements(statements or ["pass"], setup or [], setup_once)
    with Client() as client:
        bundle = bundle_statements(read, request, client.connect())
        job = following.pinned(
            client, client.run(bundle, attached=True, env=env, after=after or ())
        )
        return following.conclude(job, following.follow_attached(job, output), output)
