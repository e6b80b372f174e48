"""The sides of a run: the project as it is in the working tree, or at a commit."""

from metewand_daemon.client.sides.interpreters import python_for
from metewand_daemon.client.sides.side import Side
from metewand_daemon.client.sides.suite_sides import bundle_suite, subject_side

__all__ = ["Side", "bundle_suite", "python_for", "subject_side"]
