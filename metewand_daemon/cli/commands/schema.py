"""`metewand schema`."""

import msgspec

from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import say
from metewand_daemon.planning.schema import manifest_schema


def schema(output: OutputOption = OutputFormat.human) -> int:
    """Print the manifest's JSON Schema, for editors."""
    content = manifest_schema()
    output.result(content)
    if output.is_human:
        say(msgspec.json.format(msgspec.json.encode(content)).decode())
    return 0
