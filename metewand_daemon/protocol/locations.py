"""Where a daemon keeps its things, and which daemon a client means."""

import contextlib
import os
from pathlib import Path

from msgspec import Struct

from metewand_worker import process_stat

SOCKET_NAME = "daemon.sock"
LOG_NAME = "daemon.log"
LOCK_NAME = "daemon.lock"

SYSTEM_RUNTIME_DIR = Path("/run/metewand")
SYSTEM_STATE_DIR = Path("/var/lib/metewand")
SYSTEM_CONFIG = Path("/etc/metewand/config.toml")

# Set for whatever a daemon starts: the ids of the daemons above it, separated by spaces. For a
# command, "job=ID" follows its daemon's.
INSIDE_VARIABLE = "METEWAND_INSIDE_DAEMON"

# How `daemon serve` ends when it doesn't get to serve.
EXIT_BAD_CONFIGURATION = 78


class Address(Struct, frozen=True):
    socket: str  # a path, or tcp://HOST:PORT
    state_dir: Path | None = None  # set where a client may start the daemon itself

    @property
    def is_remote(self) -> bool:
        return self.socket.startswith("tcp://")


def enclosing_jobs() -> str:
    """Gives `INSIDE_VARIABLE`, from an ancestor if a program such as tox or sudo has dropped it."""
    if INSIDE_VARIABLE in os.environ:
        return os.environ[INSIDE_VARIABLE]
    pid, start = os.getppid(), f"{INSIDE_VARIABLE}=".encode()
    with contextlib.suppress(OSError):  # at the first of another user's, or above init
        while True:
            for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                if entry.startswith(start):
                    return os.fsdecode(entry.removeprefix(start))
            pid = int(process_stat.fields(Path(f"/proc/{pid}/stat").read_bytes())[1])
    return ""


def user_state_dir() -> Path:
    import platformdirs

    return platformdirs.user_state_path("metewand")


def user_config_dir() -> Path:
    import platformdirs

    return platformdirs.user_config_path("metewand")


def chosen_state_dir() -> Path | None:
    chosen = os.environ.get("METEWAND_STATE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else None


def socket_address(socket: str) -> Address:
    if socket.startswith("tcp://"):
        return Address(socket)
    return Address(str(Path(socket.removeprefix("ipc://")).absolute()))


def state_dir_address(state_dir: Path) -> Address:
    return Address(str(state_dir / SOCKET_NAME), state_dir)


def find_daemon() -> Address:
    """The daemon that a client uses when it isn't told which."""
    if socket := os.environ.get("METEWAND_SOCKET"):
        return socket_address(socket)
    if state_dir := chosen_state_dir():
        return state_dir_address(state_dir)
    if SYSTEM_RUNTIME_DIR.exists():
        return Address(str(SYSTEM_RUNTIME_DIR / SOCKET_NAME))
    return state_dir_address(user_state_dir())
