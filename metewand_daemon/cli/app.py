"""The table of commands. A command is a function that returns its exit status."""

from importlib import import_module
from typing import Annotated

import typer

from metewand_daemon import __version__
from metewand_daemon.cli.terminal import say
from metewand_daemon.errors import UsageError

# Command → its module, which is imported only when needed. `--help` lists them in this order.
COMMANDS = {
    "init": "init",
    "check": "manifest",
    "plan": "manifest",
    "schema": "manifest",
    "run": "run",
    "resume": "run",
    "time": "quick",
    "compare": "compare",
    "report": "report",
    "export": "export",
    "submit": "submit",
    "exec": "submit",
    "jobs": "jobs",
    "status": "jobs",
    "logs": "jobs",
    "wait": "jobs",
    "cancel": "jobs",
    "pause": "queue",
    "unpause": "queue",
    "clean": "queue",
    "pools": "top",
    "top": "top",
    "doctor": "doctor",
    "keys": "keys",
    "daemon": "daemon",
}

_CONTEXT_SETTINGS = {
    "exec": {"allow_interspersed_args": False},  # the command's own options stay its own
    "submit": {"ignore_unknown_options": True},  # so that -1 is an argument
}

# Typer doesn't export this class, and its home differs between versions.
_ParseError = typer.BadParameter.__mro__[1]


def invoke(words: list[str]) -> int:
    # Not through `app()`, which has its own exit statuses for broken pipes and bad options.
    app = build(words[:1] if words and words[0] in COMMANDS else list(COMMANDS))
    group = typer.main.get_command(app)
    try:
        with group.make_context("metewand", words or ["--help"]) as context:
            return int(group.invoke(context))
    except typer.Exit as stop:
        return stop.exit_code
    except _ParseError as error:  # type: ignore[misc]
        command = error.ctx.command_path if error.ctx else "metewand"
        message = error.format_message()
        stop_mark = "" if message.endswith((".", "?", ")")) else "."
        raise UsageError(f"{message}{stop_mark} See `{command} --help`.") from None


def build(names: list[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_metewand)
    for name in names:
        command = getattr(import_module(f"{__package__}.{COMMANDS[name]}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, context_settings=_CONTEXT_SETTINGS.get(name))(command)
    return app


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        say(f"metewand {__version__}")
        raise typer.Exit


def _metewand(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run benchmarks and queue work on a machine that measures.

    To begin: `metewand init`, then `metewand run`.
    """
