"""The coordinator process, which the daemon starts for one bisection or history."""

import sys
import tempfile

from metewand_daemon.client import Client
from metewand_daemon.errors import MetewandError
from metewand_daemon.search.coordinator import coordinate

job, tempfile.tempdir = sys.argv[1:]  # the daemon removes that, however this process ends
try:
    with Client(start=False) as client:
        coordinate(client, job)
except MetewandError as error:
    print(f"error: {error}", flush=True)
    sys.exit(error.exit_status)
