"""Parses the command line and runs its command, a function that returns the exit status."""

import os
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from metewand_daemon import __version__
from metewand_daemon.cli.rendering.terminal import say
from metewand_daemon.cli.standard_input import mark_stdout
from metewand_daemon.errors import UsageError

# As `--help` lists them. Each has a module in `commands`, which is imported only when needed.
_BY_PURPOSE = {
    "Measure": ("timeit", "time", "run", "plan", "resume"),
    "Find the cause of a change": ("bisect", "history", "explain"),
    "Read results": ("compare", "report", "export"),
    "Write a manifest": ("init", "check", "schema"),
    "Queue other work": ("submit", "exec"),
    "Manage jobs": ("jobs", "status", "logs", "wait", "cancel", "retry", "priority"),
    "Look after the machine": (
        *("top", "pools", "doctor", "pause", "unpause", "clean", "daemon", "keys"),
    ),
}
COMMANDS = tuple(name for names in _BY_PURPOSE.values() for name in names)

_CONTEXT_SETTINGS = {
    "exec": {"allow_interspersed_args": False},  # the command's own options stay its own
    "submit": {"ignore_unknown_options": True},  # so that -1 is an argument
    "priority": {"ignore_unknown_options": True},
}

# Words that people try, for which the nearest spelling would be the wrong advice.
_MEANT = {
    ("start",): "daemon serve",
    ("serve",): "daemon serve",
    ("daemon", "start"): "daemon serve",
    ("stop",): "daemon stop",
}

# Typer doesn't export this class, and its home differs between versions.
_ParseError = typer.BadParameter.__mro__[1]


class _CommandsByPurpose(TyperGroup):
    """Lists the commands under headings, which Typer does only in its boxed style of help."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for purpose, names in _BY_PURPOSE.items():
            with formatter.section(purpose):
                formatter.write_dl(
                    [(it.ljust(width), self.commands[it].get_short_help_str(80)) for it in names]
                )


class _PlainHelpCommand(TyperCommand):
    """Shows arguments as the manual does, without Typer's braces and Python's types."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(usage for usage, _ in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = [
            it.get_help_record(ctx) for it in self.get_params(ctx) if isinstance(it, TyperOption)
        ]
        for title, rows in ("Arguments", self._arguments()), ("Options", options):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _arguments(self) -> list[tuple[str, str]]:
        return [
            (
                f"{it.metavar if it.required else f'[{it.metavar}]'}{'...' * (it.nargs != 1)}",
                it.help or "",
            )
            for it in self.params
            if isinstance(it, TyperArgument)
        ]


class _StrictCommand(_PlainHelpCommand):
    """Refuses a second value for an option that takes one, where Typer would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = self._joined(ctx, args)
        *_, given = self.make_parser(ctx).parse_args(args.copy())
        for option in given:
            takes_one = isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
            if takes_one and given.count(option) > 1 and not ctx.resilient_parsing:
                ctx.fail(f"{option.opts[0]} takes one value, and was given more than once")
        return super().parse_args(ctx, args)

    def _joined(self, ctx: Any, args: list[str]) -> list[str]:
        """Joins with NUL the values of an option that takes several, which Typer can't repeat."""
        takes = {name: (it.metavar or "").split() for it in self.params for name in it.opts}
        words, place = args.copy(), 0
        while place < len(words) and words[place] != "--":
            word, place = words[place], place + 1
            if word.startswith("-") and len(values := takes.get(word, ())) > 1:
                if place + len(values) > len(words) and not ctx.resilient_parsing:
                    ctx.fail(f"{word} takes {len(values)} values: {' '.join(values)}")
                words[place : place + len(values)] = ["\0".join(words[place : place + len(values)])]
        return words


def invoke(words: list[str]) -> int:
    """Runs the command that `words` name, and returns its exit status."""
    if os.environ.get("_METEWAND_COMPLETE"):  # a shell asks, and Typer answers and exits
        build(list(COMMANDS))(prog_name="metewand")
    mark_stdout()
    if not words or words[0] == "help":
        words = [*words[1:], "--help"]
    for tried, meant in _MEANT.items():
        if tuple(words[: len(tried)]) == tried:
            raise UsageError(f"No such command '{tried[-1]}'. Did you mean `metewand {meant}`?")
    # Not through `app()`, which has its own exit statuses for broken pipes and bad options.
    app = build(words[:1] if words[0] in COMMANDS else list(COMMANDS))
    group = typer.main.get_command(app)
    try:
        with group.make_context("metewand", words.copy()) as context:
            return int(group.invoke(context))
    except typer.Exit as stop:
        return stop.exit_code
    except _ParseError as error:  # type: ignore[misc]
        command = error.ctx.command_path if error.ctx else "metewand"
        message = error.format_message()
        stop_mark = "" if message.endswith((".", "?", ".)", "?)")) else "."
        advice = _advice(words[0], message)
        raise UsageError(f"{message}{stop_mark} {advice}See `{command} --help`.") from None


def _advice(first_word: str, message: str) -> str:
    if first_word.startswith("--output"):
        return "It goes after the command's name. "
    if first_word == "check" and "extra argument" in message:
        return "Name a manifest with --manifest. "
    if first_word == "time" and message.startswith("No such option"):
        return "Put each command in quotes, with its own options. "
    if first_word == "timeit" and message.startswith("No such option"):
        return "The loops are counted for you. Put `--` before a statement that starts with -. "
    return ""


def build(names: list[str]) -> typer.Typer:
    app = typer.Typer(
        cls=_CommandsByPurpose,
        add_completion=True,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_metewand)
    for name in names:
        command = getattr(import_module(f"{__package__}.commands.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
            for subcommand in command.registered_commands:
                subcommand.cls = _StrictCommand
        else:
            settings = _CONTEXT_SETTINGS.get(name)
            app.command(name, cls=_StrictCommand, context_settings=settings)(command)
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
    """Say which code is faster and how sure that is, and queue a machine's work.

    \b
    To begin:
      metewand timeit 'STATEMENT' 'ANOTHER'
      metewand run --against main    # in a project that has benchmarks
      metewand init                  # to write a new benchmark
    """
