"""The Python client, on which the CLI is built too."""

from metewand_daemon.client.client import Client
from metewand_daemon.client.job import Job

__all__ = ["Client", "Job"]
