"""How a client starts a daemon on demand: as `daemon serve`, but leaving when it is idle."""

import contextlib
import gc
import os
import sys

gc.disable()  # imports make many objects, and no garbage

from metewand_daemon.supervisor.main import serve  # noqa: E402

# The daemon serves every client, so it sheds what was meant for the one that started it.
# Init has the CPUs that any process gets by default, which leaves out isolated ones.
with contextlib.suppress(OSError):  # our cpuset may have none of those
    os.sched_setaffinity(0, os.sched_getaffinity(1))
os.environ.pop("DASK_CONFIG", None)
sys.exit(serve(None, exits_when_idle=True))
