"""`metewand pools`."""

from metewand_daemon.cli.options import OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.overview import pool_columns
from metewand_daemon.cli.rendering.tables import show_table
from metewand_daemon.client import Client


def pools(output: OutputOption = OutputFormat.human) -> int:
    """Show how busy each pool of workers is."""
    with Client() as client:
        gauges = client.overview().pools
    output.result({"pools": gauges})
    if output.is_human:
        show_table(*pool_columns(gauges))
    return 0
