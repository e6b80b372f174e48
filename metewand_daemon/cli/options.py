"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metewand_daemon.cli.rendering.output import OutputFormat

OutputOption = Annotated[OutputFormat, Option(help="Print for people, or JSON for programs.")]
# Whether a file can be read is for its reader to say, with its own exit status.
ManifestOption = Annotated[Path, Option(metavar="PATH", readable=False, help="The manifest.")]
ConfigOption = Annotated[
    Path | None, Option(metavar="FILE", readable=False, help="The daemon's configuration.")
]
AfterOption = Annotated[
    list[str] | None,
    Option(metavar="JOB", help="Start only once this job has succeeded. May be repeated."),
]
EnvOption = Annotated[
    list[str] | None,
    Option(metavar="NAME[=VALUE]", help="Give the job this variable too. May be repeated."),
]
PriorityOption = Annotated[int, Option(metavar="N", help="Higher goes first.")]
LabelOption = Annotated[str | None, Option(metavar="TEXT", help="A note to show beside the job.")]
TimeoutOption = Annotated[
    str | None, Option(metavar="DURATION", help="End the job after so long, such as 10min.")
]
BaselineOption = Annotated[
    str | None,
    Option(metavar="NAME", help="Compare with this implementation, not with the first."),
]
ThresholdOption = Annotated[
    str, Option(metavar="PERCENT", help="The smallest change to look for, in either direction.")
]
DetachOption = Annotated[bool, Option("--detach", help="Print the job's id and return.")]
WaitOption = Annotated[bool, Option("--wait", help="Wait for the job to end.")]
AnyUserOption = Annotated[bool, Option("--any-user", help="Allow this for other users' jobs too.")]

JobArgument = Annotated[str, Argument(metavar="JOB", help="The job's id.")]
LatestJobArgument = Annotated[
    str | None, Argument(metavar="JOB", help="By default, your latest job from this directory.")
]
LatestRunArgument = Annotated[
    str | None, Argument(metavar="JOB", help="By default, your latest run from this directory.")
]
