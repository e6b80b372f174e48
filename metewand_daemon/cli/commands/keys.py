"""`metewand keys`."""

from typing import Annotated

from typer import Option

from metewand_daemon.cli.options import ConfigOption, OutputOption
from metewand_daemon.cli.rendering.output import OutputFormat
from metewand_daemon.cli.rendering.terminal import one_line, say, tell
from metewand_daemon.errors import UsageError
from metewand_daemon.protocol.keys import (
    SERVER_KEY_NAME,
    client_key_path,
    ensure_secret_key,
    public_key,
)


def keys(
    server: Annotated[bool, Option("--server", help="Print the daemon's key, not yours.")] = False,
    config: ConfigOption = None,
    output: OutputOption = OutputFormat.human,
) -> int:
    """Print the public key for remote access, making one if needed."""
    if server:
        from metewand_daemon.supervisor.config import load_config

        path = load_config(config).state_dir / SERVER_KEY_NAME
    elif config:
        raise UsageError("--config says where the daemon's key is, so it needs --server.")
    else:
        path = client_key_path()
    is_new = not path.exists()
    key, place = public_key(ensure_secret_key(path)).hex(), one_line(str(path))
    output.result({"public_key": key, "path": place, "created": is_new})
    if output.is_human:
        say(key)  # alone on stdout, for `$(metewand keys)`
        tell(f"\nIts secret half {'is now' if is_new else 'is'} in {place}.")
        if server:
            tell(f"On each client, set:\n\nexport METEWAND_SERVER_KEY=\\\n{key}", wrap=False)
        else:
            setting = f'[remote]\nallowed_clients = [\n  "{key}",\n]'
            tell(f"Add the key to the daemon's configuration:\n\n{setting}", wrap=False)
    return 0
