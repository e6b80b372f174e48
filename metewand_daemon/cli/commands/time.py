"""`time`: commands compared without a manifest."""

import os
from typing import Annotated

from typer import Argument, Option

from metewand_daemon.cli import following
from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.rendering.output import Output
from metewand_daemon.cli.shell_words import words_of
from metewand_daemon.client import Client, builtin_runs
from metewand_daemon.planning.builtin import commands_manifest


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
    output: OutputOption = Output.human,
) -> int:
    """Say which command is faster, from runs in random turns."""
    named: dict[str, list[str]] = {}
    for number, command in enumerate(commands, 1):
        name = " ".join("".join(it if it.isprintable() else " " for it in command).split())
        named[f"{name} #{number}" if name in named else name] = words_of(command, shell)
    before = None if prepare is None else words_of(prepare, shell)
    with Client() as client:
        # As at the prompt, the commands find the user's files and settings.
        is_local = not client.address.is_remote
        variables = {"HOME": os.path.expanduser("~")} if is_local else {}
        manifest = commands_manifest(named, before, count, warmup, variables)
        bundle = builtin_runs.bundle_in_place(manifest, client.connect())
        job = following.pinned(client, client.run(bundle, attached=True))
        return following.conclude(job, following.follow_attached(job, output), output)
