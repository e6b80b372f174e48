import sys

from metewand_daemon.cli import main

sys.exit(main())
