"""`metewand time`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metewand_daemon.cli import command_variants, following, standard_input
from metewand_daemon.cli.options import AfterOption, EnvOption, OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import tell
from metewand_daemon.cli.run_options import takes_request
from metewand_daemon.cli.shell_words import words_of
from metewand_daemon.client import Client, Job
from metewand_daemon.client.builtin_runs import TimedCommand, bundle_commands
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.jobs import JobInfo
from metewand_daemon.protocol.run_request import RunRequest


class Stdout(StrEnum):
    pipe = "pipe"
    null = "null"


@takes_request(only=("precision", "budget"))
def time(
    commands: Annotated[
        list[str], Argument(metavar="'COMMAND'", help="Each in quotes. The first is the baseline.")
    ],
    request: RunRequest,
    runs: Annotated[
        int | None,
        Option(
            "--runs",
            "-r",
            metavar="N",
            min=1,
            max=100_000,
            help="Run each N times. By default, until sure.",
        ),
    ] = None,
    warmup: Annotated[
        int,
        Option(
            "--warmup", "-w", metavar="N", min=0, max=1000, help="First run each N times, untimed."
        ),
    ] = 0,
    names: Annotated[
        list[str] | None,
        Option("--command-name", "-n", metavar="NAME", help="A name for each command in turn."),
    ] = None,
    lists: Annotated[
        list[str] | None,
        Option(
            "--parameter-list",
            "-L",
            metavar="VAR A,B",
            help="Make a command for each value, which replaces {VAR}.",
        ),
    ] = None,
    scans: Annotated[
        list[str] | None,
        Option(
            "--parameter-scan",
            "-P",
            metavar="VAR MIN MAX",
            help="Likewise, for each number in a range.",
        ),
    ] = None,
    step: Annotated[
        str | None,
        Option(
            "--parameter-step-size", "-D", metavar="STEP", help="The range's step. By default, 1."
        ),
    ] = None,
    setup: Annotated[
        str | None,
        Option("--setup", "-s", metavar="'COMMAND'", help="Run this once, before all runs."),
    ] = None,
    prepares: Annotated[
        list[str] | None,
        Option(
            "--prepare",
            "-p",
            metavar="'COMMAND'",
            help="Run this before each run, untimed. Give one, or one for each command.",
        ),
    ] = None,
    cleanup: Annotated[
        str | None,
        Option("--cleanup", "-c", metavar="'COMMAND'", help="Run this once, after all runs."),
    ] = None,
    ignore_failure: Annotated[
        bool, Option("--ignore-failure", "-i", help="Accept any exit status.")
    ] = False,
    shell: Annotated[
        bool,
        Option(
            "--shell/-N", show_default=False, help="Run them with `sh -c`, whose start counts too."
        ),
    ] = False,
    input: Annotated[
        str | None, Option("--input", metavar="FILE|null", help="Their stdin, in place of yours.")
    ] = None,
    stdout: Annotated[Stdout, Option(help="Read their output, or discard it.")] = Stdout.pipe,
    export_markdown: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="Write the table.")
    ] = None,
    export_csv: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="Write a row for each run.")
    ] = None,
    export_json: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="Write the result and each run.")
    ] = None,
    env: EnvOption = None,
    after: AfterOption = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Say which command is faster, or how long one takes."""
    if runs and (request.precision or request.budget):
        raise UsageError("--runs fixes the number of runs, so leave out --precision and --budget.")
    parameters = command_variants.read_parameters(
        [it.split("\0") for it in lists or ()], [it.split("\0") for it in scans or ()], step
    )
    variants = command_variants.expand(
        commands, parameters, names or (), prepares or (), setup or "", cleanup or ""
    )
    # What is off the clock always gets a shell, since that costs the measurement nothing.
    timed = [
        TimedCommand(
            name, words_of(command, shell), *(words_of(it, True) if it else [] for it in rest)
        )
        for name, command, *rest in variants
    ]
    exports = {"markdown": export_markdown, "csv": export_csv, "json": export_json}
    for path in filter(None, exports.values()):
        if path.is_dir() or not path.parent.is_dir():
            raise UsageError(f"Can't export to {path}. Name a file in a directory that exists.")
    if (stdin := standard_input.read() if input is None else _read_input(input)) is None:
        tell("Stdin is silent, so the commands get no input. `</dev/null` saves the wait.")
    with Client() as client:

        def measure(given: bytes | Path) -> tuple[Job, JobInfo]:
            bundle = bundle_commands(
                timed,
                request,
                client.connect(),
                stdin=given,
                runs=runs,
                warmup_runs=warmup,
                ignores_status=ignore_failure,
                discards_stdout=stdout is Stdout.null,
            )
            job = following.pinned(
                client, client.run(bundle, attached=True, env=env, after=after or ())
            )
            return job, following.follow_attached(job, output)

        job, info = measure(stdin or b"")
        if stdin is None and standard_input.is_ready(0) and (late := standard_input.read_stream()):
            tell("Input has come on stdin after all, so the commands are measured again with it.")
            job, info = measure(late)
        if any(exports.values()):
            from metewand_daemon.cli.time_exports import write_exports

            write_exports(job, info, exports)
        return following.conclude(job, info, output)


def _read_input(name: str) -> bytes | Path:
    if name == "null":
        return b""
    try:
        with open(name, "rb") as file:
            return Path(name) if Path(name).is_file() else file.read()
    except OSError as error:
        raise UsageError(f"--input {name}: {error.strerror}.") from None
