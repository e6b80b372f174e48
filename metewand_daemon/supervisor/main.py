"""Runs the daemon, as `metewand daemon serve` does."""

import asyncio
import gc
import os
import sys
from pathlib import Path

from metewand_daemon.errors import ConfigurationError, MetewandError, StorageError
from metewand_daemon.protocol.locations import EXIT_BAD_CONFIGURATION
from metewand_daemon.supervisor import systemd
from metewand_daemon.supervisor.config import load_config
from metewand_daemon.supervisor.daemon import Daemon
from metewand_daemon.supervisor.state.directory import StateDir


def serve(config_path: Path | None, exits_when_idle: bool = False) -> int:
    """Runs the daemon until it is stopped, and returns its exit status."""
    systemd.log_to_stderr()
    # The store's threads let go of the interpreter at every statement, and must get it back soon.
    sys.setswitchinterval(0.001)
    gc.set_threshold(20_000)  # a long queue is many objects, and hardly any garbage in cycles
    gc.freeze()  # so that no collection goes through all that the imports have made
    gc.enable()  # which `__main__` turns off for them
    try:
        config = load_config(config_path)
        umask = os.umask(0o077)
        state_dir = StateDir(config.state_dir, config.is_shared_with_group)
        try:
            asyncio.run(Daemon(config, state_dir, umask, exits_when_idle).run())
        finally:
            state_dir.kept.remove(state_dir.scratch)
    except (MetewandError, OSError) as error:
        systemd.report_failure(str(error))
        if isinstance(error, ConfigurationError):
            return EXIT_BAD_CONFIGURATION
        return error.exit_status if isinstance(error, MetewandError) else StorageError.exit_status
    return 0
