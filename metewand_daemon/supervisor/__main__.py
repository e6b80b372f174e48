"""How a client starts a daemon on demand: as `daemon serve`, but leaving when it is idle."""

import sys

from metewand_daemon.supervisor.main import serve

sys.exit(serve(None, exits_when_idle=True))
