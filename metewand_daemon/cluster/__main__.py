"""The coordinator process, which the submitting daemon starts for one job."""

import logging
import os
import sys

from metewand_daemon.client import Client
from metewand_daemon.cluster.coordinator import coordinate
from metewand_daemon.errors import MetewandError

logging.getLogger("distributed").setLevel(logging.CRITICAL)
try:
    coordinate(Client(start=False), sys.argv[1])
    status = 0
except MetewandError as error:
    print(f"\nerror: {error}", flush=True)
    status = error.exit_status
os._exit(status)  # threads may still be waiting for units, which the scheduler now cancels
