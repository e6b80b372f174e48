"""`daemon serve`, `daemon status` and `daemon stop`."""

import time

import typer

from metewand_daemon.analysis.units import format_size
from metewand_daemon.cli.options import AnyUserOption, ConfigOption, OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import format_duration, say, say_fields
from metewand_daemon.client import Client
from metewand_daemon.client.transport import NotRunning

daemon = typer.Typer(help="Run, inspect or stop the daemon.", rich_markup_mode=None)


@daemon.command()
def serve(config: ConfigOption = None, output: OutputOption = OutputFormat.human) -> int:
    """Run the daemon in the foreground."""
    from metewand_daemon.supervisor.main import serve

    exit_status = serve(config)
    if exit_status == 0:
        output.result({"stopped": True})
    else:
        message = "The daemon could not serve. Its log, on stderr, says why."
        output.diagnostic({"code": "serve", "message": message, "exit_status": exit_status})
    return exit_status


@daemon.command()
def status(output: OutputOption = OutputFormat.human) -> int:
    """Show the running daemon. Never starts one."""
    with Client(start=False) as client:
        connection = client.connect(for_work=False)
        welcome, overview = connection.welcome, client.overview()
        size = None if connection.refusal else client.store_size()
    output.result(
        {
            "pid": welcome.pid,
            "version": welcome.version,
            "daemon": welcome.daemon,
            "socket": client.address.socket,
            "state_dir": welcome.state_dir,
            "store_bytes": size,
            "started_at": overview.started_at,
            "paused": overview.paused,
            "running_count": overview.running_count,
            "queued_count": overview.queued_count,
            "pools": overview.pools,
        }
    )
    if output.is_human:
        say(f"The daemon is running{', with its queue paused' if overview.paused else ''}.")
        say_fields(
            {
                "PID": str(welcome.pid),
                "Version": welcome.version,
                "Up for": format_duration(time.time() - overview.started_at),
                "Socket": client.address.socket,
                "State": welcome.state_dir,
                "Store": None if size is None else format_size(size),
                "Jobs": f"{overview.running_count:,} running, {overview.queued_count:,} queued",
                "Pools": ", ".join(welcome.pools),
            }
        )
        if connection.refusal:
            say(connection.refusal)
    return 0


@daemon.command()
def stop(any_user: AnyUserOption = False, output: OutputOption = OutputFormat.human) -> int:
    """Stop the daemon, and return once it is gone."""
    with Client(start=False) as client:
        try:
            pid = client.connect(for_work=False).welcome.pid
        except NotRunning:
            output.result({"stopped": False, "pid": None}, "No daemon is running.")
            return 0
        client.stop_daemon(any_user)
    output.result({"stopped": True, "pid": pid}, f"Stopped the daemon (PID {pid}).")
    return 0
