"""The coordinator process, which the daemon starts for one bisection or history."""

import sys
import tempfile

from metewand_daemon.client import Client
from metewand_daemon.errors import MetewandError
from metewand_daemon.search.coordinator import coordinate

# The daemon removes the directory, however this process ends.
job, tempfile.tempdir, lock_path = sys.argv[1:]
try:
    with Client(start=False) as client:
        coordinate(client, job, lock_path)
except MetewandError as error:
    print(f"error: {error}", flush=True)
    sys.exit(error.exit_status)
