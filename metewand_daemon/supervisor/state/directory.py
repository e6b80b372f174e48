"""The state directory: claiming it, keeping it private, and what lies where in it."""

import contextlib
import fcntl
import functools
import itertools
import os
import socket
import stat
import time
from pathlib import Path

from metewand_daemon.errors import ConfigurationError, SetupError
from metewand_daemon.protocol import file_systems, locations
from metewand_daemon.store.reserve import Reserve
from metewand_daemon.supervisor.state.file_watcher import FileWatcher
from metewand_daemon.supervisor.state.kept_files import KeptFiles
from metewand_worker import directories
from metewand_worker.link.socket_path import SocketPath


class StateDir:
    """Holds the directory's locks for as long as the process lives."""

    def __init__(self, path: Path, is_shared_with_group: bool) -> None:
        self.path = path
        self.socket = path / locations.SOCKET_NAME
        self.database = path / "store.sqlite3"
        self.blobs = path / "blobs"
        self.logs = path / "logs"
        self.reserve = Reserve(path / "reserve")
        self.started_tasks = path / "started-tasks"
        self.environments = path / "environments"
        self.surroundings = path / "surroundings"  # of the jobs that have not ended
        self.homes = path / "homes"  # of the other users who submit
        self.scratch = path / "metewand-scratch"  # whatever dies with the daemon
        self.worker_socket = self.scratch / "workers.sock"
        self.bytecode = self.scratch / "bytecode"
        self.watcher = FileWatcher()
        self.kept = KeptFiles(self.watcher)
        self._token = os.urandom(4).hex()
        self._numbers = itertools.count(1)

        file_systems.check_state_dir(path)
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
        require_own_directory(path)
        if path.stat().st_mode & stat.S_ISVTX:
            raise ConfigurationError(f"{path} is shared. Choose a state directory inside it.")
        directory_lock = self._lock_directory()
        self.kept.keep(path / locations.LOCK_NAME, self._lock_out_first_release)
        path.chmod(0o750 if is_shared_with_group else 0o700)
        self.reserve.release()  # so that a daemon starts on a full disk, and can clean it
        processes_lock = _open_lock(path / "processes.lock")
        fcntl.flock(processes_lock, fcntl.LOCK_EX)
        # The warden holds these too, until every process of this daemon is gone.
        self.wardens_locks = directory_lock, processes_lock
        self.may_have_orphans = self.scratch.exists()  # which an orderly stop removes
        directories.remove(str(self.scratch))
        for directory in (self.scratch, self.bytecode, self.surroundings):
            self.kept.keep(directory, functools.partial(directory.mkdir, exist_ok=True))

    def new_path(self, kind: str) -> Path:
        """Names a scratch file as no other daemon would, even in a directory that was made anew."""
        return self.scratch / f"{kind}-{self._token}-{next(self._numbers)}"

    def _lock_directory(self) -> int:
        """Locks the directory itself, since a lock file can be deleted apart from the store."""
        lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        # Whoever has it without listening is starting or stopping, or is the last one's warden.
        while not _try_to_lock(lock):
            if _is_listening(self.socket):
                raise self._rival()
            time.sleep(0.02)
        if _is_listening(self.socket) or _is_listening(self.worker_socket):
            raise self._rival()  # one of 0.1.0, whose lock file may be gone
        return lock

    def _lock_out_first_release(self) -> None:
        """Takes the lock file, which is all that a daemon of 0.1.0 looks at."""
        lock = _open_lock(self.path / locations.LOCK_NAME)
        for _ in range(10):
            if _try_to_lock(lock):
                return
            time.sleep(0.02)  # a client holds it for an instant to see whether it is free
        raise self._rival()

    def _rival(self) -> SetupError:
        return SetupError(
            f"Another daemon is already running for {self.path}. `metewand daemon stop` stops it."
        )


def claim_socket(path: Path, is_shared_with_group: bool) -> None:
    """Makes way for a socket outside the state directory, whose lock doesn't cover it."""
    if not path.parent.exists():
        path.parent.mkdir(parents=True)
        path.parent.chmod(0o750 if is_shared_with_group else 0o700)
    require_own_directory(path.parent)
    if not os.path.lexists(path):
        return
    if not path.is_socket():
        raise ConfigurationError(f"METEWAND_SOCKET names {path}, which is no socket. Move it.")
    if _is_listening(path):
        raise SetupError(f"Another daemon is already listening at {path}.")


def require_own_directory(path: Path) -> None:
    if path.stat().st_uid != os.geteuid():
        raise ConfigurationError(
            f"{path} belongs to another user, who could put a socket of their own in it. "
            "Choose a directory that the daemon's user owns."
        )


def _open_lock(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_listening(path: Path) -> bool:
    if not path.is_socket():
        return False
    with (
        contextlib.closing(SocketPath(str(path))) as address,
        socket.socket(socket.AF_UNIX) as probe,
    ):
        return probe.connect_ex(address.name) == 0
