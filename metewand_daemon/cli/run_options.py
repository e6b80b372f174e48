"""The options that fill a `RunRequest`, for every command that takes one."""

import functools
import inspect
import os
from collections.abc import Callable, Container
from typing import Annotated, Any

from typer import Argument, Option

from metewand_daemon.cli.rendering.terminal import tell
from metewand_daemon.protocol.run_request import RunRequest, make_request

Command = Callable[..., int]


def _one(flag: str, metavar: str, text: str) -> Any:
    return Annotated[str | None, Option(flag, metavar=metavar, help=text)]


def _many(flag: str, metavar: str, text: str) -> Any:
    return Annotated[
        list[str] | None, Option(flag, metavar=metavar, help=f"{text} May be repeated.")
    ]


# By the keyword of `make_request` that each one fills.
_OPTIONS = {
    "paths": Annotated[
        list[str] | None,
        Argument(metavar="PATH", help="A suite's files and directories, or a manifest."),
    ],
    "keyword": _one("-k", "EXPRESSION", "Select a suite's benchmarks, as pytest does."),
    "manifest": _one("--manifest", "PATH", "The manifest. By default, metewand.yaml."),
    "experiments": _many("--experiment", "NAME", "Only this experiment."),
    "implementations": _many("--implementation", "NAME", "Only this implementation."),
    "datasets": _many("--dataset", "NAME", "Only this dataset."),
    "against": _one("--against", "GIT_REV", "Compare the working tree with this revision."),
    "keep": _many("--keep", "PATH", "Use today's copy of this path at every revision."),
    "python": _one("--python", "PATH", "The interpreter to measure with."),
    "repetitions": _one("--repetitions", "N|auto", "Measure N times, or with auto until sure."),
    "precision": _one("--precision", "PERCENT", "Stop at this margin of error. By default, 2%."),
    "budget": _one("--budget", "DURATION", "The most time to spend, such as 5min."),
    "fail_if_slower": _one(
        "--fail-if-slower",
        "PERCENT",
        "With --against: exit 1 if slower by more than this, and 6 if it can't tell.",
    ),
    "fail_if_bigger": _one("--fail-if-bigger", "PERCENT", "Likewise, for growth in memory."),
    "cluster": _one("--cluster", "ADDRESS", "Measure on this Dask scheduler's machines."),
}


OF_THE_GATE = ("against", "fail_if_slower", "fail_if_bigger")


def takes_request(*left_out: str, only: Container[str] = _OPTIONS) -> Callable[[Command], Command]:
    """Gives a command these options, or some of them, in place of its parameter `request`."""
    kind = inspect.Parameter.KEYWORD_ONLY
    added = [
        inspect.Parameter(name, kind, default=None, annotation=annotation)
        for name, annotation in _OPTIONS.items()
        if name in only and name not in left_out
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def fill_request(**given: Any) -> int:
            options = {it.name: given.pop(it.name) for it in added}
            takes_paths = "paths" in options
            request = make_request(options.pop("paths", None) or (), **options)
            return command(request=_with_suites(request) if takes_paths else request, **given)

        parameters = [
            each
            for own in inspect.signature(command).parameters.values()
            for each in (added if own.name == "request" else [own.replace(kind=kind)])
        ]
        fill_request.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        fill_request.__annotations__ = {it.name: it.annotation for it in parameters}
        return fill_request

    return decorate


def _with_suites(request: RunRequest) -> RunRequest:
    """Looks for the project's suites if nothing was named, and says which it has found."""
    from metewand_daemon.client.suites.discovery import with_suites

    found = with_suites(request)
    if found != request:
        tell(f"Found benchmarks in {', '.join(map(os.path.relpath, found.suites))}.")
    return found
