"""`time`: commands compared without a manifest."""

import os
import re
import shlex
from typing import Annotated

from typer import Argument, Option

from metewand_daemon.cli import following
from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.rendering.output import Output
from metewand_daemon.client import Client, builtin_runs
from metewand_daemon.errors import UsageError
from metewand_daemon.planning.builtin import commands_manifest

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_OPERATOR = re.compile(r"[|&;<>`*]+|\$[\w{(]+|(?<!\S)~|^\w+=")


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
        named[f"{name} #{number}" if name in named else name] = _words_of(command, shell)
    before = None if prepare is None else _words_of(prepare, shell)
    with Client() as client:
        # As at the prompt, the commands find the user's files and settings.
        is_local = not client.address.is_remote
        variables = {"HOME": os.path.expanduser("~")} if is_local else {}
        manifest = commands_manifest(named, before, count, warmup, variables)
        bundle = builtin_runs.bundle_in_place(manifest, client.connect())
        job = following.pinned(client, client.run(bundle, attached=True))
        return following.conclude(job, following.follow_attached(job, output), output)


def _words_of(command: str, shell: bool) -> list[str]:
    if not command.strip():
        raise UsageError("A command is empty.")
    if shell:
        return ["sh", "-c", command]
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"Can't split {command!r} into words: {error}.") from None
    if operator := _OPERATOR.search(_QUOTED.sub("", command)):
        raise UsageError(
            f"{command!r} has `{operator[0]}`, which only a shell understands. Add --shell, or "
            "quote it to pass it on as it is."
        )
    return words
