"""Source snapshots: the user's code as it is at submission, read but never run."""

from metewand_daemon.client.snapshots.entries import Snapshot, snapshot_command, snapshot_entry
from metewand_daemon.client.snapshots.interpreters import packages_stamp
from metewand_daemon.client.snapshots.patterns import collect_files
from metewand_daemon.client.snapshots.subprocesses import python_behind
from metewand_daemon.client.snapshots.tasks import TaskSnapshots
from metewand_daemon.client.snapshots.tree import Redirect

__all__ = [
    "Redirect",
    "Snapshot",
    "TaskSnapshots",
    "collect_files",
    "packages_stamp",
    "python_behind",
    "snapshot_command",
    "snapshot_entry",
]
