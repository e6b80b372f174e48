"""What is left when a daemon and its warden get SIGKILL together.

Their workers die with them, but the workers' descendants fall to init. The next daemon knows them
by the variables that they inherited, and ends them before they can disturb a measurement.
"""

import contextlib
import os
import signal
import time
from pathlib import Path

from metewand_daemon.protocol.locations import INSIDE_VARIABLE

_PATIENCE_SECONDS = 5.0  # for one that is stuck in the kernel


def kill_orphans(daemon_id: str, state_dir: Path) -> int:
    """Returns how many there were. A copy of a state directory has its id, so both must match."""
    killed: set[int] = set()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        others = {int(name) for name in os.listdir("/proc") if name.isdigit()} - {os.getpid()}
        found = {pid for pid in others if _kill_if_marked(pid, daemon_id, state_dir)}
        if not found:
            break
        killed |= found
        time.sleep(0.01)
    return len(killed)


def _kill_if_marked(pid: int, daemon_id: str, state_dir: Path) -> bool:
    with contextlib.suppress(OSError):  # it has gone, or is another user's
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
        variables = dict(entry.partition("=")[::2] for entry in entries)
        is_inside = daemon_id in variables.get(INSIDE_VARIABLE, "").split()
        if is_inside and variables.get("METEWAND_STATE_DIR") == str(state_dir):
            os.kill(pid, signal.SIGKILL)
            return True
    return False
