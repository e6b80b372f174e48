"""`metewand time`."""

import unicodedata
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metewand_daemon.cli import following, standard_input
from metewand_daemon.cli.options import AfterOption, EnvOption, OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import tell
from metewand_daemon.cli.shell_words import words_of
from metewand_daemon.client import Client, Job
from metewand_daemon.client.builtin_runs import bundle_commands
from metewand_daemon.protocol.jobs import JobInfo


def time(
    commands: Annotated[
        list[str], Argument(metavar="'COMMAND'...", help="The first is the baseline.")
    ],
    prepare: Annotated[
        str | None, Option(metavar="'COMMAND'", help="Run this before each, off the clock.")
    ] = None,
    count: Annotated[
        int, Option("--runs", metavar="N", min=1, max=100_000, help="Of each command.")
    ] = 20,
    warmup: Annotated[
        int, Option(metavar="N", min=0, max=1000, help="Untimed runs before each timed one.")
    ] = 0,
    shell: Annotated[
        bool, Option("--shell", help="Run them with `sh -c`, and time that too.")
    ] = False,
    env: EnvOption = None,
    after: AfterOption = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Say which command is faster, from runs in random turns."""
    named: dict[str, list[str]] = {}
    for number, command in enumerate(commands, 1):
        name = _name_of(command)
        named[f"{name} #{number}" if name in named else name] = words_of(command, shell)
    before = None if prepare is None else words_of(prepare, shell)
    if (stdin := standard_input.read()) is None:
        tell("Stdin is silent, so the commands get no input. `</dev/null` saves the wait.")
    with Client() as client:

        def measure(given: bytes | Path) -> tuple[Job, JobInfo]:
            bundle = bundle_commands(named, before, given, count, warmup, client.connect())
            job = following.pinned(
                client, client.run(bundle, attached=True, env=env, after=after or ())
            )
            return job, following.follow_attached(job, output)

        job, info = measure(stdin or b"")
        if stdin is None and standard_input.is_ready(0) and (late := standard_input.read_stream()):
            tell("Input has come on stdin after all, so the commands are measured again with it.")
            job, info = measure(late)
        return following.conclude(job, info, output)


def _name_of(command: str) -> str:
    """Returns the command on one line, as a manifest's names must be: printable, and in NFC."""
    line = " ".join(unicodedata.normalize("NFC", command).split())
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in line)
